"""Sources as the global order reads them: every process reads all the documents."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fastbpe._corpus.corpus import corpus_internals
from fastbpe._corpus.global_shuffle import Budget, GlobalShuffle, share_read
from fastbpe._corpus.ordering import Cursor
from fastbpe._corpus.sharding import WorkerInfo
from fastbpe._corpus.wrappers import outer_split, splitting
from fastbpe._documents.block import FILE, POSITION
from fastbpe._documents.refusals import without_refused
from fastbpe._packing.ahead import ahead
from fastbpe._packing.chunk_encoder import ChunkEncoder, EncodedChunk
from fastbpe._packing.corpus_source import CorpusSource
from fastbpe._packing.document_source import Chunk, Chunks, DocumentSource
from fastbpe._shards.reader import ShardReader


class WholeSource:
    """Any DocumentSource: it needs nothing but its chunks to be ordered, mixed and resumed."""

    def __init__(self, source: DocumentSource, encoder: ChunkEncoder) -> None:
        self.source, self.encoder = source, encoder
        self._outer = outer_split()  # found on the caller's thread, since another may open the source

    def chunks(self, epoch: int, cursor: Cursor | None, endless: bool, budget: Budget) -> Chunks:
        with splitting(self._outer):
            return self.source.chunks(WorkerInfo(), epoch, cursor, endless)

    def encode(self, chunk: Chunk) -> tuple[Chunk, EncodedChunk]:
        """The chunk, without any bad records that only encoding shows, and its ids."""
        return chunk, self.encoder(chunk)

    def progress(self, cursor: Cursor, chunk: Chunk) -> tuple[float, float] | None:
        """The fractions of its epoch before and after a chunk, if the source's size is known."""
        length = self.source.length
        if not length or chunk.first is None:
            return None
        return chunk.first / length, (chunk.first + len(chunk)) / length

    def origin(self, chunk: Chunk, index: int) -> dict[str, Any]:
        """The file, record and id of one of a chunk's documents."""
        return {"file": None, "record": None if chunk.first is None else chunk.first + index, "id": None}


class WholeCorpus(WholeSource):
    source: CorpusSource

    def __init__(self, source: CorpusSource, encoder: ChunkEncoder, read_ahead: bool) -> None:
        super().__init__(source, encoder)
        self._corpus = corpus_internals(source.documents)
        self._read_ahead = read_ahead and not self._corpus.holds_ids

    def chunks(self, epoch: int, cursor: Cursor | None, endless: bool, budget: Budget) -> Chunks:
        blocks = GlobalShuffle(self._corpus, budget, self.source.mask_field).stream(epoch, cursor, endless)
        chunks = ((position, self.source.chunk(block)) for position, block in blocks)
        return ahead(chunks, lambda _: 1, 2) if self._read_ahead else chunks

    def encode(self, chunk: Chunk) -> tuple[Chunk, EncodedChunk]:
        try:
            return super().encode(chunk)
        except ValueError:
            if chunk.block.holds_ids:
                raise
        block = without_refused(
            chunk.block,
            lambda one: self.encoder(self.source.chunk(replace(one, masks=None))),
            self._corpus.readers,
            self._corpus.options,
        )
        return super().encode(self.source.chunk(block))

    def progress(self, cursor: Cursor, chunk: Chunk) -> tuple[float, float]:
        return share_read(cursor)

    def origin(self, chunk: Chunk, index: int) -> dict[str, Any]:
        block = chunk.block
        assert block.origins is not None
        reader = self._corpus.readers[block.origins[index, FILE]]
        record = int(reader.records(block.origins[index : index + 1, POSITION])[0])
        identifier = None if block.document_ids is None else block.document_ids[index]
        if isinstance(reader, ShardReader) and (kept := reader.text_origins(record, record + 1)):
            identifier = kept[0][2]
        return {"file": str(reader.file), "record": record, "id": identifier}


def whole_sources(
    sources: Mapping[str, DocumentSource], encoder: ChunkEncoder, threads: bool
) -> dict[str, WholeSource]:
    # A thread for each of many sources would hold blocks outside their shared budget.
    read_ahead = threads and len(sources) <= 4
    return {
        name: WholeCorpus(source, encoder, read_ahead)
        if isinstance(source, CorpusSource)
        else WholeSource(source, encoder)
        for name, source in sources.items()
    }

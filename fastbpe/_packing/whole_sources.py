"""Sources as the global order reads them: every process reads all the documents."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fastbpe._corpus.global_shuffle import Budget, GlobalShuffle, share_read
from fastbpe._corpus.ordering import Cursor
from fastbpe._corpus.sharding import WorkerInfo
from fastbpe._corpus.wrappers import outer_split, splitting
from fastbpe._documents.block import FILE, POSITION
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
        return self.source.encode(chunk, self.encoder)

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
        self._corpus = source.corpus
        self._read_ahead = read_ahead and not self._corpus.holds_ids

    def chunks(self, epoch: int, cursor: Cursor | None, endless: bool, budget: Budget) -> Chunks:
        blocks = GlobalShuffle(self._corpus, budget, self.source.mask_field).stream(epoch, cursor, endless)
        chunks = ((position, self.source.chunk(block)) for position, block in blocks)
        if not self._read_ahead:
            return chunks
        # The shuffle gives nothing while it reads a window, so the last one has to last that long.
        most = self._corpus.shuffle_bytes or budget.window_bytes
        return ahead(chunks, lambda item: item[1].block.weight + 64, most if self._corpus.shuffle else 0)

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

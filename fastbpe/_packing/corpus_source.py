"""A Packer's source that is a Corpus."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from fastbpe._corpus.corpus import Corpus, corpus_internals
from fastbpe._corpus.ordering import Cursor
from fastbpe._corpus.sharding import WorkerInfo
from fastbpe._documents.block import BLOCK_BYTES, Block
from fastbpe._documents.refusals import without_refused
from fastbpe._packing.document_source import Chunk, Chunks, DocumentSource, Encoded
from fastbpe._packing.loss_masks import labels_as_masks, watch_for_masks


class CorpusSource(DocumentSource):
    documents: Corpus

    def __init__(self, documents: Corpus, field: str, mask_field: str | None) -> None:
        super().__init__(documents, field, mask_field)
        self.corpus = corpus = corpus_internals(documents)
        if field not in ("input_ids", corpus.options.field):
            raise ValueError(f"a corpus chooses its own field: use Corpus(..., field={field!r})")
        for reader in corpus.readers if mask_field is not None else ():
            if not reader.has_fields:
                raise ValueError(f"{reader.file} has no fields, so none named {mask_field!r}")
        if mask_field is None and corpus.holds_ids and not corpus.from_shards:
            self._warn_of_unused_mask()

    def _warn_of_unused_mask(self) -> None:
        """Looks at the first records. A bad one is reported when its turn comes."""
        records = self.corpus.of_records()
        reader = next(reader for reader in records.readers if reader.file.size)
        start, stop = reader.cuts(BLOCK_BYTES)[:2].tolist()
        options = replace(records.read_options(), skip=True, where=None, transform=None)
        for block in islice(reader.read(start, stop, options), 1):
            list(watch_for_masks(map(json.loads, islice(block.documents(), 256))))

    @property
    def epoch(self) -> int:
        return self.corpus.epoch

    def identity(self) -> dict[str, Any]:
        return {
            "source": "Corpus",
            **{f"corpus {key}": value for key, value in self.corpus.identity.items()},
        }

    def chunks(self, worker: WorkerInfo, epoch: int, cursor: Cursor | None, endless: bool) -> Chunks:
        blocks = self.corpus.stream(
            worker, epoch, cursor, endless, self.mask_field, origins=True, sniff=self.sniffs
        )
        return ((position, self.chunk(block)) for position, block in blocks)

    def chunk(self, block: Block) -> Chunk:
        name = partial(self._name, block)
        return Chunk(labels_as_masks(block, self.mask_field, name), name, delimited=self.corpus.from_shards)

    def encode(self, chunk: Chunk, encoder: Callable[[Chunk], Encoded]) -> tuple[Chunk, Encoded]:
        try:
            return chunk, encoder(chunk)
        except ValueError:
            if chunk.block.holds_ids:
                raise
        block = without_refused(
            chunk.block,
            lambda one: encoder(self.chunk(replace(one, masks=None))),
            self.corpus.readers,
            self.corpus.options,
        )
        return super().encode(self.chunk(block), encoder)

    def _name(self, block: Block, index: int) -> str:
        assert block.origins is not None
        file, position = block.origins[index].tolist()
        return f"the document in {self.corpus.readers[file].name(position)}"

"""A Packer's sources when each document is a whole record, such as a conversation."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from os import PathLike
from typing import Any

import numpy as np

from fastbpe._corpus.corpus import Corpus, corpus_internals
from fastbpe._corpus.ordering import Cursor
from fastbpe._corpus.sharding import WorkerInfo
from fastbpe._corpus.wrappers import Split, splitting
from fastbpe._documents.block import Block
from fastbpe._packing.corpus_source import CorpusSource
from fastbpe._packing.document_source import Chunk, Chunks, DocumentSource, Encoded, is_a, numbered
from fastbpe._packing.record_encoder import PreparedChunk, RecordEncoder
from fastbpe._packing.sources import IterableSource

# Saved positions count chunks, so a change here needs a new version of the Packer's state.
_CHUNK_RECORDS = 256


def record_source_of(source: Any, field: str, encoder: RecordEncoder) -> DocumentSource:
    if isinstance(source, Corpus):
        return RecordCorpusSource(source, field, encoder)
    if isinstance(source, (str, bytes, PathLike)):
        raise TypeError("source is one text or path: pass a list of conversations, or fastbpe.Corpus(path)")
    if isinstance(source, Mapping):
        raise TypeError(f"source is a mapping, not a series of records: choose one of {list(source)[:10]}")
    if is_a(source, "pandas", "DataFrame"):
        source = [row.dropna().to_dict() for _, row in source.iterrows()]
    elif is_a(source, "polars", "DataFrame"):
        source = source.to_dicts()
    elif is_a(source, "pyarrow", "Array", "ChunkedArray", "Table", "RecordBatch"):
        source = source.to_pylist()
    elif not isinstance(source, Iterable) and not hasattr(source, "__getitem__"):
        raise TypeError(f"source must be a Corpus or an iterable of records, not {type(source).__name__}")
    return RecordIterableSource(source, field, encoder)


class RecordCorpusSource(CorpusSource):
    def __init__(self, documents: Corpus, field: str, encoder: RecordEncoder) -> None:
        DocumentSource.__init__(self, documents, field, None)
        corpus = corpus_internals(documents)
        if field not in ("input_ids", corpus.options.field):
            raise ValueError(f"a corpus chooses its own field: use Corpus(..., field={field!r})")
        if corpus.options.transform is not None:
            raise ValueError("a corpus's transform rewrites text, so it cannot be used on conversations")
        if plain := [reader.file for reader in corpus.readers if not reader.has_fields]:
            raise ValueError(f"{plain[0]} has no records, so it cannot hold conversations")
        self.corpus = corpus.of_records()
        self._encoder, self._field = encoder, None if corpus.options.field == "text" else corpus.options.field

    @property
    def epoch(self) -> int:
        return corpus_internals(self.documents).epoch

    def chunk(self, block: Block) -> Chunk:
        return Chunk(block, partial(self._name, block))

    def encode(self, chunk: Chunk, encoder: Callable[[Chunk], Encoded]) -> tuple[Chunk, Encoded]:
        block, prepared, bad = chunk.block, [], []
        for index, text in enumerate(block.documents()):
            try:
                prepared.append(self._encoder._prepare(json.loads(text), self._field))
            except (ValueError, RecursionError) as error:
                assert block.origins is not None
                file, position = block.origins[index].tolist()
                reader = self.corpus.readers[file]
                reader.reject(self.corpus.options, partial(reader.place, position), str(error))
                bad.append(index)
        block = block.without_bad(bad)
        ready = PreparedChunk(block, partial(self._name, block), prepared=prepared)
        return self.chunk(block), encoder(ready)


class RecordIterableSource(IterableSource):
    def __init__(self, documents: Any, field: str, encoder: RecordEncoder) -> None:
        super().__init__(documents, field, None)
        self._encoder, self._field = encoder, None if field == "input_ids" else field

    def identity(self) -> dict[str, Any]:
        identity: dict[str, Any] = {"source": "records", "field": self._field}
        if (length := self.length) is not None:
            sample = [self.documents[index] for index in range(0, length, length // 8 + 1)]
            text = json.dumps(sample, default=lambda value: type(value).__name__, skipkeys=True)
            identity |= {"source length": length, "source checksum": zlib.crc32(text.encode())}
        return identity

    def _read(self, worker: WorkerInfo, split: Split, epoch: int, cursor: Cursor | None) -> Chunks:
        index, step = cursor["index"] if cursor else worker.share(epoch), worker.total
        with splitting(split):
            records = self._documents(epoch, index, step)
        while True:
            name, prepared = partial(numbered, index, step), []
            with splitting(split):
                for record in islice(
                    records, _CHUNK_RECORDS
                ):  # at once, since an iterator may reuse its dict
                    try:
                        prepared.append(self._encoder._prepare(record, self._field))
                    except ValueError as error:
                        raise ValueError(f"{name(len(prepared))}: {error}") from None
            if not prepared:
                return
            block = Block(np.zeros(0, np.uint8), np.zeros(len(prepared) + 1, np.int64))
            yield {"index": index}, PreparedChunk(block, name, first=index, prepared=prepared)
            index += len(prepared) * step

    def _documents(self, epoch: int, first: int, step: int) -> Iterator[Any]:
        source = self.documents
        if not is_a(source, "datasets", "Dataset") or source.format["type"] == "custom":
            return super()._documents(epoch, first, step)
        # Reading one row of a Dataset takes longer than encoding it.
        source, rows = source.with_format(None), range(first, len(source), step)
        batches = (
            source[rows[start : start + _CHUNK_RECORDS]] for start in range(0, len(rows), _CHUNK_RECORDS)
        )
        return (dict(zip(b, row, strict=True)) for b in batches for row in zip(*b.values(), strict=True))

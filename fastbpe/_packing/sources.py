"""Reads a source as chunks of documents, each with the cursor that leads back to it."""

from __future__ import annotations

import os
import sys
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from fastbpe._corpus.corpus import Corpus, corpus_internals
from fastbpe._corpus.ordering import Cursor, epochs
from fastbpe._corpus.sharding import WorkerInfo
from fastbpe._documents.arrow import text_block
from fastbpe._documents.block import BLOCK_BYTES, Block, offsets_of
from fastbpe._documents.reader import missing_field
from fastbpe._documents.records import find_invalid
from fastbpe._packing.collect import BadDocument, collect
from fastbpe._util.lazy import require


@dataclass(frozen=True)
class Chunk:
    """A run of documents as the source gave them, not yet encoded."""

    block: Block
    name: Callable[[int], str]  # names the document at an index, for error messages
    texts: dict[int, str | bytes] = field(default_factory=dict)  # by index; `block` has no ids for these
    delimited: bool = False  # its ids come from shards, and may have their BOS and EOS already

    def __len__(self) -> int:
        return len(self.block)


Chunks = Iterator[tuple[Cursor, Chunk]]


def source_of(source: Any, field: str, mask_field: str | None) -> DocumentSource:
    if isinstance(source, Corpus):
        return CorpusSource(source, field, mask_field)
    if isinstance(source, (str, bytes, os.PathLike)):
        raise TypeError("source is one text or path: pass a list of texts, or fastbpe.Corpus(path)")
    if isinstance(source, Mapping):
        raise TypeError(f"source is a mapping, not a series of documents: choose one of {list(source)[:10]}")
    if _is(source, "pyarrow", "Array", "ChunkedArray", "Table", "RecordBatch"):
        return ArrowSource(source, field, mask_field)
    if _is(source, "datasets", "Dataset") and source.format["type"] != "custom":
        return ArrowSource(source, field, mask_field)
    if not isinstance(source, Iterable) and not hasattr(source, "__getitem__"):
        raise TypeError(f"source must be a Corpus or an iterable of documents, not {type(source).__name__}")
    return IterableSource(source, field, mask_field)


def _is(value: object, module: str, *classes: str) -> bool:
    """isinstance, without importing a library that nobody has used."""
    loaded = sys.modules.get(module)
    return any(isinstance(value, getattr(loaded, name, ())) for name in classes)


def _numbered(first: int, step: int, index: int) -> str:
    return f"document {first + index * step}"


class DocumentSource(ABC):
    def __init__(self, documents: Any, field: str, mask_field: str | None) -> None:
        self.documents, self.field, self.mask_field = documents, field, mask_field

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Cheap facts about the source, which a checkpoint must match."""

    @abstractmethod
    def chunks(self, worker: WorkerInfo, epoch: int, cursor: Cursor | None, endless: bool) -> Chunks:
        """The worker's share of an epoch, from a cursor; if `endless`, of all later epochs too."""


class CorpusSource(DocumentSource):
    documents: Corpus

    def __init__(self, documents: Corpus, field: str, mask_field: str | None) -> None:
        super().__init__(documents, field, mask_field)
        if field not in ("input_ids", corpus_internals(documents).options.field):
            raise ValueError(f"a corpus chooses its own field: use Corpus(..., field={field!r})")
        for reader in corpus_internals(documents).readers if mask_field is not None else ():
            if not reader.has_fields:
                raise ValueError(f"{reader.file} has no fields, so none named {mask_field!r}")

    def identity(self) -> dict[str, Any]:
        return {
            "source": "Corpus",
            **{f"corpus {key}": value for key, value in corpus_internals(self.documents).identity.items()},
        }

    def chunks(self, worker: WorkerInfo, epoch: int, cursor: Cursor | None, endless: bool) -> Chunks:
        for position, block in corpus_internals(self.documents).stream(
            worker, epoch, cursor, endless, self.mask_field
        ):
            yield position, Chunk(block, partial(_named_by_start, block), delimited=block.holds_ids)


def _named_by_start(block: Block, index: int) -> str:
    start = next(block.slice(index, index + 1).documents())[:60]
    return f"the document that starts {start[:8].tolist() if block.holds_ids else start!r}"


class IterableSource(DocumentSource):
    """Anything else. Processes share it by taking every nth document."""

    @property
    def _indexed(self) -> bool:
        if isinstance(self.documents, (Sequence, np.ndarray)) or _is(self.documents, "datasets", "Dataset"):
            return True
        return hasattr(self.documents, "__len__") and not isinstance(self.documents, Iterable)

    def identity(self) -> dict[str, Any]:
        identity: dict[str, Any] = {"source": "iterable", "field": self.field}
        if self._indexed:
            identity["source length"] = len(self.documents)
        if type(self.documents) in (list, tuple):
            checksum = 0
            for document in self.documents[:: len(self.documents) // 8 + 1]:
                try:
                    ids, _, texts, _ = collect(iter([document]), self.field, None, 0)
                except BadDocument:  # it is reported when it is read
                    continue
                text = texts.get(0, b"")[:4096]
                content = text.encode("utf-8", "replace") if isinstance(text, str) else text
                checksum = zlib.crc32(content + ids[:4096].tobytes(), checksum)
            identity["source checksum"] = checksum
        return identity

    def chunks(self, worker: WorkerInfo, epoch: int, cursor: Cursor | None, endless: bool) -> Chunks:
        if _is(self.documents, "datasets", "IterableDataset") and getattr(
            self.documents, "_distributed", None
        ):
            worker = worker._replace(rank=0, world_size=1)  # split_dataset_by_node has done that part
        return epochs(partial(self._read, worker), worker, epoch, cursor, endless)

    def _read(self, worker: WorkerInfo, epoch: int, cursor: Cursor | None) -> Chunks:
        source, step = self.documents, worker.total
        if hasattr(source, "set_epoch"):
            source.set_epoch(epoch)
        index = cursor["index"] if cursor else worker.share(epoch)
        documents: Iterator[Any]
        if self._indexed:
            documents = map(source.__getitem__, range(index, len(source), step))
        else:
            rows = _rows(source) if _is(source, "datasets", "IterableDataset") else source
            documents = islice(rows, index, None, step)
        while True:
            name = partial(_numbered, index, step)
            try:
                ids, offsets, texts, masks = collect(documents, self.field, self.mask_field, BLOCK_BYTES)
            except BadDocument as bad:
                kind = TypeError if isinstance(bad.args[1], TypeError) else ValueError
                raise kind(f"{name(bad.args[0])}: {bad.args[1]}") from None
            block = Block(ids, offsets, 0, None if self.mask_field is None else masks)
            if not len(block):
                return
            yield {"index": index}, Chunk(block, name, texts)
            index += len(block) * step


def _rows(dataset: Any) -> Iterator[dict[str, Any]]:
    """All rows of a streaming dataset. Its own iterator would share them between workers a second time."""
    for batch in dataset.iter(batch_size=256):
        for values in zip(*batch.values(), strict=True):
            yield dict(zip(batch, values, strict=True))


class ArrowSource(DocumentSource):
    """A `datasets.Dataset`, or pyarrow data in memory. Processes share it by taking runs of rows in turn."""

    def __init__(self, documents: Any, field: str, mask_field: str | None) -> None:
        self._arrow = require("pyarrow", "data", "Packing a table")
        self._compute = require("pyarrow.compute", "data", "Packing a table")
        if _is(documents, "pyarrow", "Array", "ChunkedArray"):
            documents = self._arrow.table({field: documents})
        fields = [name for name in (field, mask_field) if name is not None]
        for name in fields:
            if name not in documents.column_names:
                raise ValueError(missing_field(name, documents.column_names))
        if _is(documents, "datasets", "Dataset"):
            documents = documents.with_format("arrow", columns=fields)
        super().__init__(documents, field, mask_field)

    def identity(self) -> dict[str, Any]:
        rows = range(0, len(self.documents), len(self.documents) // 8 + 1)
        sample = [self.documents[row : row + 1].column(self.field).to_pylist() for row in rows]
        return {
            "source": "table",
            "field": self.field,
            "source length": len(self.documents),
            "source checksum": zlib.crc32(ascii(sample).encode()),
        }

    def chunks(self, worker: WorkerInfo, epoch: int, cursor: Cursor | None, endless: bool) -> Chunks:
        return epochs(partial(self._read, worker), worker, epoch, cursor, endless)

    def _read(self, worker: WorkerInfo, epoch: int, cursor: Cursor | None) -> Chunks:
        length = len(self.documents)
        rows = 1024 if worker.total == 1 else min(max(length // (32 * worker.total), 1), 1024)
        first, skip = (cursor["row"], cursor["block"]) if cursor else (worker.share(epoch) * rows, 0)
        for start in range(first, length, rows * worker.total):
            row = start
            for index, block in enumerate(self._block(start, start + rows).split()):
                if index >= skip:
                    yield {"row": start, "block": index}, Chunk(block, partial(_numbered, row, 1))
                row += len(block)
            skip = 0

    def _block(self, start: int, stop: int) -> Block:
        pa, pc = self._arrow, self._compute
        table = self.documents[start:stop]
        column = table.column(self.field)
        parts = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
        column = parts[0] if len(parts) == 1 else pa.concat_arrays(parts)
        if column.null_count:
            raise ValueError(f"document {start + column.to_pylist().index(None)} is null")
        block = text_block(column)
        if block is None:
            kind = getattr(column.type, "value_type", None)
            if kind is None or not (pa.types.is_integer(kind) or pa.types.is_null(kind)):
                raise TypeError(f"field {self.field!r} holds {column.type}, not texts or lists of ids")
            if column.flatten().null_count:
                raise ValueError(f"one of documents {start} to {start + len(column) - 1} has a null id")
            ids = column.flatten().cast(pa.int64()).to_numpy()
            block = Block(ids, offsets_of(pc.list_value_length(column).to_numpy()))
        elif invalid := find_invalid(block.data, block.offsets):
            raise ValueError(f"document {start + invalid[0]} is not valid UTF-8")
        return replace(
            block, masks=None if self.mask_field is None else table.column(self.mask_field).to_pylist()
        )

"""A Packer's source that is a table."""

from __future__ import annotations

import zlib
from dataclasses import replace
from functools import partial
from typing import Any

from fastbpe._corpus.ordering import Cursor, epochs
from fastbpe._corpus.sharding import WorkerInfo
from fastbpe._documents.arrow_values import text_block
from fastbpe._documents.block import Block, offsets_of
from fastbpe._documents.reader import missing_field
from fastbpe._documents.records import find_invalid
from fastbpe._packing.document_source import Chunk, Chunks, DocumentSource, is_a, numbered
from fastbpe._packing.loss_masks import MARKS, labels_as_masks, warn_of_unused_mask
from fastbpe._util.lazy import require

# Looking for unused masks must not read a large dataset through.
_SAMPLED_RUNS, _SAMPLED_ROWS = 32, 256


def is_data_frame(value: object) -> bool:
    return is_a(value, "pandas", "DataFrame") or is_a(value, "polars", "DataFrame")


class ArrowSource(DocumentSource):
    """A `datasets.Dataset`, a DataFrame or pyarrow data. Processes take runs of its rows in turn."""

    def __init__(self, documents: Any, field: str, mask_field: str | None) -> None:
        self._arrow = require("pyarrow", "data", "Packing a table")
        self._compute = require("pyarrow.compute", "data", "Packing a table")
        if is_a(documents, "pyarrow", "Array", "ChunkedArray"):
            documents = self._arrow.table({field: documents})
        fields = [name for name in (field, mask_field) if name is not None]
        columns = list(documents.columns) if is_data_frame(documents) else documents.column_names
        for name in fields:
            if name not in columns:
                raise ValueError(missing_field(name, columns))
        marked = [name for name in MARKS if name in columns and name != field and mask_field is None]
        if is_a(documents, "pandas", "DataFrame"):
            documents = self._arrow.Table.from_pandas(documents[fields + marked], preserve_index=False)
        elif is_data_frame(documents):
            documents = documents[fields + marked].to_arrow()
        for name in marked:
            if self._has_marks(documents, name):
                warn_of_unused_mask(name)
                break
        if is_a(documents, "datasets", "Dataset"):
            documents = documents.with_format("arrow", columns=fields)
        super().__init__(documents, field, mask_field)

    def _has_marks(self, documents: Any, name: str) -> bool:
        if is_a(documents, "datasets", "Dataset"):
            documents = documents.with_format("arrow", columns=[name])
        for start in range(0, len(documents), max(len(documents) // _SAMPLED_RUNS, _SAMPLED_ROWS)):
            column = documents[start : start + _SAMPLED_ROWS].column(name)
            if not self._arrow.types.is_integer(getattr(column.type, "value_type", self._arrow.null())):
                return False
            if self._compute.any(
                self._compute.equal(self._compute.list_flatten(column), MARKS[name])
            ).as_py():
                return True
        return False

    @property
    def length(self) -> int:
        return len(self.documents)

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
                    name = partial(numbered, row, 1)
                    chunk = Chunk(labels_as_masks(block, self.mask_field, name), name, first=row)
                    yield {"row": start, "block": index}, chunk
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

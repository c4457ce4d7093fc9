"""Parquet and Arrow files, through pyarrow. Their text is used without a copy."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbpe._documents.block import BLOCK_BYTES, Block, offsets_of
from fastbpe._documents.reader import Options, Reader, even_cuts, missing_field
from fastbpe._documents.records import find_invalid
from fastbpe._util.arrow import arrow_buffers
from fastbpe._util.lazy import require

if TYPE_CHECKING:
    from numpy.typing import NDArray

_BATCH_POSITIONS = 1 << 20  # an Arrow file does not list its batches' lengths, so each gets this many


def text_block(column: Any) -> Block | None:
    """A view of an Arrow array of strings, not checked for nulls or UTF-8; None for any other type."""
    if (buffers := arrow_buffers(column)) is None:
        return None
    data, ends = buffers
    return Block(np.frombuffer(data, np.uint8)[ends[0] : ends[-1]], ends - ends[0])


class _ColumnReader(Reader):
    has_fields = True

    def prepare(self, options: Options) -> None:
        for module in ("pyarrow.parquet", "pyarrow.compute"):
            self._require(module)

    def _require(self, module: str) -> Any:
        return require(module, "data", f"reading {self.file}")

    @contextmanager
    def _open(self, mapped: bool = False) -> Iterator[Any]:
        pa = self._require("pyarrow")
        with self.file.open() as stream:
            try:
                if self.file.remote:
                    yield stream
                else:
                    with (pa.memory_map if mapped else pa.OSFile)(self.file.path) as native:
                        yield native
            except (pa.ArrowException, OSError) as error:
                if isinstance(error, MemoryError) or getattr(error, "errno", None) is not None:
                    raise
                raise ValueError(f"{self.file} is damaged or in another format: {error}") from error

    def _fields(self, schema: Any, options: Options) -> list[str]:
        fields = [field for field in (options.field, options.mask_field) if field is not None]
        for field in fields:
            if field not in schema.names:
                raise ValueError(f"{self.file}: {missing_field(field, schema.names)}")
            if schema.names.count(field) > 1:
                raise ValueError(f"{self.file}: several columns are named {field!r}")
        return fields

    def _blocks(self, batch: Any, first_row: Callable[[], int], options: Options) -> Iterator[Block]:
        column = batch.column(options.field)
        block = text_block(column)
        if block is None:
            raise ValueError(f"{self.file}: field {options.field!r} holds {column.type}, not strings")
        row = 0
        for part in block.split():
            try:
                problems = dict.fromkeys(find_invalid(part.data, part.offsets), "is not valid UTF-8")
            except ValueError as error:
                raise ValueError(f"{self.file} is damaged: {error}") from None
            if column.null_count:
                nulls = np.flatnonzero(column.slice(row, len(part)).is_null().to_numpy(zero_copy_only=False))
                problems.update(dict.fromkeys(nulls.tolist(), "is null"))
            if options.mask_field is not None:
                masks = batch.column(options.mask_field).slice(row, len(part)).to_pylist()
                part = Block(part.data, part.offsets, 0, masks)
            if problems:
                place = partial(_row_name, first_row, row + min(problems))
                self.reject(options, place, f"field {options.field!r} {problems[min(problems)]}")
            row += len(part)
            yield (
                part.take(np.delete(np.arange(len(part)), list(problems)), len(problems))
                if problems
                else part
            )


def _row_name(first_row: Callable[[], int], index: int) -> str:
    return f"row {first_row() + index + 1}"


class ParquetReader(_ColumnReader):
    """Positions are rows, and a unit is one or more row groups."""

    _groups: NDArray[np.int64] | None = None  # the first row of each row group, and the end

    def _parquet(self, source: Any) -> Any:
        pq = self._require("pyarrow.parquet")
        # With a buffer, a row group is read page by page instead of whole.
        file = pq.ParquetFile(source, buffer_size=BLOCK_BYTES, pre_buffer=False)
        if self._groups is None:
            rows = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
            self._groups = offsets_of(np.array(rows, np.int64))
        return file

    def cuts(self, unit_bytes: int) -> NDArray[np.int64]:
        with self._open() as source:
            footer_bytes = self._parquet(source).metadata.serialized_size
        assert self._groups is not None
        # Every unit parses the footer again, which must stay a small part of its work.
        wanted = even_cuts(int(self._groups[-1]), -(-self.file.size // max(unit_bytes, 64 * footer_bytes)))
        return np.array(sorted(set(self._groups[np.searchsorted(self._groups, wanted)].tolist())), np.int64)

    def read(self, start: int, stop: int, options: Options) -> Iterator[Block]:
        with self._open() as source:
            file = self._parquet(source)
            assert self._groups is not None
            fields = self._fields(file.schema_arrow, options)
            first, last = np.searchsorted(self._groups, [start + 1, stop]).tolist()
            for group in range(first - 1, last):
                row, details = int(self._groups[group]), file.metadata.row_group(group)
                # The cap is for dictionary pages, whose rows are far larger decoded than stored.
                rows = min(max(BLOCK_BYTES * details.num_rows // max(details.total_byte_size, 1), 1), 2048)
                for batch in file.iter_batches(rows, [group], fields, use_threads=False):
                    low, high = max(row, start), min(row + len(batch), stop)
                    if low < high:
                        yield from self._blocks(
                            batch.slice(low - row, high - low), partial(int, low), options
                        )
                    row += len(batch)
                    if row >= stop:
                        return


class ArrowReader(_ColumnReader):
    """Both IPC formats: the file, which can seek to a batch, and the stream, which `datasets` saves."""

    def _index(self, source: Any) -> Any:
        pa = self._require("pyarrow")
        is_file = source.read(6) == b"ARROW1"
        source.seek(0)
        return pa.ipc.open_file(source) if is_file else None

    def cuts(self, unit_bytes: int) -> NDArray[np.int64]:
        with self._open(mapped=True) as source:
            index = self._index(source)
            if index is None:
                return even_cuts(max(self.file.size, 1), 1)
            cuts = even_cuts(index.num_record_batches, -(-self.file.size // unit_bytes)) * _BATCH_POSITIONS
            if index.num_record_batches:
                cuts[-1] -= _BATCH_POSITIONS - _span(index, index.num_record_batches - 1)
            return cuts

    def read(self, start: int, stop: int, options: Options) -> Iterator[Block]:
        with self._open(mapped=True) as source:
            index = self._index(source)
            if index is None:
                yield from self.share(self._stream(source, options), start, stop)
                return
            self._fields(index.schema, options)
            for number in range(start // _BATCH_POSITIONS, -(-stop // _BATCH_POSITIONS)):
                batch = index.get_batch(number)
                batch.validate()
                base, span = number * _BATCH_POSITIONS, _span(index, number)
                low, high = (min(max(edge - base, 0), span) * len(batch) // span for edge in (start, stop))
                first_row = partial(_row_in_file, index, number, low)
                yield from self._blocks(batch.slice(low, high - low), first_row, options)

    def _stream(self, source: Any, options: Options) -> Iterator[Block]:
        pa = self._require("pyarrow")
        batches, row = pa.ipc.open_stream(source), 0
        self._fields(batches.schema, options)
        for batch in batches:
            batch.validate()
            yield from self._blocks(batch, partial(int, row), options)
            row += len(batch)


def _span(index: Any, batch: int) -> int:
    """How many positions a batch has. The last one is usually short, and gets fewer to keep shares even."""
    if not 0 < batch == index.num_record_batches - 1:
        return _BATCH_POSITIONS
    first, last = len(index.get_batch(0)), len(index.get_batch(batch))
    return _BATCH_POSITIONS * min(last + 1, first + 1) // (first + 1) or 1


def _row_in_file(index: Any, batch: int, row: int) -> int:
    return row + sum(len(index.get_batch(number)) for number in range(batch))

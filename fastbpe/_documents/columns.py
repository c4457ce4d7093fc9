"""What Parquet and Arrow files share: record batches become blocks, and their text is used without a copy.

A document's origin is its row, from 0.
"""

from __future__ import annotations

import sys
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbpe._documents.block import Block, offsets_of, runs
from fastbpe._documents.fields import NOT_IDS, as_id, missing_field, record_text
from fastbpe._documents.options import Options
from fastbpe._documents.reader import Reader
from fastbpe._documents.records import find_invalid
from fastbpe._documents.selection import kept, matches, named_by
from fastbpe._documents.sniffing import SNIFF_BYTES, stored_problem
from fastbpe._util.arrow import arrow_buffers, without_dictionary
from fastbpe._util.lazy import require

if TYPE_CHECKING:
    from numpy.typing import NDArray

_NOT_UTF8 = "is not valid UTF-8"


def text_block(column: Any) -> Block | None:
    """A view of an Arrow array of strings, not checked for nulls or UTF-8; None for any other type."""
    if (buffers := arrow_buffers(column)) is None:
        return None
    data, ends = buffers
    return Block(np.frombuffer(data, np.uint8)[ends[0] : ends[-1]], ends - ends[0])


class ColumnReader(Reader):
    has_fields = True

    def prepare(self, options: Options) -> None:
        for module in ("pyarrow.parquet", "pyarrow.compute"):
            self.require(module)
        if options.where is not None or options.whole_records:
            self.require("pyarrow").array([])  # imports pandas, if it is there, as converting records does

    def require(self, module: str) -> Any:
        return require(module, "data", f"reading {self.file}")

    @contextmanager
    def open(self, until: int | None = 0) -> Iterator[Any]:
        """The file for pyarrow. It is never mapped: a mapped file that shrinks kills the process."""
        pa = self.require("pyarrow")
        with self.file.open(until) as stream:
            try:
                if self.file.remote or self.file.reopens:
                    yield stream
                else:
                    with pa.OSFile(self.file.path) as native:
                        yield native
            except (pa.ArrowException, OSError) as error:
                if isinstance(error, MemoryError) or getattr(error, "errno", None) is not None:
                    raise
                problem = stored_problem(self.file.read(0, SNIFF_BYTES))
                problem = problem or f"is damaged or in another format: {error}"
                raise ValueError(f"{self.file} {problem}") from error

    @abstractmethod
    def schema(self) -> Any: ...

    def field_holds_ids(self, options: Options) -> bool | None:
        kind = _type_at(self.schema(), options.field)
        return None if str(kind) == "null" else _is_id_list(kind)

    def place(self, position: int) -> str:
        return f"row {position + 1}"

    def columns(self, schema: Any, options: Options) -> list[str]:
        """Checks the fields, and returns the columns to read, as dotted paths."""
        if options.whole_records:
            return list(schema.names)
        for field in options.fields:
            if schema.names.count(field) > 1:
                raise ValueError(f"{self.file}: several columns are named {field!r}")
            if _type_at(schema, field) is None:
                raise ValueError(f"{self.file}: {missing_field(field, _paths(schema))}")
        if callable(options.where):
            return list(schema.names)
        named = [] if options.where is None else named_by(options.where, schema.names)
        return list(dict.fromkeys(options.fields + named))

    def batch_blocks(self, batch: Any, first_row: Callable[[], int], options: Options) -> Iterator[Block]:
        """A dictionary's values are looked up a block at a time: a few can stand for gigabytes.

        `first_row` gives the batch's first row in the file. It may be slow, and is seldom needed.
        """
        if options.whole_records:
            sizes = np.full(len(batch), batch.nbytes // max(len(batch), 1))
        else:
            sizes = self._sizes(_column_at(batch, options.field), options)
        for low, high in runs(sizes):
            if not options.resume_at or first_row() + high >= options.resume_at:
                yield self._block(batch.slice(low, high - low), first_row, np.arange(low, high), options)

    def _sizes(self, column: Any, options: Options) -> NDArray[np.int64]:
        """Checks the column's type, and returns the bytes of each document."""
        pa, pc = sys.modules["pyarrow"], sys.modules["pyarrow.compute"]
        if pa.types.is_null(column.type):
            return np.zeros(len(column), np.int64)
        if pa.types.is_dictionary(column.type):
            sizes = np.append(self._sizes(column.dictionary, options), 0)
            indexes = _integers(column.indices, len(sizes) - 1)
            if len(indexes) and not 0 <= indexes.min() <= indexes.max() < len(sizes):
                raise ValueError(f"{self.file} is damaged: an index lies outside its dictionary")
            return np.asarray(sizes[indexes])
        if options.field_holds_ids and _is_id_list(column.type):
            return 4 * _integers(pc.list_value_length(column))
        if not options.field_holds_ids and (buffers := arrow_buffers(column)) is not None:
            if (sizes := np.diff(buffers[1])).min(initial=0) < 0:
                raise ValueError(f"{self.file} is damaged: the documents' offsets are out of order")
            return sizes
        wanted = "lists of ids" if options.field_holds_ids else "strings"
        raise ValueError(f"{self.file}: field {options.field!r} holds {column.type}, not {wanted}")

    def _block(
        self, batch: Any, first_row: Callable[[], int], rows: NDArray[np.int64], options: Options
    ) -> Block:
        """Applies `where` first, so that it can leave out what would be a bad record."""
        skipped = filtered = 0
        records: list[Any] = []
        problems: dict[int, str] = {}
        if callable(options.where) or options.whole_records:
            records = _python_values(batch)
            if None in records:
                self.reject(
                    options,
                    lambda: self.place(first_row() + rows[records.index(None)]),
                    f"a value {_NOT_UTF8}",
                )
                sound = np.array([record is not None for record in records])
                batch, rows, skipped = batch.filter(sound), rows[sound], records.count(None)
                records = [record for record in records if record is not None]
        if options.where is not None and len(rows):
            given = records if callable(options.where) else sys.modules["pyarrow"].table(batch)
            test = kept if callable(options.where) else matches
            chosen = np.flatnonzero(
                test(options.where, given, lambda index: self.name(first_row() + rows[index]))
            )
            filtered = len(rows) - len(chosen)
            rows, records = rows[chosen], [records[index] for index in chosen] if records else []
        else:
            chosen = None
        if options.whole_records:
            block = Block.of(list(map(record_text, records)))
        else:
            block, problems = _documents(batch, chosen, options)
        if problems:
            self.reject(
                options, lambda: self.place(first_row() + rows[min(problems)]), problems[min(problems)]
            )
        origins = self.origins(first_row() + rows, options) if options.origins else None
        return replace(block, skipped=skipped, filtered=filtered, origins=origins).without_bad(problems)


def _documents(batch: Any, chosen: Any, options: Options) -> tuple[Block, dict[int, str]]:
    """The chosen rows, or all; and what is wrong with each of them that is bad."""
    problems: dict[int, str] = {}

    def note(field: str, indexes: Any, problem: str) -> None:
        problems.update(dict.fromkeys(map(int, indexes), f"field {field!r} {problem}"))

    def column_of(field: str) -> Any:
        column = without_dictionary(_column_at(batch, field))
        column = column.cast("large_binary") if str(column.type) == "binary_view" else column
        column = column.cast("large_string") if str(column.type) == "string_view" else column
        return column if chosen is None else column.take(chosen)

    def values_of(field: str) -> list[Any]:
        values = _python_values(column_of(field))
        note(
            field,
            (i for i, value in enumerate(values) if value is None and field == options.id_field),
            "is null",
        )
        return values

    column = column_of(options.field)
    if options.field_holds_ids:
        block, bad = _id_block(column)
        note(options.field, bad, NOT_IDS)
    else:
        block = text_block(column) or Block.of([])
        note(options.field, find_invalid(block.data, block.offsets), _NOT_UTF8)
    if column.null_count:
        note(options.field, np.flatnonzero(_integers(column.is_null())), "is null")
    masks = None if options.mask_field is None else values_of(options.mask_field)
    ids = None if options.id_field is None else list(map(as_id, values_of(options.id_field)))
    return replace(block, masks=masks, document_ids=ids), problems


def _id_block(column: Any) -> tuple[Block, NDArray[np.int64]]:
    """Lists of ids, and the indexes of those that hold a null or a number out of range."""
    pa, pc = sys.modules["pyarrow"], sys.modules["pyarrow.compute"]
    column = column.cast(pa.list_(pa.int64())) if pa.types.is_null(column.type) else column
    offsets = offsets_of(_integers(pc.list_value_length(column)))
    ids = _integers(column.flatten(), -1)
    bad = offsets.searchsorted(np.flatnonzero(ids >> 32), "right") - 1
    return Block(ids.astype(np.uint32), offsets), bad


def _integers(array: Any, null: int = 0) -> NDArray[np.int64]:
    """An array in NumPy. pyarrow's own ways import pandas, which is slow, and unsafe on a reader thread."""
    wide = array.cast("int64", safe=False)
    values = np.frombuffer(wide.buffers()[1] or b"", np.int64, wide.offset + len(wide))[wide.offset :]
    return np.where(_integers(array.is_null()), null, values) if array.null_count else values


def _python_values(values: Any) -> list[Any]:
    """An array's values or a batch's records, with None for one that holds invalid UTF-8."""
    try:
        return list(values.to_pylist())
    except UnicodeDecodeError:
        half = len(values) // 2
        return _python_values(values.slice(0, half)) + _python_values(values.slice(half)) if half else [None]


def _is_id_list(kind: Any) -> bool:
    return "list" in str(kind).partition("<")[0] and str(kind.value_type).startswith(("int", "uint", "null"))


def _type_at(schema: Any, field: str) -> Any:
    """The type of a column or, failing that, of the field at a dotted path; or None."""
    kind = sys.modules["pyarrow"].struct(list(schema))
    for name in [field] if field in schema.names else field.split("."):
        if not str(kind).startswith("struct") or kind.get_field_index(name) < 0:
            return None
        kind = kind.field(name).type
    return kind


def _column_at(batch: Any, field: str) -> Any:
    if field in batch.schema.names:
        return batch.column(field)
    first, *rest = field.split(".")
    return sys.modules["pyarrow.compute"].struct_field(batch.column(first), rest)


def _paths(fields: Any) -> Iterator[str]:
    for field in fields:
        nested = str(field.type).startswith("struct")
        yield from (f"{field.name}.{path}" for path in _paths(field.type)) if nested else [field.name]

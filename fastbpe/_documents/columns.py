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

from fastbpe._documents.arrow_values import (
    NOT_UTF8,
    column_at,
    documents_of,
    integers,
    is_id_type,
    paths_of,
    python_values,
    type_at,
)
from fastbpe._documents.block import Block, runs
from fastbpe._documents.fields import missing_field, record_text
from fastbpe._documents.options import Options
from fastbpe._documents.reader import Reader
from fastbpe._documents.selection import kept, matches, named_by
from fastbpe._documents.sniffing import SNIFF_BYTES, stored_problem
from fastbpe._util.arrow import arrow_buffers
from fastbpe._util.lazy import require

if TYPE_CHECKING:
    from numpy.typing import NDArray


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
        with self.file.open(until) as stream, self.naming_damage():
            if self.file.remote or self.file.reopens:
                yield stream
            else:
                with pa.OSFile(self.file.path) as native:
                    yield native

    @contextmanager
    def naming_damage(self) -> Iterator[None]:
        try:
            yield
        except (self.require("pyarrow").ArrowException, OSError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None) is not None:
                raise
            problem = stored_problem(self.file.read(0, SNIFF_BYTES))
            raise ValueError(
                f"{self.file} {problem or f'is damaged or in another format: {error}'}"
            ) from error

    @abstractmethod
    def schema(self) -> Any: ...

    def field_holds_ids(self, options: Options) -> bool | None:
        kind = type_at(self.schema(), options.field)
        return None if str(kind) == "null" else is_id_type(kind)

    def place(self, position: int) -> str:
        return f"row {position + 1}"

    def columns(self, schema: Any, options: Options) -> list[str]:
        """Checks the fields, and returns the columns to read, as dotted paths."""
        if options.whole_records:
            return list(schema.names)
        for field in options.fields:
            if schema.names.count(field) > 1:
                raise ValueError(f"{self.file}: several columns are named {field!r}")
            if type_at(schema, field) is None:
                raise ValueError(f"{self.file}: {missing_field(field, paths_of(schema))}")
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
            sizes = self._sizes(column_at(batch, options.field), options)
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
            indexes = integers(column.indices, len(sizes) - 1)
            if len(indexes) and not 0 <= indexes.min() <= indexes.max() < len(sizes):
                raise ValueError(f"{self.file} is damaged: an index lies outside its dictionary")
            return np.asarray(sizes[indexes])
        if options.field_holds_ids and is_id_type(column.type):
            return 4 * integers(pc.list_value_length(column))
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
            records = python_values(batch)
            if None in records:
                self.reject(
                    options,
                    lambda: self.place(first_row() + rows[records.index(None)]),
                    f"a value {NOT_UTF8}",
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
            block, problems = documents_of(batch, chosen, options)
        if problems:
            self.reject(
                options, lambda: self.place(first_row() + rows[min(problems)]), problems[min(problems)]
            )
        origins = self.origins(first_row() + rows, options) if options.origins else None
        return replace(block, skipped=skipped, filtered=filtered, origins=origins).without_bad(problems)

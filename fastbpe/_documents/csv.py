"""CSV and TSV, as spreadsheets and scripts save them. A record's origin is its first byte's offset."""

from __future__ import annotations

import csv
import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

from fastbpe._documents.block import BLOCK_BYTES, Block
from fastbpe._documents.csv_rows import DIALECTS as DIALECTS
from fastbpe._documents.csv_rows import Header, Row, Table
from fastbpe._documents.fields import Extracted, extract, missing_field
from fastbpe._documents.options import Options
from fastbpe._documents.reader import Reader
from fastbpe._documents.selection import kept
from fastbpe._documents.sniffing import CR_ALONE, binary_problem
from fastbpe._documents.streams import open_text

_HEADER_LINES = 20  # a title or comments may stand above the header


class CsvReader(Reader):
    has_fields = True

    def read(self, start: int, stop: int, options: Options) -> Iterator[Block]:
        with open_text(self.file) as stream:
            yield from self.share(
                self._blocks(Table(self, stream, options.dialect), options), start, stop, options
            )

    def _header(self, lines: list[str], options: Options) -> Header:
        """The first line that has the field, under the separator that gives it most columns."""
        if options.separator is not None:
            _check_separator(options.separator, str(self.file))
        separators = options.separator or ("\t,;|" if self.file.suffix == ".tsv" else ",;\t|")
        split = partial(csv.reader, **DIALECTS[options.dialect or "excel"])
        candidates: list[Header] = []
        for number, line in enumerate(lines, 1):
            if "\r" in line.rstrip("\r\n"):
                raise ValueError(f"{self.file}, line {number}: {CR_ALONE}")
            if line.lower().startswith("sep=") and len(line.rstrip("\n")) == 5:  # Excel's hint
                separators = options.separator or _check_separator(line[4], f"{self.file}, line {number}")
                continue
            splits = [next(split([line.replace("\0", "")], delimiter=mark), []) for mark in separators]
            headers = [Header(number, *pair) for pair in zip(separators, splits, strict=True)]
            headers.sort(key=lambda header: -len(header.names))
            for header in headers:
                if _columns(header.names, options.field) and not any(_heads(c, header) for c in candidates):
                    return header
            candidates.append(headers[0])
        likely = max(candidates, key=_likeness, default=None)
        if likely and options.whole_records:
            return likely
        line_number, names = (likely.line, likely.names) if likely else (1, [])
        raise ValueError(f"{self.file}, line {line_number}: {missing_field(options.field, names)}")

    def _column(self, header: Header, field: str) -> int:
        columns = _columns(header.names, field)
        if len(columns) != 1:
            problem = (
                f"several columns are named {field!r}" if columns else missing_field(field, header.names)
            )
            raise ValueError(f"{self.file}, line {header.line}: {problem}")
        return columns[0]

    def _blocks(self, table: Table, options: Options) -> Iterator[Block]:
        head = table.head(_HEADER_LINES)
        if len(head) < _HEADER_LINES and not "".join(head).strip():
            return
        header = self._header(head, options)
        fields = [] if options.whole_records else options.fields
        columns = {field: self._column(header, field) for field in fields}
        rows, finished = table.rows(header), False
        while not finished:
            found: list[tuple[Extracted, Row]] = []
            size = skipped = 0
            for row in rows:
                try:
                    record = _extract(row[0], header, columns, options)
                except ValueError as error:
                    skipped += self.reject(options, partial(self.line_at, row[1]), str(error))
                    continue
                found.append((record, row))
                size += len(record.content) + 8
                if size >= BLOCK_BYTES:
                    break
            else:
                finished = True
            chosen = found if options.where is None else self._kept(found, header, columns, options)
            positions = [position for _, (_, position) in chosen]
            block = self.block_of([record for record, _ in chosen], positions, skipped, options)
            yield replace(block, filtered=len(found) - len(chosen))

    def _kept(
        self, found: list[tuple[Extracted, Row]], header: Header, columns: dict[str, int], options: Options
    ) -> list[tuple[Extracted, Row]]:
        rows = [row for _, row in found]
        records = [_record(cells, header) | {f: cells[i] for f, i in columns.items()} for cells, _ in rows]
        return list(compress(found, kept(options.where, records, lambda index: self.name(rows[index][1]))))


def _check_separator(mark: str, place: str) -> str:
    if len(mark) != 1 or mark in '"\r\n\0':
        wanted = "one character, other than a quote, a line break or NUL"
        raise ValueError(f"{place}: a table's separator is {wanted}, not {mark!r}")
    return mark


def _heads(earlier: Header, later: Header) -> bool:
    """Whether a line is the header of a later one, in which the field's name is then just a value."""
    alike = earlier.separator == later.separator and len(earlier.names) == len(later.names) > 1
    return alike and all(map(_is_key, earlier.names))


def _is_key(name: str) -> bool:
    return name.strip().replace("-", "_").replace(".", "_").isidentifier()


def _likeness(header: Header) -> int:
    """2 for a line that looks like a header, 1 for a title and 0 for a blank line.

    A lone column's heading is a key, and comes last: pandas puts its unnamed index before it.
    """
    count = len(list(filter(None, header.names)))
    return 2 if count > 1 or (count == 1 and _is_key(header.names[-1])) else count


def _columns(names: list[str], field: str) -> list[int]:
    """The columns of that name; failing that, those which differ in case or spaces."""
    exact = [i for i, name in enumerate(names) if name == field]
    return exact or [i for i, name in enumerate(names) if name.strip().casefold() == field.strip().casefold()]


def _record(cells: list[str], header: Header) -> dict[str, Any]:
    """The cells by their headings. Those that a short row lacks are None."""
    names = [name.strip() for name in header.names]
    return dict.fromkeys(names) | dict(zip(names, cells, strict=False))


def _encoded(cell: str) -> bytes:
    try:
        content = cell.encode()
    except UnicodeEncodeError:
        raise ValueError("not valid Unicode text; save the file as UTF-8") from None
    if problem := binary_problem(content):
        raise ValueError(problem)
    return content


def _extract(cells: list[str], header: Header, columns: dict[str, int], options: Options) -> Extracted:
    width = len(header.names)
    if len(cells) != width and (len(cells) <= max(columns.values(), default=0) or any(cells[width:])):
        raise ValueError(f"{len(cells)} cells separated by {header.separator!r}, but the header has {width}")
    if len(columns) == 1 and options.id_field is options.mask_field is None and not options.field_holds_ids:
        return Extracted(_encoded(cells[columns[options.field]]), None, None)
    record = {field: cells[column] for field, column in columns.items()} or _record(cells, header)
    _encoded("".join(filter(None, record.values())))
    for field in (options.mask_field, options.field if options.field_holds_ids else None):
        try:
            if field in columns:
                record[field] = json.loads(cells[columns[field]])
        except (json.JSONDecodeError, RecursionError):
            raise ValueError(f"field {field!r} is not valid JSON") from None
    return extract(record, options)

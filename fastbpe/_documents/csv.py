"""CSV and TSV, as spreadsheets and scripts save them. A record's origin is its first byte's offset."""

from __future__ import annotations

import csv
import json
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import IO, Any, NamedTuple

from fastbpe._documents.block import BLOCK_BYTES, Block
from fastbpe._documents.fields import Extracted, extract, missing_field
from fastbpe._documents.options import Options
from fastbpe._documents.reader import MAX_DOCUMENT_BYTES, Reader
from fastbpe._documents.selection import kept
from fastbpe._documents.sniffing import CR_ALONE, binary_problem
from fastbpe._documents.streams import open_text

# How a quote within a cell is written, as arguments of csv.reader.
DIALECTS: dict[str, dict[str, Any]] = {
    "excel": {},
    "backslash": {"escapechar": "\\"},
    "unquoted": {"quoting": csv.QUOTE_NONE},
}
_ADVICE = 'give dialect="unquoted" if quotes are plain text, or "backslash" if they are written \\"'
_HEADER_LINES = 20  # a title or comments may stand above the header
_SURROGATE = re.compile("[\udc80-\udcff]")  # what a byte that is not UTF-8 is decoded to


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


class _Row(NamedTuple):
    cells: list[str]
    position: int
    source: str  # its lines, as they stand in the file


class CsvReader(Reader):
    has_fields = True

    def read(self, start: int, stop: int, options: Options) -> Iterator[Block]:
        with open_text(self.file) as stream:
            yield from self.share(self._blocks(self._lines(stream), options), start, stop, options)

    def _lines(self, stream: IO[bytes]) -> Iterator[tuple[int, str]]:
        """Each line's position and text."""
        position = 0
        while line := self.read_line(stream, partial(self.line_at, position)):
            text = line.decode("utf-8" if position else "utf-8-sig", "surrogateescape")
            yield position, text[:-2] + "\n" if text.endswith("\r\n") else text
            position += len(line)

    def _header(self, lines: list[str], options: Options) -> _Header:
        """The first line that has the field, under the separator that gives it most columns."""
        if options.separator is not None:
            _check_separator(options.separator, str(self.file))
        separators = options.separator or ("\t,;|" if self.file.suffix == ".tsv" else ",;\t|")
        split = partial(csv.reader, **DIALECTS[options.dialect or "excel"])
        candidates = []
        for number, line in enumerate(lines, 1):
            if "\r" in line.rstrip("\r\n"):
                raise ValueError(f"{self.file}, line {number}: {CR_ALONE}")
            if line.lower().startswith("sep=") and len(line.rstrip("\n")) == 5:  # Excel's hint
                separators = options.separator or _check_separator(line[4], f"{self.file}, line {number}")
                continue
            splits = [next(split([line.replace("\0", "")], delimiter=mark), []) for mark in separators]
            headers = [_Header(number, *pair) for pair in zip(separators, splits, strict=True)]
            headers.sort(key=lambda header: -len(header.names))
            for header in headers:
                if _columns(header.names, options.field):
                    return header
            candidates.append(headers[0])
        # The header is most likely the first line that has more than one name, or else the first with any.
        likely = max(
            candidates, key=lambda header: min(len(list(filter(None, header.names))), 2), default=None
        )
        if likely and options.whole_records:
            return likely
        line_number, names = (likely.line, likely.names) if likely else (1, [])
        raise ValueError(f"{self.file}, line {line_number}: {missing_field(options.field, names)}")

    def _column(self, header: _Header, field: str) -> int:
        columns = _columns(header.names, field)
        if len(columns) != 1:
            problem = (
                f"several columns are named {field!r}" if columns else missing_field(field, header.names)
            )
            raise ValueError(f"{self.file}, line {header.line}: {problem}")
        return columns[0]

    def _rows(self, lines: Iterator[tuple[int, str]], header: _Header, options: Options) -> Iterator[_Row]:
        """The rows that are not blank. An error is never skipped: where the next one starts is unknown."""
        taken: list[tuple[int, str]] = []
        # The csv module drops every backslash, so one that escapes nothing is doubled first.
        lone_backslash = re.compile(rf'(\\[\\"\n{re.escape(header.separator)}])|\\')

        def feed() -> Iterator[str]:
            for line in lines:
                taken.append(line)
                escaped = options.dialect == "backslash"
                yield lone_backslash.sub(lambda match: match[1] or r"\\", line[1]) if escaped else line[1]

        # The header tells whether a space after the separator is layout, or a part of the text.
        spaced = len(header.names) > 1 and all(name.startswith(" ") for name in header.names[1:])
        dialect = DIALECTS[options.dialect or "excel"]
        try:
            for cells in csv.reader(
                feed(), delimiter=header.separator, skipinitialspace=spaced, strict=True, **dialect
            ):
                if cells == [""] or any(map(str.strip, cells)):  # "" alone is an empty document
                    yield _Row(cells, taken[0][0], "".join([line for _, line in taken]))
                taken.clear()
        except csv.Error as error:
            problem = f"not valid CSV: {error}" + ("" if options.dialect else f"; {_ADVICE}")
            problem = CR_ALONE if "new-line character" in str(error) else problem
            raise ValueError(f"{self.name(taken[0][0])}: {problem}") from None

    def _doubting(self, rows: Iterator[_Row], header: _Header) -> Iterator[_Row]:
        """Passes the rows on, and warns at the first sign that quotes do not mean what they do in Excel."""
        mark, quoted, bare = header.separator, False, False
        for row in rows:
            yield row
            if '"' not in row.source:
                continue
            doubt = None
            lines = row.source.rstrip("\n").split("\n")
            if len(lines) > 1 and '""' not in row.source.replace('\\""', ""):
                like_rows = all(line.count(mark) == len(header.names) - 1 for line in lines)
                if like_rows and (mark == "\t" or len(header.names) > 1 or '\\""' in row.source):
                    doubt = f"a quoted cell takes in {len(lines)} lines that each look like a row"
            if mark == "\t":
                opens = re.search(r'(^|\t) *"', row.source) is not None
                quoted, bare = quoted or opens, bare or not opens
                if quoted and bare:
                    doubt = "some cells have their quotes as text, and some lose them"
            if doubt:
                advice = f'{_ADVICE}, or "excel" if this is right'
                warnings.warn(f"{self.name(row.position)}: {doubt}; {advice}", stacklevel=1)
                break
        yield from rows

    def _blocks(self, lines: Iterator[tuple[int, str]], options: Options) -> Iterator[Block]:
        # The csv module has one limit for the whole process, which is too low for documents.
        csv.field_size_limit(max(csv.field_size_limit(), MAX_DOCUMENT_BYTES))
        head = list(islice(lines, _HEADER_LINES))
        if len(head) < _HEADER_LINES and not any(line.strip() for _, line in head):
            return
        header = self._header([line for _, line in head], options)
        columns = (
            {} if options.whole_records else {name: self._column(header, name) for name in options.fields}
        )
        rows = self._rows(chain(head[header.line :], lines), header, options)
        rows = rows if options.dialect else self._doubting(rows, header)
        finished = False
        while not finished:
            found: list[tuple[Extracted, _Row]] = []
            size = skipped = 0
            for row in rows:
                try:
                    found.append((_extract(row, header, columns, options), row))
                except ValueError as error:
                    skipped += self.reject(options, partial(self.line_at, row.position), str(error))
                    continue
                size += len(found[-1][0].content) + 8
                if size >= BLOCK_BYTES:
                    break
            else:
                finished = True
            yield self._block(found, header, columns, skipped, options)

    def _block(
        self,
        found: list[tuple[Extracted, _Row]],
        header: _Header,
        columns: dict[str, int],
        skipped: int,
        options: Options,
    ) -> Block:
        chosen = found
        if options.where is not None:
            records = [
                _record(row, header) | {f: row.cells[i] for f, i in columns.items()} for _, row in found
            ]
            flags = kept(options.where, records, lambda index: self.name(found[index][1].position))
            chosen = [pair for pair, flag in zip(found, flags, strict=True) if flag]
        positions = [row.position for _, row in chosen]
        block = self.block_of([record for record, _ in chosen], positions, skipped, options)
        return replace(block, filtered=len(found) - len(chosen))


def _check_separator(mark: str, place: str) -> str:
    if len(mark) != 1 or mark in '"\r\n\0':
        wanted = "one character, other than a quote, a line break or NUL"
        raise ValueError(f"{place}: a table's separator is {wanted}, not {mark!r}")
    return mark


def _columns(names: list[str], field: str) -> list[int]:
    """The columns of that name; failing that, those which differ in case or spaces."""
    exact = [i for i, name in enumerate(names) if name == field]
    return exact or [i for i, name in enumerate(names) if name.strip().casefold() == field.strip().casefold()]


def _record(row: _Row, header: _Header) -> dict[str, Any]:
    """The cells by their headings. Those that a short row lacks are None."""
    names = [name.strip() for name in header.names]
    return dict.fromkeys(names) | dict(zip(names, row.cells, strict=False))


def _extract(row: _Row, header: _Header, columns: dict[str, int], options: Options) -> Extracted:
    cells = row.cells
    if len(cells) <= max(columns.values(), default=0) or any(cells[len(header.names) :]):
        raise ValueError(
            f"{len(cells)} cells separated by {header.separator!r}, but the header has {len(header.names)}"
        )
    record = {field: cells[column] for field, column in columns.items()} or _record(row, header)
    for cell in filter(None, record.values()):
        if not cell.isascii() and _SURROGATE.search(cell):
            raise ValueError("not valid Unicode text; save the file as UTF-8")
        if "\0" in cell and (problem := binary_problem(cell.encode())):
            raise ValueError(problem)
    for field in (options.mask_field, options.field if options.field_holds_ids else None):
        try:
            if field in columns:
                record[field] = json.loads(cells[columns[field]])
        except (json.JSONDecodeError, RecursionError):
            raise ValueError(f"field {field!r} is not valid JSON") from None
    return extract(record, options)

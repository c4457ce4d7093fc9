"""CSV and TSV, as spreadsheets and scripts save them."""

from __future__ import annotations

import csv
import json
from collections.abc import Iterator
from functools import partial
from itertools import chain, count, islice
from typing import IO, Any, NamedTuple

from fastbpe._documents.block import BLOCK_BYTES, Block
from fastbpe._documents.reader import MAX_DOCUMENT_BYTES, Options, Reader, missing_field
from fastbpe._documents.streams import open_text

_HEADER_LINES = 20  # a title or comments may stand above the header


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


class CsvReader(Reader):
    has_fields = True

    def read(self, start: int, stop: int, options: Options) -> Iterator[Block]:
        with open_text(self.file) as stream:
            yield from self.share(self._blocks(self._lines(stream), options), start, stop)

    def _lines(self, stream: IO[bytes]) -> Iterator[str]:
        for number in count(1):
            line = self.read_line(stream, partial("line {}".format, number))
            if not line:
                return
            text = line.decode("utf-8-sig" if number == 1 else "utf-8", "surrogateescape")
            yield text[:-2] + "\n" if text.endswith("\r\n") else text

    def _header(self, lines: list[str], options: Options) -> _Header:
        """The first line that has the field, under the separator that gives it most columns."""
        if options.separator is not None:
            _check_separator(options.separator, str(self.file))
        separators = options.separator or ("\t,;|" if self.file.suffix == ".tsv" else ",;\t|")
        candidates = []
        for number, line in enumerate(lines, 1):
            if "\r" in line.rstrip("\r\n"):
                raise ValueError(f"{self.file}, line {number}: lines must end in LF or CRLF, not in CR alone")
            if line.lower().startswith("sep=") and len(line.rstrip("\n")) == 5:  # Excel's hint
                separators = options.separator or _check_separator(line[4], f"{self.file}, line {number}")
                continue
            splits = [next(csv.reader([line.replace("\0", "")], delimiter=mark), []) for mark in separators]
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

    def _blocks(self, lines: Iterator[str], options: Options) -> Iterator[Block]:
        # The csv module has one limit for the whole process, which is too low for documents.
        csv.field_size_limit(max(csv.field_size_limit(), MAX_DOCUMENT_BYTES))
        head = list(islice(lines, _HEADER_LINES))
        if len(head) < _HEADER_LINES and not "".join(head).strip():
            return
        header = self._header(head, options)
        column = self._column(header, options.field)
        mask_column = None if options.mask_field is None else self._column(header, options.mask_field)
        # The header tells whether a space after the separator is layout, or a part of the text.
        spaced = len(header.names) > 1 and all(name.startswith(" ") for name in header.names[1:])
        body = chain(head[header.line :], lines)
        rows = csv.reader(body, delimiter=header.separator, skipinitialspace=spaced, strict=True)
        finished = False
        while not finished:
            texts: list[bytes] = []
            masks: list[Any] = []
            size = skipped = 0
            while size < BLOCK_BYTES:
                place = partial("line {}".format, header.line + rows.line_num + 1)
                try:
                    row = next(rows, None)
                except csv.Error as error:  # never skipped: where the next record starts is unknown
                    raise ValueError(f"{self.file}, {place()}: not valid CSV: {error}") from None
                if row is None:
                    finished = True
                    break
                if row != [""] and not any(map(str.strip, row)):  # "" alone is an empty document
                    continue
                try:
                    text, mask = _record(row, header, column, mask_column)
                except ValueError as error:
                    skipped += self.reject(options, place, str(error))
                    continue
                texts.append(text)
                masks.append(mask)
                size += len(text) + 8
            yield Block.of(texts, skipped, None if mask_column is None else masks)


def _check_separator(mark: str, place: str) -> str:
    if len(mark) != 1 or mark in '"\r\n\0':
        wanted = "one character, other than a quote, a line break or NUL"
        raise ValueError(f"{place}: a table's separator is {wanted}, not {mark!r}")
    return mark


def _columns(names: list[str], field: str) -> list[int]:
    """The columns of that name; failing that, those which differ in case or spaces."""
    exact = [i for i, name in enumerate(names) if name == field]
    return exact or [i for i, name in enumerate(names) if name.strip().casefold() == field.strip().casefold()]


def _record(row: list[str], header: _Header, column: int, mask_column: int | None) -> tuple[bytes, Any]:
    if len(row) <= max(column, mask_column or 0) or any(row[len(header.names) :]):
        raise ValueError(
            f"{len(row)} cells separated by {header.separator!r}, but the header has {len(header.names)}"
        )
    try:
        return row[column].encode(), None if mask_column is None else json.loads(row[mask_column])
    except UnicodeEncodeError:
        raise ValueError("not valid Unicode text; save the file as UTF-8") from None
    except (json.JSONDecodeError, RecursionError):
        raise ValueError("the mask is not valid JSON") from None

"""Cuts a table's text into rows of cells, and notices when its quotes follow another dialect."""

from __future__ import annotations

import csv
import io
import re
import warnings
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, chain, islice
from typing import IO, Any, NamedTuple

from fastbpe._documents.compression import CHUNK_BYTES
from fastbpe._documents.reader import MAX_DOCUMENT_BYTES, Reader
from fastbpe._documents.sniffing import CR_ALONE

# How a quote within a cell is written, as arguments of csv.reader.
DIALECTS: dict[str, dict[str, Any]] = {
    "excel": {},
    "backslash": {"escapechar": "\\"},
    "unquoted": {"quoting": csv.QUOTE_NONE},
}
_ADVICE = 'give dialect="unquoted" if quotes are plain text, or "backslash" if they are written \\"'
_OPENING_QUOTE = re.compile(r'(?:^|\t) *"')

Row = tuple[list[str], int]  # its cells, and the offset of its first byte


class Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


class Table:
    """Lines are read in chunks, and kept until the rows that they are in have been given out."""

    def __init__(self, reader: Reader, stream: IO[bytes], dialect: str | None) -> None:
        self._reader, self._stream, self._dialect = reader, stream, dialect
        self._lines: list[str] = []
        self._starts = [0]  # of each of those lines, and of the next
        self._doubting = dialect is None
        self._seen_quoted = self._seen_bare = False

    def _read(self) -> list[str]:
        """Adds the next lines and returns them. Bytes that are not UTF-8 become surrogates."""
        position, chunk = self._starts[-1], self._stream.read(CHUNK_BYTES)
        if not chunk.endswith(b"\n"):
            chunk += self._reader.read_line(
                self._stream, partial(self._reader.line_at, position + len(chunk))
            )
        self._starts += islice(accumulate(map(len, io.BytesIO(chunk)), initial=position), 1, None)
        text = chunk.replace(b"\r\n", b"\n").decode("utf-8" if position else "utf-8-sig", "surrogateescape")
        lines = io.StringIO(text, newline="\n").readlines()
        self._lines += lines
        return lines

    def head(self, count: int) -> list[str]:
        while len(self._lines) < count and self._read():
            pass
        return self._lines[:count]

    def rows(self, header: Header) -> Iterator[Row]:
        """The rows that are not blank. An error is never skipped: where the next one starts is unknown."""
        # The csv module has one limit for the whole process, which is too low for documents.
        csv.field_size_limit(max(csv.field_size_limit(), MAX_DOCUMENT_BYTES))
        lines: Iterator[str] = chain(self._lines[header.line :], chain.from_iterable(iter(self._read, [])))
        if self._dialect == "backslash":  # the csv module drops every one, so those that are text are doubled
            backslash = re.compile(rf'(\\[\\"\n{re.escape(header.separator)}])|\\')
            lines = map(partial(backslash.sub, lambda match: match[1] or r"\\"), lines)
        # The header tells whether a space after the separator is layout, or a part of the text.
        spaced = len(header.names) > 1 and all(name.startswith(" ") for name in header.names[1:])
        dialect = DIALECTS[self._dialect or "excel"]
        rows = csv.reader(lines, delimiter=header.separator, skipinitialspace=spaced, strict=True, **dialect)
        first, dropped = header.line, 0  # the next row's index in _lines, and the lines that have left it
        last_heading, seen_again = header.names[-1].lstrip(), False
        try:
            for cells in rows:
                end = header.line + rows.line_num - dropped
                if self._doubting and (end - first > 1 or header.separator == "\t"):
                    self._doubt(self._lines[first:end], self._starts[first], header)
                if cells == [""] or any(map(str.strip, cells)):  # "" alone is an empty document
                    if cells[-1].endswith(last_heading) and not seen_again:
                        seen_again = self._repeats(header, cells, self._starts[first])
                    yield cells, self._starts[first]
                first = end
                if 2 * first > len(self._lines):
                    del self._lines[:first], self._starts[:first]
                    first, dropped = 0, dropped + first
        except csv.Error as error:
            problem = f"not valid CSV: {error}" + ("" if self._dialect else f"; {_ADVICE}")
            problem = CR_ALONE if "new-line character" in str(error) else problem
            raise ValueError(f"{self._reader.name(self._starts[first])}: {problem}") from None

    def _repeats(self, header: Header, cells: list[str], position: int) -> bool:
        """Whether a row is the header again, which it warns of. A joined file brings its byte-order mark."""
        if [cell.lstrip("\ufeff ") for cell in cells] != [name.lstrip(" ") for name in header.names]:
            return False
        problem = "this row repeats the header, as when tables are joined, and is read as a record"
        warnings.warn(f"{self._reader.name(position)}: {problem}; remove it, or use where=", stacklevel=1)
        return True

    def _doubt(self, lines: list[str], position: int, header: Header) -> None:
        """Warns, once, if a row suggests that quotes do not mean what they do in Excel."""
        mark, between, doubt = header.separator, len(header.names) - 1, None
        if len(lines) > 1 and all(line.count(mark) == between for line in lines):
            source = "".join(lines)
            # A doubled quote shows Excel's dialect, and in a lone column of CSV any line looks like a row.
            if '\\""' in source or ('""' not in source and (between or mark == "\t")):
                doubt = f"a quoted cell takes in {len(lines)} lines that each look like a row"
        if mark == "\t" and '"' in lines[0]:
            quoted = _OPENING_QUOTE.search(lines[0]) is not None
            self._seen_quoted |= quoted
            self._seen_bare |= not quoted
            if self._seen_quoted and self._seen_bare:
                doubt = "some cells have their quotes as text, and some lose them"
        if doubt:
            self._doubting = False
            advice = f'{_ADVICE}, or "excel" if this is right'
            warnings.warn(f"{self._reader.name(position)}: {doubt}; {advice}", stacklevel=1)

"""Plain text: a file is one document, unless a separator cuts it into many.

Where the file can be cut, a document belongs to the range that holds the separator before it. Its origin is
the offset of its first byte.
"""

from __future__ import annotations

import re
import warnings
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, TYPE_CHECKING, Literal

import numpy as np

from fastbpe._documents.block import BLOCK_BYTES, Block, offsets_of
from fastbpe._documents.files import File
from fastbpe._documents.jsonl import JsonLinesReader
from fastbpe._documents.reader import MAX_DOCUMENT_BYTES, Options, SniffingReader, not_utf8
from fastbpe._documents.records import find_invalid
from fastbpe._documents.sniffing import CR_ALONE, SNIFF_BYTES, binary_problem, starts_like_json
from fastbpe._documents.streams import is_plain, open_text

if TYPE_CHECKING:
    from numpy.typing import NDArray

_NO_END = 1 << 62


class TextReader(SniffingReader):
    """`chosen_by` says why the file is taken for text. One that is so only by default may be JSON Lines."""

    _separator = b""
    _field = "text"

    def __init__(self, file: File, chosen_by: Literal["user", "suffix", "default"] = "user") -> None:
        super().__init__(file)
        self._chosen_by = chosen_by
        self.has_fields = chosen_by == "default"

    def prepare(self, options: Options) -> None:
        super().prepare(options)
        self._separator = (options.separator or "").replace("\r\n", "\n").encode()
        self._field = options.field

    @property
    def _may_be_json(self) -> bool:
        return self._chosen_by == "default" and not self._separator

    def _may_seek(self) -> bool:
        """If a separator can overlap itself, only reading from the start tells which occurrences count.

        For a run of line feeds it does not matter: those that are left over are stripped.
        """
        mark = self._separator
        overlaps = mark.strip(b"\n") and any(mark.endswith(mark[:size]) for size in range(1, len(mark)))
        return bool(mark) and not overlaps and b"\r" not in mark

    def _sniff_seekable(self) -> bool:
        if self._may_be_json:
            return (records := self._records()) is not None and records.seekable
        return self._may_seek() and is_plain(self.file.read(0, SNIFF_BYTES))

    def _records(self, head: bytes | None = None) -> JsonLinesReader | None:
        """A reader of the same file as JSON, if it holds records. `head` is the start of its text."""
        if head is None:
            with open_text(self.file, until=0) as stream:
                head = stream.read(SNIFF_BYTES)
        if not starts_like_json(head):
            return None
        reader = JsonLinesReader(self.file)
        reader.number = self.number
        return reader if reader.holds_records(self._field) else None

    def field_holds_ids(self, options: Options) -> bool | None:
        records = self._records() if self._may_be_json else None
        return records is not None and records.field_holds_ids(options)

    def extent(self, start: int, stop: int) -> tuple[int, int]:
        return super().extent(start, stop) if self._separator or self.file.compressed else (start, stop)

    def read(self, start: int, stop: int, options: Options) -> Iterator[Block]:
        if not self._separator:
            yield from self._whole(start, stop, options)
        elif (start, stop) != (0, self.file.size) and self.seekable:
            with self.file.open(until=stop) as stream:
                first = self._after_separator(stream, start, stop) if start else 0
                if first is not None:
                    last = self._after_separator(stream, stop, self.file.size) or self.file.size
                    stream.seek(first)
                    size = last - first if last < self.file.size else _NO_END
                    yield from self._split(stream, first, size, options)
        else:
            with open_text(self.file) as stream:
                yield from self.share(self._split(stream, 0, _NO_END, options), start, stop, options)

    def _whole(self, start: int, stop: int, options: Options) -> Iterator[Block]:
        """The file as one document, whose position is 0; or its records, if it proves to be JSON."""
        if start and not self._may_be_json:
            return
        small = self.file.size <= BLOCK_BYTES and not start and not self.file.compressed
        content = self.file.read(0, self.file.size) if small else b""
        plain = small and is_plain(content[:SNIFF_BYTES])
        records = None if self._chosen_by == "user" else self._records(content if plain else None)
        if records is not None and self._may_be_json:
            yield from records.read(start, stop, options)
            return
        if records is not None:
            self._warn_of_records()
        elif self._may_be_json and options.field != "text" and not start:
            # The message names no file, so that it is shown once.
            problem = f"field={options.field!r} has no effect on files of unknown suffix that are not JSON"
            warnings.warn(f"{problem}, and each is read as one text: give their format=", stacklevel=1)
        if not start:
            text = content.removeprefix(BOM_UTF8) if plain else self._long_text()
            if text := text.replace(b"\r\n", b"\n") if b"\r" in text else text:
                yield self._block([text], lambda: np.zeros(1, np.int64), options)

    def _warn_of_records(self) -> None:
        advice = 'give format="jsonl" to read its records, or format="text" if this is right'
        warnings.warn(f"{self.file} is read as text, but looks like JSON: {advice}", stacklevel=1)

    def _long_text(self) -> bytes:
        if self.file.size > MAX_DOCUMENT_BYTES and is_plain(self.file.read(0, SNIFF_BYTES)):
            raise self._too_long(0)
        pieces = []
        with open_text(self.file) as stream:
            for piece in iter(partial(stream.read, BLOCK_BYTES), b""):
                pieces.append(piece)
                if (len(pieces) - 1) * BLOCK_BYTES + len(piece) > MAX_DOCUMENT_BYTES:
                    raise self._too_long(0)
        return b"".join(pieces).removeprefix(BOM_UTF8)

    def _after_separator(self, stream: IO[bytes], start: int, stop: int) -> int | None:
        """The end of the first separator that starts in the range."""
        pattern = re.compile(b"\r?\n".join(map(re.escape, self._separator.split(b"\n"))))
        for position in range(start, stop, 1 << 13):
            stream.seek(position)
            match = pattern.search(stream.read((1 << 13) + 2 * len(self._separator)))
            if match and match.start() < min(1 << 13, stop - position):
                return position + match.end()
        return None

    def _too_long(self, position: int) -> ValueError:
        return ValueError(
            f"{self.name(position)}: the document is longer than the limit of {MAX_DOCUMENT_BYTES} bytes; "
            "give the separator between the file's documents"
        )

    def _split(self, stream: IO[bytes], base: int, size: int, options: Options) -> Iterator[Block]:
        """The documents of the next `size` bytes, which start at the position `base`."""
        separator, at_start = self._separator, base == 0
        held = stream.read(min(len(BOM_UTF8), size)) if at_start else b""
        size -= len(held)
        if held == BOM_UTF8:
            held, base = b"", len(held)
        pending, returns = bytearray(), np.empty(0, np.int64)  # the line feeds in it that lost a CR
        for number, stored in enumerate(_pieces(stream, size, held)):
            if number == 0 and at_start:
                if size > BLOCK_BYTES or len(stored) >= BLOCK_BYTES:  # it is not just a short first unit
                    self._refuse_cr_lines(stored)
                if self._chosen_by != "user" and self._records(stored):
                    self._warn_of_records()
            piece = stored.replace(b"\r\n", b"\n") if b"\r" in stored else stored
            if len(piece) < len(stored):
                returns = np.concatenate([returns, _lost_returns(stored) + len(pending)])
            searched = max(len(pending) - len(separator) + 1, 0)
            pending += piece
            if pending.find(separator, searched) >= 0:
                *parts, rest = bytes(pending).split(separator)
                yield self._parts(parts, base, returns, options)
                used = len(pending) - len(rest)
                lost = int(returns.searchsorted(used))
                pending, base, returns = bytearray(rest), base + used + lost, returns[lost:] - used
            if len(pending) > MAX_DOCUMENT_BYTES:
                raise self._too_long(base)
        if pending:
            yield self._parts([bytes(pending)], base, returns, options)

    def _refuse_cr_lines(self, head: bytes) -> None:
        """With such line ends the separator is never found, and the file would be one document."""
        lines = head.strip()
        if b"\n" in self._separator and b"\n" not in lines and self._separator.replace(b"\n", b"\r") in lines:
            raise ValueError(f"{self.file}, line 1: {CR_ALONE}")

    def _parts(self, parts: list[bytes], base: int, returns: NDArray[np.int64], options: Options) -> Block:
        """Makes documents of the parts between separators. Blank parts and outer line feeds are layout."""

        def positions() -> NDArray[np.int64]:
            ends = offsets_of(np.array(list(map(len, parts))) + len(self._separator))[1:]
            tails = np.array([len(part.lstrip(b"\n")) if part.strip() else 0 for part in parts])
            starts: NDArray[np.int64] = (ends - len(self._separator) - tails)[tails > 0]
            return base + starts + returns.searchsorted(starts)

        return self._block([part.strip(b"\n") for part in parts if part.strip()], positions, options)

    def _block(
        self, texts: list[bytes], positions: Callable[[], NDArray[np.int64]], options: Options
    ) -> Block:
        """Checks the documents. `positions` gives their origins, which are seldom needed."""
        if len(options.fields) > 1 or options.field_holds_ids or options.whole_records:
            raise ValueError(f"{self.file} is plain text, not records with a field {options.fields[-1]!r}")
        block = Block.of(texts)
        if options.origins:
            block = Block(block.data, block.offsets, origins=self.origins(positions(), options))
        problems = {index: _invalid(texts[index]) for index in find_invalid(block.data, block.offsets)}
        if b"\0" in texts[0] if len(texts) == 1 else not block.data.all():
            problems |= {
                index: (text.index(0), problem)
                for index, text in enumerate(texts)
                if (problem := binary_problem(text))
            }
        if problems:
            index, (offset, problem) = min(problems.items())
            place = partial(self.line_at, int(positions()[index]), texts[index].count(b"\n", 0, offset))
            self.reject(options, place, problem)
        return self.select(block.without_bad(problems), options)


def _invalid(text: bytes) -> tuple[int, str]:
    """The offset at which a text is not UTF-8, and the message for it."""
    try:
        text.decode()
    except UnicodeDecodeError as error:
        return error.start, not_utf8(error)
    raise AssertionError("find_invalid and Python disagree")


def _lost_returns(stored: bytes) -> NDArray[np.int64]:
    """Where each CRLF's line feed lies once the CRs are removed."""
    data = np.frombuffer(stored, np.uint8)
    found = np.flatnonzero((data[:-1] == ord("\r")) & (data[1:] == ord("\n")))
    return found - np.arange(len(found))


def _pieces(stream: IO[bytes], size: int, held: bytes) -> Iterator[bytes]:
    """`held` and up to `size` more bytes, never cut within a CRLF."""
    while size and (piece := stream.read(min(BLOCK_BYTES, size))):
        size -= len(piece)
        piece = held + piece
        held = b"\r" if piece.endswith(b"\r") else b""
        yield piece[: len(piece) - len(held)]
    yield held

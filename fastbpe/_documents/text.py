"""Plain text: a file is one document, unless a separator cuts it into many.

Where the file can be cut, a document's position is that of the separator before it.
"""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from functools import partial
from typing import IO

import numpy as np

from fastbpe._documents.block import BLOCK_BYTES, Block
from fastbpe._documents.reader import MAX_DOCUMENT_BYTES, Options, Reader, not_utf8
from fastbpe._documents.records import find_invalid
from fastbpe._documents.streams import is_plain, open_text
from fastbpe._util.lazy import cached_property


class TextReader(Reader):
    _separator = b""

    def prepare(self, options: Options) -> None:
        super().prepare(options)
        self._separator = (options.separator or "").replace("\r\n", "\n").encode()

    @cached_property
    def cheap_cuts(self) -> bool:  # type: ignore[override]
        """If a separator can overlap itself, only reading from the start tells which occurrences count.

        For a run of line feeds it does not matter: those that are left over are stripped.
        """
        mark = self._separator
        overlaps = mark.strip(b"\n") and any(mark.endswith(mark[:size]) for size in range(1, len(mark)))
        return bool(mark) and not overlaps and b"\r" not in mark and is_plain(self.file)

    def read(self, start: int, stop: int, options: Options) -> Iterator[Block]:
        if (start, stop) != (0, self.file.size) and self.cheap_cuts:
            with self.file.open() as stream:
                first = self._after_separator(stream, start, stop) if start else 0
                if first is not None:
                    last = self._after_separator(stream, stop, self.file.size) or self.file.size
                    stream.seek(first)
                    yield from self._blocks(_pieces(stream, last - first, first == 0), first, options)
        elif self._separator or start == 0:  # a whole file's position is 0
            if not self._separator and self.file.size > MAX_DOCUMENT_BYTES and is_plain(self.file):
                raise self._too_long(0, 0)
            with open_text(self.file) as stream:
                yield from self.share(self._blocks(_pieces(stream, 1 << 62, True), 0, options), start, stop)

    def _after_separator(self, stream: IO[bytes], start: int, stop: int) -> int | None:
        """The end of the first separator that starts in the range."""
        pattern = re.compile(b"\r?\n".join(map(re.escape, self._separator.split(b"\n"))))
        for position in range(start, stop, 1 << 13):
            stream.seek(position)
            match = pattern.search(stream.read((1 << 13) + 2 * len(self._separator)))
            if match and match.start() < min(1 << 13, stop - position):
                return position + match.end()
        return None

    def _too_long(self, base: int, line: int) -> ValueError:
        return ValueError(
            f"{self.file}, {self.line_at(base, line)}: the document is longer than the limit of "
            f"{MAX_DOCUMENT_BYTES} bytes; give the separator between the file's documents"
        )

    def _blocks(self, pieces: Iterator[bytes], base: int, options: Options) -> Iterator[Block]:
        """The documents of a text that starts at the position `base`."""
        separator, pending, line = self._separator, bytearray(), 0
        for piece in pieces:
            searched = max(len(pending) - len(separator) + 1, 0)
            pending += piece
            if separator and pending.find(separator, searched) >= 0:
                *parts, rest = bytes(pending).split(separator)
                yield self._block(parts, base, line, options)
                line += pending.count(b"\n", 0, len(pending) - len(rest))
                pending = bytearray(rest)
            if len(pending) > MAX_DOCUMENT_BYTES:
                raise self._too_long(base, line)
        if pending:
            yield self._block([bytes(pending)], base, line, options)

    def _block(self, parts: list[bytes], base: int, line: int, options: Options) -> Block:
        """Makes documents of the parts between separators, which start so many lines after `base`."""
        # Line breaks next to a separator, and blank parts, are layout.
        block = Block.of([part.strip(b"\n") for part in parts if part.strip()] if self._separator else parts)
        invalid = find_invalid(block.data, block.offsets)
        if not invalid:
            return block
        for part in parts:
            try:
                part.decode()
            except UnicodeDecodeError as error:
                place = partial(self.line_at, base, line + part.count(b"\n", 0, error.start))
                self.reject(options, place, not_utf8(error))
            line += part.count(b"\n") + self._separator.count(b"\n")
        return block.take(np.delete(np.arange(len(block)), invalid), len(invalid))


def _pieces(stream: IO[bytes], size: int, at_start: bool) -> Iterator[bytes]:
    """Up to `size` bytes, with no byte-order mark, and with CRLF as LF."""
    held = stream.read(min(len(BOM_UTF8), size)) if at_start else b""
    size -= len(held)
    held = held.removeprefix(BOM_UTF8)
    while size and (piece := stream.read(min(BLOCK_BYTES, size))):
        size -= len(piece)
        piece = held + piece
        held = b"\r" if piece.endswith(b"\r") else b""
        yield piece[: len(piece) - len(held)].replace(b"\r\n", b"\n")
    yield held.replace(b"\r\n", b"\n")

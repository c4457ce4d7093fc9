"""Plain text: a file is one document, unless a separator cuts it into many."""

from __future__ import annotations

from codecs import BOM_UTF8
from collections.abc import Iterator
from functools import partial
from typing import IO

import numpy as np

from fastbpe._core.records import find_invalid
from fastbpe._corpus.block import BLOCK_BYTES, Block
from fastbpe._corpus.reader import MAX_DOCUMENT_BYTES, Options, Reader, not_utf8


class TextReader(Reader):
    def read(self, start: int, stop: int, options: Options) -> Iterator[Block]:
        if options.separator is None and start > 0:  # the one document is at position 0
            return
        with self.file.open_text() as stream:
            if options.separator is None and self.file.size > MAX_DOCUMENT_BYTES and self.file.is_plain():
                raise self._too_long(1)
            yield from self.share(self._blocks(stream, options), start, stop)

    def _too_long(self, line: int) -> ValueError:
        return ValueError(
            f"{self.file}, line {line}: the document is longer than the limit of {MAX_DOCUMENT_BYTES} bytes; "
            "give the separator between the file's documents"
        )

    def _blocks(self, stream: IO[bytes], options: Options) -> Iterator[Block]:
        separator = (options.separator or "").replace("\r\n", "\n").encode()
        pending, line = bytearray(), 1
        for piece in _pieces(stream):
            searched = max(len(pending) - len(separator) + 1, 0)
            pending += piece
            if separator and pending.find(separator, searched) >= 0:
                *parts, rest = bytes(pending).split(separator)
                yield self._block(parts, separator, line, options)
                line += pending.count(b"\n", 0, len(pending) - len(rest))
                pending = bytearray(rest)
            if len(pending) > MAX_DOCUMENT_BYTES:
                raise self._too_long(line)
        if pending:
            yield self._block([bytes(pending)], separator, line, options)

    def _block(self, parts: list[bytes], separator: bytes, line: int, options: Options) -> Block:
        """Makes documents of the parts between separators, the first of which starts on this line."""
        # Line breaks next to a separator, and blank parts, are layout.
        block = Block.of([part.strip(b"\n") for part in parts if part.strip()] if separator else parts)
        invalid = find_invalid(block.data, block.offsets)
        if not invalid:
            return block
        for part in parts:
            try:
                part.decode()
            except UnicodeDecodeError as error:
                place = partial("line {}".format, line + part.count(b"\n", 0, error.start))
                self.reject(options, place, not_utf8(error))
            line += part.count(b"\n") + separator.count(b"\n")
        return block.take(np.delete(np.arange(len(block)), invalid), len(invalid))


def _pieces(stream: IO[bytes]) -> Iterator[bytes]:
    """The text with no byte-order mark, and with CRLF as LF."""
    held = stream.read(len(BOM_UTF8)).removeprefix(BOM_UTF8)
    while piece := stream.read(BLOCK_BYTES):
        piece = held + piece
        held = b"\r" if piece.endswith(b"\r") else b""
        yield piece[: len(piece) - len(held)].replace(b"\r\n", b"\n")
    yield held.replace(b"\r\n", b"\n")

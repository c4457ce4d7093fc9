"""A stream over a source where each read is a request, so that reads should be few and none wasted."""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from typing import Any

_BUFFER = 1 << 11  # small, since every unit reads this far past its end to finish a line
_SHORT_RANGE = 1 << 18  # the first request, where the reader has said how far it will go
_LONGEST = 8 << 20


def open_ranges(read: Callable[[int, int], bytes], size: int, until: int | None) -> io.BufferedReader:
    """A stream of `size` bytes. Requests grow while reading is sequential, and stop growing at `until`."""
    return io.BufferedReader(_ReadAhead(read, size, until), _BUFFER)


class _ReadAhead(io.RawIOBase):
    def __init__(self, read: Callable[[int, int], bytes], size: int, until: int | None) -> None:
        self._read, self._size, self._until = read, size, until
        self._position = 0
        self._start, self._window = 0, memoryview(b"")  # what the last request gave

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise ValueError(f"negative seek position {position}")
        self._position = position
        return position

    def readall(self) -> bytes:
        start, self._position = self._position, max(self._position, self._size)
        return self._read(start, self._size)

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        if not 0 <= self._position - self._start < len(self._window):
            window = self._read(self._position, self._request_end(len(buffer)))
            self._start, self._window = self._position, memoryview(window)
        piece = self._window[self._position - self._start :][: len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)

    def _request_end(self, wanted: int) -> int:
        position, until = self._position, self._until
        sequential = position == self._start + len(self._window)
        ahead = min(8 * len(self._window), _LONGEST) if sequential else 0
        if until is not None and position < until:
            ahead = min(max(ahead, _SHORT_RANGE), until - position + _BUFFER)
        elif until is not None:  # random access, or the rest of a long line
            ahead = min(ahead, position - until) if until else 0
        # BufferedReader follows a large read with one that fills its buffer.
        return position + max(ahead, wanted + _BUFFER if wanted > _BUFFER else wanted)

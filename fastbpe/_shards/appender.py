"""Appends to a large file from a thread of its own, past the page cache where the system allows it.

A shard's ids pass through one thread, so what they cost there limits a job on many cores. On ext4, a buffered
write and its fsync take 0.41 s of CPU a gigabyte. A copy to an aligned buffer and a direct write take 0.11 s.
"""

from __future__ import annotations

import errno
import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from fastbpe._core.pages import Pages
from fastbpe._shards.checksums import Checksum
from fastbpe._shards.store import write_all

if TYPE_CHECKING:
    from numpy.typing import NDArray

ALIGNMENT = 4096  # of a direct write's address, position and size
WINDOW_BYTES = 4 << 20  # the file is written in windows that start at multiples of this
_WINDOWS = 3  # in memory at once


class Appender:
    """Appends to an unbuffered file from its position on. A failed write is raised by a later call.

    Args:
        checksum: It is given all that is written. With none, the file stays cached to be hashed later.
    """

    def __init__(self, file: IO[bytes], checksum: Checksum | None) -> None:
        self._file, self._checksum = file, checksum
        self._direct: IO[bytes] | None = None
        if checksum is not None:
            with suppress(OSError, AttributeError):  # macOS and some file systems have no direct writes
                self._direct = open(file.name, "r+b", 0, opener=_open_direct)  # noqa: SIM115
        self._sent = self._size = file.tell()
        self._window: NDArray[np.uint8] | None = None
        self._full: deque[tuple[NDArray[np.uint8], Future[None]]] = deque()
        self._thread = ThreadPoolExecutor(1, "fastbpe-write")
        self._last: Future[None] = Future()
        self._last.set_result(None)

    def append(self, data: Any) -> None:
        rest = np.frombuffer(data, np.uint8)
        while len(rest):
            if self._window is None:
                self._window = self._free_window()
            start = self._size % WINDOW_BYTES
            piece, rest = rest[: WINDOW_BYTES - start], rest[WINDOW_BYTES - start :]
            self._window[start : start + len(piece)] = piece
            self._size += len(piece)
            if not self._size % WINDOW_BYTES:
                self.send()
                self._full.append((self._window, self._last))
                self._window = None

    def send(self) -> None:
        """Starts to write what has been appended."""
        if self._window is not None and self._sent < self._size:
            data = self._window[self._sent % WINDOW_BYTES :][: self._size - self._sent]
            self._last = self._thread.submit(self._write, data, self._sent, self._last)
            self._sent = self._size

    def wait(self) -> None:
        """Returns when all that was sent has been written. Any thread may call it."""
        self._last.result()

    def close(self) -> None:
        """Writes what is left. The file stays open."""
        try:
            self.send()
        finally:
            self._thread.shutdown()
            self._window = None
            self._full.clear()
            if self._direct is not None:
                self._direct.close()

    def _free_window(self) -> NDArray[np.uint8]:
        if len(self._full) < _WINDOWS:
            # Huge pages are quicker to write from, but a small shard should not pay to clear one.
            pages: Any = Pages(WINDOW_BYTES, self._size >= WINDOW_BYTES)
            return np.frombuffer(pages, np.uint8)
        window, written = self._full.popleft()
        written.result()
        return window

    def _write(self, data: NDArray[np.uint8], position: int, previous: Future[None]) -> None:
        previous.result()  # nothing is written after a failure, and the last write reports it
        if self._checksum is not None:
            self._checksum.add(data)
        start = min(-position % ALIGNMENT, len(data))
        stop = start + (len(data) - start) // ALIGNMENT * ALIGNMENT
        if self._direct is None or start == stop:
            return _write_at(self._file, position, data)
        _write_at(self._file, position, data[:start])
        try:
            _write_at(self._direct, position + start, data[start:stop])
        except OSError as error:
            if error.errno != errno.EINVAL:  # it wants another alignment, or a short write has lost ours
                raise
            stop = start
        return _write_at(self._file, position + stop, data[stop:])


def _open_direct(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_DIRECT)


def _write_at(file: IO[bytes], position: int, data: NDArray[np.uint8]) -> None:
    if len(data):
        file.seek(position)
        write_all(file, data)

"""Reads arrays out of a file, local or remote, and fetches little more than is asked for.

Nothing is memory-mapped: a mapped file that shrinks kills the process with SIGBUS.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from fastbpe._documents.files import File
from fastbpe._util.parallel import map_on_threads

if TYPE_CHECKING:
    from numpy.typing import NDArray

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_REQUESTS = 16  # in flight at once
# Items that a search reads at a time. Reading a page of a local file costs no more than reading a byte.
_PROBE, _REMOTE_PROBE = 512, 32
_READ_AHEAD, _KEPT = 2 << 20, 8 << 20


class ArrayFile:
    """An open file of little-endian arrays. Threads and forked processes can share it.

    Outside a `with` block, it is closed when its last user drops it.
    """

    def __init__(self, file: File) -> None:
        self.file, self._ranges = file, file.ranges()
        self._probe = _REMOTE_PROBE if file.remote else _PROBE
        self._close = weakref.finalize(self, self._ranges.close)

    def __enter__(self) -> ArrayFile:
        return self

    def __exit__(self, *exception: object) -> None:
        self._close()

    def array(self, dtype: str, base: int, start: int, stop: int) -> NDArray[Any]:
        """Items `start` to `stop` of the array that begins at byte `base`. The result is read-only."""
        kind = np.dtype(dtype)
        low, high = base + start * kind.itemsize, base + stop * kind.itemsize
        if not 0 <= low <= high <= self.file.size:
            raise ValueError(f"{self.file} is damaged: it has no bytes {low} to {high}")
        return np.frombuffer(self._read(low, high), kind)

    def search(self, base: int, count: int, value: int, limit: int) -> int:
        """How many items are below `value`, in an array of `count` int64 that rise from 0 to `limit`.

        Each probe may be a request, so they are aimed by interpolation: about three find one of a million
        documents, where bisection takes twenty. If the guesses prove poor, every second probe bisects.
        """
        low, high, least, most, probes = 0, count, 0, limit, 0
        size = self._probe
        while low < high:
            guess, probes = (low + high) // 2, probes + 1
            if least < most and (probes < 5 or probes % 2):
                guess = low + (high - low) * (value - least) // (most - least)
            first = max(low, min(guess - size // 2, high - size))
            items = self.array("int64", base, first, min(first + size, high))
            below = int(items.searchsorted(value))
            if below == 0:
                high, most = first, int(items[0])
            elif below == len(items):
                low, least = first + below, int(items[-1])
            else:
                return first + below
        return low

    def _read(self, low: int, high: int) -> bytes:
        return self._ranges.read(low, high)


Opener = Callable[[File], ArrayFile]  # gives a file that its caller does not have to close


class BufferedArrayFile(ArrayFile):
    """Keeps the last few megabytes, for one reader that scans forward and then reads what it has scanned.

    Args:
        until: The byte up to which it may read ahead.
    """

    def __init__(self, file: File, until: int) -> None:
        super().__init__(file)
        self._until, self._end, self._buffer = min(until, file.size), 0, bytearray()

    def _read(self, low: int, high: int) -> bytes:
        if not self._end - len(self._buffer) <= low <= self._end:
            self._end, self._buffer = low, bytearray()
        if high > self._end:
            end = max(high, min(self._end + _READ_AHEAD, self._until))
            self._buffer += super()._read(self._end, end)
            self._end = end
        start = self._end - len(self._buffer)
        data = bytes(memoryview(self._buffer)[low - start : high - start])
        del self._buffer[:-_KEPT]
        return data


def map_reads(read: Callable[[_Item], _Result], items: Iterable[_Item], remote: bool) -> list[_Result]:
    """The results in order. Remote reads mostly wait, so they are made side by side."""
    return list(map_on_threads(read, items, _REQUESTS) if remote else map(read, items))

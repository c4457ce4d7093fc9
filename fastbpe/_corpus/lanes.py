"""Reads a run of units a little at a time, so that many such lanes can cross a corpus side by side."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbpe._corpus.ordering import Cursor
from fastbpe._corpus.sharding import UnitTable
from fastbpe._documents.block import POSITION, Block, offsets_of
from fastbpe._documents.parquet import ParquetReader
from fastbpe._documents.reader import Options, Reader

if TYPE_CHECKING:
    from numpy.typing import NDArray

_EPOCH = 1 << 40  # the clock's ticks in an epoch: at tick t, each lane has read t / _EPOCH of its bytes
_SMALL_GROUP, _SMALL_GROUP_TEXT = 4 << 20, 12 << 20  # bytes as stored, and as read


class Lane:
    """Some units, in the order in which they are read. Its progress is measured in stored bytes.

    Which documents lie in so many bytes follows from their positions in the file. So it does not depend
    on a reader's blocks, nor on where the file is stored.
    """

    def __init__(self, table: UnitTable, units: NDArray[np.int64], options: Options) -> None:
        self._table, self._units, self._options = table, units, options
        self._ends = offsets_of(table.sizes[units])
        self.size = int(self._ends[-1])
        self.place = 0, 0  # an index into the units, and the bytes of that unit which have been read
        self._open: _Range | _Stream | None = None

    @property
    def finished(self) -> bool:
        return self.place[0] == len(self._units)

    def place_after(self, size: int) -> tuple[int, int]:
        """Its place after so many bytes, unless a compressed file proved longer than estimated."""
        size = min(size, self.size)
        index = int(np.searchsorted(self._ends, size, "right")) - 1
        return index, size - int(self._ends[index])

    def advance(self, budget: int) -> list[Block]:
        """The documents of the next `budget` bytes."""
        blocks: list[Block] = []
        while budget and not self.finished:
            index, offset = self.place
            unit = self._units[index]
            size = int(self._table.sizes[unit])
            if self._open is None:
                reader = self._table.readers[self._table.files[unit]]
                start, stop = int(self._table.starts[unit]), int(self._table.stops[unit])
                kind = _Range if reader.cheap_cuts else _Stream
                self._open = kind(reader, start, stop, self._options, offset, size)
            step = min(budget, size - offset) if offset < size else budget
            blocks += self._open.read_to(offset + step)
            budget -= step
            if offset + step >= size and self._open.ended:
                self.place, self._open = (index + 1, 0), None
            else:
                self.place = index, offset + step
        return blocks


class _Range:
    """A unit that can be entered anywhere. It holds no file open between reads."""

    def __init__(
        self, reader: Reader, start: int, stop: int, options: Options, offset: int, size: int
    ) -> None:
        self._reader, self._start, self._stop, self._options, self._size = reader, start, stop, options, size
        self._position = self._position_at(offset)

    @property
    def ended(self) -> bool:
        return self._position == self._stop

    def _position_at(self, offset: int) -> int:
        return self._start + (self._stop - self._start) * offset // self._size

    def read_to(self, offset: int) -> Iterator[Block]:
        start, self._position = self._position, self._position_at(offset)
        if start < self._position:
            yield from self._reader.blocks(start, self._position, self._options)


class _Stream:
    """A unit that can only be read from its start, such as a compressed file or a row group."""

    def __init__(
        self, reader: Reader, start: int, stop: int, options: Options, offset: int, size: int
    ) -> None:
        self._low, self._high = reader.extent(start, stop)
        self._size = size
        resume_at = self._position_at(offset)
        self._blocks = reader.blocks(start, stop, replace(options, resume_at=resume_at))
        # pyarrow's buffers for an open row group are larger than all the text of a small one.
        if isinstance(reader, ParquetReader) and size <= _SMALL_GROUP:
            self._blocks = _read_ahead(self._blocks, _SMALL_GROUP_TEXT)
        self._held: Block | None = None  # read, but not yet due
        self.ended = False
        if offset:
            for _ in self.read_to(offset):
                pass

    def _position_at(self, offset: int) -> int:
        return self._low + max(self._high - self._low, 1) * offset // self._size

    def read_to(self, offset: int) -> Iterator[Block]:
        position = self._position_at(offset)
        while not self.ended:
            block = next(self._blocks, None) if self._held is None else self._held
            self._held, self.ended = None, block is None
            if block is None:
                return
            due = 0 if block.origins is None else int(block.origins[:, POSITION].searchsorted(position))
            if due == len(block):
                yield block
                continue
            self._held = block.slice(due, len(block))
            yield block.slice(0, due, block.skipped, block.filtered)
            return


def _read_ahead(blocks: Iterator[Block], most: int) -> Iterator[Block]:
    """The same blocks, of which the first `most` bytes are read at once."""
    ready: deque[Block] = deque()
    while most > 0 and (block := next(blocks, None)) is not None:
        ready.append(block)
        most -= block.weight
    while ready:
        yield ready.popleft()
    yield from blocks


class Clock:
    """Moves lanes forward together, a window at a time."""

    def __init__(
        self, lanes: Sequence[Lane], window_bytes: int, seekable: bool, saved: Cursor | None
    ) -> None:
        self._lanes, self._window_bytes = lanes, window_bytes
        # The pace is the ticks that fill a window. How far files expand is not known yet, so it starts low.
        self._fastest = max(_EPOCH * window_bytes // sum(lane.size for lane in lanes), 1)
        self._pace = self._fastest if seekable else min(self._fastest >> 9, _EPOCH >> 6) + 1
        self._ticks = 0
        self._buffer = np.empty(min(window_bytes + window_bytes // 4, 1 << 27), np.uint8)
        if saved:
            self._ticks, self._pace = saved["ticks"], saved["pace"]
            for lane in lanes:
                lane.place = self._expected(lane)
            for number, index, offset in saved["late"]:
                lanes[number].place = index, offset

    @property
    def finished(self) -> bool:
        return all(lane.finished for lane in self._lanes)

    @property
    def share(self) -> float:
        return 1 if self.finished else min(self._ticks / _EPOCH, 1)

    def save(self) -> Cursor:
        late = [[n, *lane.place] for n, lane in enumerate(self._lanes) if lane.place != self._expected(lane)]
        return {"ticks": self._ticks, "pace": self._pace, "late": late}

    def next_window(self, threads: int) -> Block:
        """The next documents of all lanes. The window after it overwrites its data."""
        blocks: list[Block] = []
        data: NDArray[Any] = self._buffer[:0]
        start, weight, wanted = self._ticks, 0, self._window_bytes
        while 8 * weight < 7 * wanted and not self.finished:
            for block in self._advance(self._pace * (wanted - weight) // wanted + 1, threads):
                # Copying each block while it is in cache, into pages that are mapped already, is what
                # makes this faster than joining them at the end, and takes half the memory.
                data = self._appended(data, block.data) if len(block) else data
                weight += block.weight
                blocks.append(replace(block, data=np.empty(0, block.data.dtype)))
            measured = (self._ticks - start) * wanted // weight if weight else self._fastest
            self._pace = min(measured + 1, 8 * self._pace, self._fastest)
        return replace(Block.join(blocks or [Block.of([])]), data=data)

    def _appended(self, data: NDArray[Any], more: NDArray[Any]) -> NDArray[Any]:
        dtype = np.result_type(data, more)  # shards may differ in width
        size = (len(data) + len(more)) * dtype.itemsize
        moves = size > len(self._buffer) or (dtype != data.dtype and len(data))
        if moves:
            self._buffer = np.empty(max(size + size // 2, len(self._buffer)), np.uint8)
        longer = self._buffer[:size].view(dtype)
        if moves:
            longer[: len(data)] = data
        longer[len(data) :] = more
        return longer

    def _expected(self, lane: Lane) -> tuple[int, int]:
        return lane.place_after(lane.size * self._ticks // _EPOCH)

    def _advance(self, ticks: int, threads: int) -> Iterator[Block]:
        before, self._ticks = self._ticks, self._ticks + ticks
        budgets = [lane.size * self._ticks // _EPOCH - lane.size * before // _EPOCH for lane in self._lanes]
        if threads == 1 or len(budgets) == 1:
            yield from chain.from_iterable(map(Lane.advance, self._lanes, budgets))
            return
        with ThreadPoolExecutor(threads, "fastbpe-lane") as pool:
            yield from chain.from_iterable(pool.map(Lane.advance, self._lanes, budgets))

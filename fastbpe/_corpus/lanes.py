"""Reads a run of units a little at a time, so that many such lanes can cross a corpus side by side."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fastbpe._corpus.sharding import UnitTable
from fastbpe._documents.block import POSITION, Block, offsets_of
from fastbpe._documents.reader import Options, Reader

if TYPE_CHECKING:
    from numpy.typing import NDArray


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

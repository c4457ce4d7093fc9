"""One process's blocks, in order, shuffled or mixed, from any checkpoint.

A stream yields each block with its cursor: plain data from which the same stream starts again at that
very block. A cursor is never modified after it is yielded.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from fastbpe._corpus.sharding import UnitTable, WorkerInfo, permutation
from fastbpe._documents.block import BLOCK_BYTES, Block, runs
from fastbpe._documents.reader import Options

Cursor = dict[str, Any]
BlockStream = Iterator[tuple[Cursor, Block]]

# A shuffle reads round-robin from this many open units (lanes), until it has a window to permute.
SHUFFLE_LANES = 8
SHUFFLE_BYTES = 16 << 20


@dataclass
class _Lane:
    """An open part of a file."""

    part: int
    taken: int  # the blocks read so far
    blocks: Iterator[Block]


@dataclass(frozen=True)
class ShareReader:
    """The files under one weight, as one process reads them."""

    units: UnitTable
    options: Options
    worker: WorkerInfo
    seed: tuple[int, ...] | None  # None keeps the order
    window_bytes: int | None = None  # of the shuffle, if not SHUFFLE_BYTES

    def read(self, epoch: int, cursor: Cursor | None) -> BlockStream:
        """One epoch."""
        share, size = self.worker.share(epoch), len(self.units)
        order = np.arange(size) if self.seed is None else permutation(size, *self.seed, epoch)
        parts = self.units.deal(order, share, self.worker.total)

        def open_lane(part: int, taken: int = 0) -> _Lane:
            file, start, stop = parts[part]
            blocks = self.units.readers[file].blocks(start, stop, replace(self.options, epoch=epoch))
            return _Lane(part, taken, islice(blocks, taken, None))

        cursor = cursor or {"opened": 0, "lanes": [], "window": 0, "block": 0}
        opened, number, first_block = cursor["opened"], cursor["window"], cursor["block"]
        lanes = deque(open_lane(*lane) for lane in cursor["lanes"])
        width, wanted = SHUFFLE_LANES, self.window_bytes or SHUFFLE_BYTES
        if self.seed is None:
            width, wanted = 1, BLOCK_BYTES // 4
        while True:
            start = {"opened": opened, "lanes": [[lane.part, lane.taken] for lane in lanes], "window": number}
            blocks, weight = [], 0
            while weight < wanted and (lanes or opened < len(parts)):
                if len(lanes) < width and opened < len(parts):
                    lanes.appendleft(open_lane(opened))
                    opened += 1
                lane = lanes.popleft()
                if (block := next(lane.blocks, None)) is not None:
                    lane.taken += 1
                    lanes.append(lane)
                    blocks.append(block)
                    weight += block.weight
            if not blocks:
                return
            window = Block.join(blocks)
            del blocks
            if self.seed is None:
                yield {**start, "block": 0}, window
            else:
                order = permutation(len(window), *self.seed, epoch, share, number)
                cuts = runs(np.diff(window.offsets)[order] * window.data.itemsize)
                for index, (low, high) in islice(enumerate(cuts), first_block, None):
                    counts = (0, 0) if low else (window.skipped, window.filtered)
                    yield {**start, "block": index}, window.take(order[low:high], *counts)
            del window
            number, first_block = number + 1, 0


def epochs(
    read: Callable[[int, Cursor | None], Iterator[tuple[Cursor, Any]]],
    worker: WorkerInfo,
    epoch: int,
    cursor: Cursor | None,
    endless: bool,
) -> Iterator[tuple[Cursor, Any]]:
    """One epoch of `read`; if `endless`, all later ones too, until too many in a row are empty."""
    start, empty_epochs = None, 0
    if cursor:
        epoch, start = cursor["epoch"], cursor["place"]
    while empty_epochs <= worker.max_empty_epochs:
        empty_epochs += 1
        for inner, block in read(epoch, start):
            empty_epochs = 0 if len(block) else empty_epochs
            yield {"epoch": epoch, "place": inner}, block
        if not endless:
            return
        epoch, start = epoch + 1, None


def epoch_of(cursor: Cursor) -> int:
    """The epoch that a cursor lies in; in a mix, that of the source furthest behind."""
    if "sources" not in cursor:
        return int(cursor["epoch"])
    return min(epoch_of(source["at"]) if source["at"] else 0 for source in cursor["sources"])


class _MixedSource:
    """A source within a mix. Its document number n is due at the time (n + 0.5) / weight."""

    def __init__(
        self, start: Callable[[Cursor | None], BlockStream], weight: float, saved: Cursor | None
    ) -> None:
        self.weight = weight
        self.cursor: Cursor | None = saved["at"] if saved else None
        self.used: int = saved["used"] if saved else 0  # documents of the block at the cursor
        self.count: int = saved["count"] if saved else 0  # documents in all
        self.stream = start(self.cursor)
        self.block = next(self.stream)[1] if self.cursor else Block.of([])

    def save(self) -> Cursor:
        return {"at": self.cursor, "used": self.used, "count": self.count}

    def refill(self) -> tuple[bool, int]:
        """Whether it has a document ready, and how many bad records it passed to find one."""
        skipped = 0
        while self.used == len(self.block):
            if (item := next(self.stream, None)) is None:
                return False, skipped
            (self.cursor, self.block), self.used = item, 0
            skipped += self.block.skipped
        return True, skipped

    def times(self) -> Any:
        return (np.arange(self.count, self.count + len(self.block) - self.used) + 0.5) / self.weight

    def take(self, count: int) -> Block:
        self.used += count
        self.count += count
        return self.block.slice(self.used - count, self.used)


def mix(
    starts: Sequence[Callable[[Cursor | None], BlockStream]], weights: Sequence[float], cursor: Cursor | None
) -> BlockStream:
    """Interleaves the streams' documents in proportion to the weights, until one of them runs out."""
    saved = cursor["sources"] if cursor else [None] * len(starts)
    sources = [_MixedSource(*arguments) for arguments in zip(starts, weights, saved, strict=True)]
    ready: Sequence[bool] = [True]
    while all(ready):
        start = {"sources": [source.save() for source in sources]}
        ready, skipped = zip(*(source.refill() for source in sources), strict=True)
        times = [source.times() for source in sources]
        # The order is known as far as the first source that needs another block, or that has none left.
        horizon = min(
            due[-1] if len(due) else (source.count + 0.5) / source.weight
            for source, due in zip(sources, times, strict=True)
        )
        times = [due[due <= horizon] for due in times]
        joined = Block.join([source.take(len(due)) for source, due in zip(sources, times, strict=True)])
        yield start, joined.take(np.argsort(np.concatenate(times), kind="stable"), sum(skipped))

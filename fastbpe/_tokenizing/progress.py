"""Reads a job's units as blocks, each with the position from which the job can resume after it."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import IO, NamedTuple

from fastbpe._documents.block import BLOCK_BYTES, Block
from fastbpe._documents.files import File
from fastbpe._documents.reader import Unit
from fastbpe._tokenizing.small_files import are_small, fetched, in_turns, unit_on


class JobProgress(NamedTuple):
    """The position in the input just after a block."""

    unit: int = 0
    blocks: int = 0  # of that unit
    bytes: int = 0  # about how much of the input, as it is stored


Source = Iterator[tuple[JobProgress, Block]]  # one thread at a time may read it

SMALL_BYTES = BLOCK_BYTES // 4
_NOTHING = Block.of([])


@dataclass(frozen=True)
class _Watched(File):
    """Shows how much of a compressed file has been read."""

    streams: list[IO[bytes]] = field(default_factory=list, compare=False)

    @contextmanager
    def open(self, until: int | None = None) -> Iterator[IO[bytes]]:
        with super().open(until) as stream:
            self.streams[:] = [stream]
            yield stream

    def position(self) -> int:
        return self.streams[0].tell() if self.streams and not self.streams[0].closed else 0


def sources(parts: Iterable[list[Unit]], start: JobProgress) -> Iterator[Source]:
    """The blocks from `start` on. A source is a unit, or a run of small ones within a part."""
    number = before = 0
    turn = threading.Lock()
    for units in parts:
        run: list[Unit] = []
        starts: list[JobProgress] = []
        size = 0
        for index, unit in enumerate(units, 1):
            if number >= start.unit:
                run.append(unit)
                starts.append(JobProgress(number, start.blocks if number == start.unit else 0, before))
            number, before, size = number + 1, before + unit.size, size + unit.size
            if size >= SMALL_BYTES or index == len(units):
                if run:
                    yield _read_run(run, starts, turn)
                run, starts, size = [], [], 0


def _read_run(units: list[Unit], starts: list[JobProgress], turn: threading.Lock) -> Source:
    small = are_small(units)
    blocks = _joined(chain.from_iterable(map(_read, fetched(units) if small else units, starts)))
    yield from in_turns(blocks, turn) if small else blocks


def _read(unit: Unit, start: JobProgress) -> Source:
    """A unit's blocks from `start` on, then an empty one. `start.bytes` is the input before the unit."""
    watched, done = None, 0
    if SMALL_BYTES < unit.size == unit.reader.file.size:
        file = unit.reader.file
        unit = unit_on(unit, watched := _Watched(file.path, file.size, file.version, file.storage))
    for count, block in enumerate(islice(unit.blocks(), start.blocks, None), start.blocks + 1):
        done = min((watched.position() if watched else 0) or done + block.data.nbytes, unit.size)
        yield JobProgress(start.unit, count, start.bytes + done), block
    yield JobProgress(start.unit + 1, 0, start.bytes + unit.size), _NOTHING


def _joined(source: Source) -> Source:
    """Joins small blocks, since each costs a hand-over between threads, a call of the encoder and a write."""
    held: list[Block] = []
    weight = 0
    for progress, block in source:
        held.append(block)
        if (weight := weight + block.weight + 64) >= SMALL_BYTES:
            joined, held, weight = Block.join(held), [], 0
            yield progress, joined
    if held:
        yield progress, Block.join(held)

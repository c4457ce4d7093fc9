"""Reads and encodes units on threads, and yields their blocks in input order, in bounded memory.

A unit is read by one thread at a time, but any thread may encode its blocks, so one compressed file still
keeps several cores busy. A free thread takes the next block of the earliest unit that nobody is reading.
When decompression is the bottleneck, threads therefore run ahead in later files, and their results beyond
the memory budget spill to temporary files.

A plain executor, fed by one reading thread, cannot decompress files in parallel. Whole jobs on two cores,
in seconds, as medians of three:

                               this pool   executor
    116 MB of JSON Lines         0.67        0.79
    the same in 1 gzip file      1.61        1.57
    the same in 8 gzip files     1.28        1.67
    English text in 2 xz files   1.15        1.91
"""

from __future__ import annotations

import copy
import os
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import IO, Any, NamedTuple

import numpy as np

from fastbpe._documents.block import Block
from fastbpe._documents.files import File
from fastbpe._documents.reader import Unit
from fastbpe._shards.writer import naming

BUDGET_PER_THREAD = 16 << 20


class JobProgress(NamedTuple):
    """The position in the input just after a block, from which a job can resume."""

    unit: int = 0
    blocks: int = 0  # of that unit
    bytes: int = 0  # about how much of the input, as it is stored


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


def _read(unit: Unit, start: JobProgress) -> Iterator[tuple[JobProgress, Block]]:
    """A unit's blocks from `start` on, then an empty one. `start.bytes` is the input before the unit."""
    reader, done = copy.copy(unit.reader), 0
    reader.file = file = _Watched(reader.file.path, reader.file.size)
    blocks = islice(unit._replace(reader=reader).blocks(), start.blocks, None)
    for count, block in enumerate(blocks, start.blocks + 1):
        done = min((file.position() if unit.size == file.size else 0) or done + block.data.nbytes, unit.size)
        yield JobProgress(start.unit, count, start.bytes + done), block
    yield JobProgress(start.unit + 1, 0, start.bytes + unit.size), Block.of([])


def _sources(units: Iterable[Unit], start: JobProgress) -> Iterator[Iterator[tuple[JobProgress, Block]]]:
    before = 0
    for number, unit in enumerate(units):
        if number >= start.unit:
            yield _read(unit, JobProgress(number, start.blocks if number == start.unit else 0, before))
        before += unit.size


class _Spilled(NamedTuple):
    position: int
    dtype: Any
    tokens: int
    documents: int
    skipped: int


class _OpenUnit:
    """A unit that is being read, and its results that the consumer has not taken yet."""

    def __init__(self, source: Iterator[tuple[JobProgress, Block]]) -> None:
        self.source = source
        self.busy = self.ended = False
        self.taken = self.given = 0  # blocks taken by the threads, and given to the consumer
        self.results: dict[int, tuple[JobProgress, Block | _Spilled] | BaseException] = {}
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def spill(self, block: Block, folder: str) -> _Spilled:
        with self._lock, naming(folder):
            self._file = self._file or tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
            position = self._file.seek(0, os.SEEK_END)
            self._file.writelines([block.data.data, block.offsets.data])
            self._file.flush()
        return _Spilled(position, block.data.dtype, len(block.data), len(block), block.skipped)

    def fetch(self, spilled: _Spilled) -> Block:
        with self._lock:
            assert self._file is not None
            self._file.seek(spilled.position)
            ids = np.frombuffer(self._file.read(spilled.tokens * spilled.dtype.itemsize), spilled.dtype)
            offsets = np.frombuffer(self._file.read(8 * spilled.documents + 8), np.int64)
        return Block(ids, offsets, spilled.skipped)

    def close(self) -> None:
        with self._lock:
            if self._file is not None:
                self._file.raw.close()  # type: ignore[attr-defined]  # what is buffered may not fit the disk


class _Pool:
    def __init__(
        self,
        sources: Iterator[Iterator[tuple[JobProgress, Block]]],
        encode: Callable[[Block, int], Block],
        threads: int,
        folder: str,
    ) -> None:
        self._sources, self._encode, self._threads, self._folder = sources, encode, threads, folder
        self._budget = BUDGET_PER_THREAD * threads
        self._changed = threading.Condition()  # guards what follows, and the units' public fields
        self._units: deque[_OpenUnit] = deque()
        self._held = 0  # bytes of results in memory
        self._exhausted = self._stopped = False

    def _ready(self) -> bool:
        """Whether the consumer has something to do."""
        if not self._units:
            return self._exhausted
        head = self._units[0]
        return head.given in head.results or (head.ended and head.given == head.taken)

    def _choose(self) -> _OpenUnit | None:
        if self._held > self._budget and self._ready():  # the consumer is the bottleneck
            return None
        for unit in self._units:
            if not (unit.busy or unit.ended):
                return unit
        if self._exhausted or len(self._units) >= 4 * self._threads:
            return None
        unit = _OpenUnit(iter(()))
        try:
            unit.source = next(self._sources)
        except StopIteration:
            self._exhausted = True
        except Exception as error:
            self._exhausted, unit.results[0], unit.taken = True, error, 1
        self._units.append(unit)
        return unit

    def work(self) -> None:
        while True:
            with self._changed:
                while not self._stopped and (unit := self._choose()) is None:
                    self._changed.wait()
                if self._stopped or unit is None:
                    return
                unit.busy, number = True, unit.taken
            try:
                self._step(unit, number)
            except BaseException as error:
                # The consumer raises it in input order, so the first bad record is the one reported.
                with self._changed:
                    unit.results[number], unit.taken = error, max(unit.taken, number + 1)
                    unit.ended = self._exhausted = True
                    self._changed.notify_all()

    def _step(self, unit: _OpenUnit, number: int) -> None:
        item = next(unit.source, None)
        with self._changed:
            unit.busy = False
            unit.ended |= item is None
            unit.taken += item is not None
            self._changed.notify_all()
        if item is None:
            return
        progress, block = item[0], self._encode(item[1], self._threads)
        del item
        with self._changed:
            far_ahead = self._held > self._budget and not (unit is self._units[0] and number == unit.given)
        result = unit.spill(block, self._folder) if far_ahead and len(block) else block
        with self._changed:
            unit.results[number] = progress, result
            self._held += block.weight if result is block else 0
            self._changed.notify_all()

    def results(self) -> Iterator[tuple[JobProgress, Block]]:
        while True:
            with self._changed:
                self._changed.wait_for(self._ready)
                if not self._units:
                    return
                unit = self._units[0]
                self._changed.notify_all()
                if (result := unit.results.pop(unit.given, None)) is None:
                    self._units.popleft().close()
                    continue
                if isinstance(result, BaseException):
                    raise result
                progress, block = result
                unit.given += 1
                self._held -= block.weight if isinstance(block, Block) else 0
            yield progress, block if isinstance(block, Block) else unit.fetch(block)

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
            for unit in self._units:
                unit.close()


@contextmanager
def encoded(
    units: Iterable[Unit],
    start: JobProgress,
    encode: Callable[[Block, int], Block],
    threads: int,
    folder: str,
) -> Iterator[Iterator[tuple[JobProgress, Block]]]:
    """The encoded blocks of the units, from `start` on. Temporary files go to `folder`."""
    # Freeing one large buffer raises glibc's mmap threshold, so that blocks reuse memory without page faults.
    np.empty(16 << 20, np.uint8)
    pool = _Pool(_sources(units, start), encode, threads, folder)
    workers = []
    try:
        for _ in range(threads):
            worker = threading.Thread(target=pool.work, name="fastbpe-tokenize", daemon=True)
            worker.start()
            workers.append(worker)
        yield pool.results()
    finally:
        pool.stop()
        for worker in workers:  # with a timeout, so that a huge document does not delay Ctrl-C
            worker.join(0.5 / len(workers))

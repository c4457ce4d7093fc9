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

import os
import pickle
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from itertools import chain
from typing import IO

import numpy as np

from fastbpe._documents.block import Block
from fastbpe._documents.reader import Unit
from fastbpe._shards.store import naming
from fastbpe._tokenizing.block_encoder import TokenBlock
from fastbpe._tokenizing.progress import JobProgress, Source, sources
from fastbpe._util.parallel import map_on_threads

BUDGET_PER_THREAD = 16 << 20

Encoder = Callable[[Block, int], TokenBlock]  # also takes the number of threads that it may use
Results = Iterator[tuple[JobProgress, TokenBlock]]


class _OpenUnit:
    """A source that is being read, and its results that the consumer has not taken yet."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.busy = self.ended = False
        self.taken = self.given = 0  # blocks taken by the threads, and given to the consumer
        # An int stands for a block that was spilled at that offset.
        self.results: dict[int, tuple[JobProgress, TokenBlock | int] | BaseException] = {}
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def spill(self, block: TokenBlock, folder: str) -> int:
        with self._lock, naming(folder):
            self._file = self._file or tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
            position = self._file.seek(0, os.SEEK_END)
            pickle.dump(block, self._file, pickle.HIGHEST_PROTOCOL)  # the file has no name for others to open
            self._file.flush()
        return position

    def fetch(self, position: int) -> TokenBlock:
        with self._lock:
            assert self._file is not None
            self._file.seek(position)
            block: TokenBlock = pickle.load(self._file)
        return block

    def close(self) -> None:
        with self._lock:
            if self._file is not None:
                self._file.raw.close()  # type: ignore[attr-defined]  # what is buffered may not fit the disk


class _Pool:
    def __init__(self, sources: Iterator[Source], encode: Encoder, threads: int, folder: str) -> None:
        self._sources, self._encode, self._threads, self._folder = sources, encode, threads, folder
        self._budget = BUDGET_PER_THREAD * threads
        self._lock = threading.Lock()  # guards what follows, and the units' public fields
        # A change wakes one worker, which wakes the next if it finds work. All would queue for the GIL.
        self._for_workers = threading.Condition(self._lock)
        self._for_consumer = threading.Condition(self._lock)
        self._units: deque[_OpenUnit] = deque()
        self._held = 0  # bytes of results in memory
        self._exhausted = self._stopped = False

    def _ready(self) -> bool:
        """Whether the consumer has something to do."""
        if not self._units:
            return self._exhausted
        head = self._units[0]
        return head.given in head.results or (head.ended and head.given == head.taken)

    def _notify(self) -> None:
        self._for_workers.notify()
        if self._ready():
            self._for_consumer.notify()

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
            with self._lock:
                while not self._stopped and (unit := self._choose()) is None:
                    self._for_workers.wait()
                if self._stopped or unit is None:
                    return
                unit.busy, number = True, unit.taken
                self._for_workers.notify()
            try:
                self._step(unit, number)
            except BaseException as error:
                # The consumer raises it in input order, so the first bad record is the one reported.
                with self._lock:
                    unit.results[number], unit.taken = error, max(unit.taken, number + 1)
                    unit.ended = self._exhausted = True
                    self._notify()

    def _step(self, unit: _OpenUnit, number: int) -> None:
        item = next(unit.source, None)
        with self._lock:
            unit.busy = False
            unit.ended |= item is None
            unit.taken += item is not None
            self._notify()
        if item is None:
            return
        progress, block = item[0], self._encode(item[1], self._threads)
        del item
        with self._lock:
            far_ahead = self._held > self._budget and not (unit is self._units[0] and number == unit.given)
        result = unit.spill(block, self._folder) if far_ahead and len(block) else block
        with self._lock:
            unit.results[number] = progress, result
            self._held += block.weight if result is block else 0
            self._notify()

    def results(self) -> Results:
        while True:
            with self._lock:
                self._for_consumer.wait_for(self._ready)
                if not self._units:
                    return
                unit = self._units[0]
                self._for_workers.notify()
                if (result := unit.results.pop(unit.given, None)) is None:
                    self._units.popleft().close()
                    continue
                if isinstance(result, BaseException):
                    raise result
                progress, block = result
                unit.given += 1
                self._held -= block.weight if isinstance(block, TokenBlock) else 0
            yield progress, block if isinstance(block, TokenBlock) else unit.fetch(block)

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            self._for_workers.notify_all()
            for unit in self._units:
                unit.close()


@contextmanager
def encoded(
    encode: Encoder, threads: int, folder: str | None, parts: Iterable[list[Unit]], start: JobProgress
) -> Iterator[Results]:
    """The encoded blocks of the parts, from `start` on. Temporary files go to `folder`, or the system's."""
    # Freeing one large buffer raises glibc's mmap threshold, so that blocks reuse memory without page faults.
    np.empty(16 << 20, np.uint8)
    pool = _Pool(sources(parts, start), encode, threads, folder or tempfile.gettempdir())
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


def encoded_from_this_thread(
    encode: Encoder, threads: int, parts: Iterable[list[Unit]], start: JobProgress
) -> AbstractContextManager[Results]:
    """As `encoded`, but only the caller reads. An iterable such as a database cursor may need that."""
    blocks = chain.from_iterable(sources(parts, start))
    return closing(map_on_threads(lambda item: (item[0], encode(item[1], threads)), blocks, threads))

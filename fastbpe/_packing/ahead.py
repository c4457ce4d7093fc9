"""Runs a generator on a background thread, a bounded way ahead of its consumer."""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")

# How long exit waits for a thread. Native code aborts the process if the interpreter ends under it, but
# a user's iterable may block for ever.
_EXIT_SECONDS, _EXIT_SECONDS_IN_ITERABLE = 60, 5


class _Stopped(BaseException):
    """Unwinds a thread whose consumer has gone."""


class _Prefetcher(threading.Thread, Generic[Item]):
    def __init__(self, items: Iterator[Item], weigh: Callable[[Item], int], budget: int) -> None:
        super().__init__(name="fastbpe-packer", daemon=True)
        self.items, self.weigh, self.budget = items, weigh, budget
        self.process = os.getpid()
        self.ready: deque[Item] = deque()
        self.changed = threading.Condition()
        self.held = 0
        self.failure: BaseException | None = None
        self.ended = self.stopped = False
        self.iterables: dict[int, object] = {}  # those of the user's that it reads, by id
        self.in_iterable = False  # it is running the user's code
        self.superseded = False  # a later pass reads one of the iterables, so it reads only on demand
        self.demanded = False  # the consumer is waiting for an item
        self.idle = False  # it is waiting, between two documents

    def run(self) -> None:
        try:
            for item in self.items:
                with self.changed:
                    self.ready.append(item)
                    self.held += self.weigh(item)
                    self.demanded = False
                    self.idle_until(lambda: len(self.ready) < 2 or self.held < self.budget)
        except _Stopped:
            pass
        except BaseException as error:
            self.failure = error
        finally:
            del self.items  # closes the generators, and so the files, before anyone is told
            with self.changed:
                self.ended = True
                self.changed.notify_all()
            _running.discard(self)

    def idle_until(self, condition: Callable[[], bool]) -> None:
        with self.changed:
            self.idle = True
            self.changed.notify_all()
            self.changed.wait_for(lambda: self.stopped or condition())
            self.idle = False
        if self.stopped:
            raise _Stopped

    def wait_for_turn(self) -> None:
        self.idle_until(lambda: self.demanded or not self.superseded)

    def supersede(self) -> None:
        """Returns when the thread has left its iterable, and will not read on by itself."""
        with self.changed:
            self.superseded = True
            self.changed.wait_for(lambda: self.ended or (self.idle and not self.stopped))

    def stop(self) -> None:
        with self.changed:
            self.stopped = True
            self.changed.notify_all()

    def consume(self) -> Iterator[Item]:
        while True:
            if os.getpid() != self.process:
                raise RuntimeError(
                    "a Packer's iterator does not survive fork: call iter() in the new process"
                )
            with self.changed:
                if not self.ready:
                    self.demanded = True
                    self.changed.notify_all()
                    self.changed.wait_for(lambda: self.ready or self.ended)
                if not self.ready:
                    break
                item = self.ready.popleft()
                self.held -= self.weigh(item)
                self.changed.notify_all()
            yield item
        if self.failure is not None:
            raise self.failure
        if self.stopped:
            raise RuntimeError("a Packer's iterator was stopped because the interpreter is exiting")


_running: set[_Prefetcher[Any]] = set()


def _threads() -> list[_Prefetcher[Any]]:
    """Those of this process: a forked child inherits the set, but no thread."""
    return [thread for thread in _running.copy() if thread.process == os.getpid()]


def ahead(items: Iterator[Item], weigh: Callable[[Item], int], budget: int) -> Generator[Item, None, None]:
    """The same items, and then the same error if there is one. It stays two items and `budget` ahead."""
    thread = _Prefetcher(items, weigh, budget)
    del items
    _running.add(thread)
    try:
        thread.start()
        yield from thread.consume()
    finally:
        # If the exit hook has stopped the thread, this module's globals may be gone.
        if not thread.stopped and thread.process == os.getpid():
            thread.stop()
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join(1)


def read_alone(iterable: object, start: Callable[[], Iterable[Item]]) -> Iterator[Item]:
    """The items of `start()`, which reads a user's iterable, once no earlier pass is reading it.

    All passes over an iterable may share one file handle. So the threads of earlier passes halt after
    their current document, and go on only if their own consumer asks for more.
    """
    current = threading.current_thread()
    ours = current if isinstance(current, _Prefetcher) else None
    if ours:
        ours.wait_for_turn()
        with ours.changed:  # two threads must not wait for each other
            ours.iterables[id(iterable)], ours.idle = iterable, True
            ours.changed.notify_all()
    for thread in _threads():
        if thread is not ours and id(iterable) in thread.iterables:
            thread.supersede()
    return _interruptible(ours, start) if ours else iter(start())


def _interruptible(thread: _Prefetcher[Any], start: Callable[[], Iterable[Item]]) -> Iterator[Item]:
    thread.wait_for_turn()
    thread.in_iterable = True
    for item in start():
        thread.in_iterable = False
        yield item
        if thread.stopped or thread.superseded:
            thread.wait_for_turn()
        thread.in_iterable = True
    thread.in_iterable = False


@atexit.register
def _stop_all() -> None:
    threads, began = _threads(), time.monotonic()
    for thread in threads:
        thread.stop()
    for thread in threads:
        while thread.is_alive():
            if time.monotonic() - began > (
                _EXIT_SECONDS_IN_ITERABLE if thread.in_iterable else _EXIT_SECONDS
            ):
                break
            thread.join(0.1)

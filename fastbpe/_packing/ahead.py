"""Runs a generator on a background thread, a bounded way ahead of its consumer."""

from __future__ import annotations

import atexit
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def ahead(items: Iterator[Item], weigh: Callable[[Item], int], budget: int) -> Generator[Item, None, None]:
    """The same items, and then the same error if there is one. It stays two items and `budget` ahead."""
    ready: deque[Item] = deque()
    changed = threading.Condition()
    held = 0
    ended = stopped = False
    failure: BaseException | None = None
    process = os.getpid()

    def produce() -> None:
        nonlocal held, ended, failure
        try:
            for item in items:
                with changed:
                    ready.append(item)
                    held += weigh(item)
                    changed.notify()
                    while not stopped and len(ready) >= 2 and held >= budget:
                        changed.wait()
                    if stopped:
                        return
        except BaseException as error:
            failure = error
        finally:
            with changed:
                ended = True
                changed.notify()

    def stop() -> None:
        nonlocal stopped
        if os.getpid() == process and thread.is_alive() and thread is not threading.current_thread():
            with changed:
                stopped = True
                changed.notify()
            # The source must be at rest before it is read anew, and C++ code aborts if the interpreter
            # ends under it. But a source may block for ever.
            thread.join(1)
        stopped = True

    thread = threading.Thread(target=produce, name="fastbpe-packer", daemon=True)
    thread.start()
    atexit.register(stop)
    try:
        while True:
            if os.getpid() != process:
                raise RuntimeError(
                    "a Packer's iterator does not survive fork: call iter() in the new process"
                )
            with changed:
                while not ready and not ended:
                    changed.wait()
                if not ready:
                    break
                item = ready.popleft()
                held -= weigh(item)
                changed.notify()
            yield item
        if failure is not None:
            raise failure
    finally:
        atexit.unregister(stop)
        stop()

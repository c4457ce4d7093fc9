"""Progress bars on standard error."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

Advance = Callable[[int], object]

LOG_SECONDS = 30.0  # before the first update and between the others, where standard error is no terminal


class Bar(tqdm):  # type: ignore[type-arg]
    monitor_interval = 0  # start no thread: the program may fork later

    def reach(self, done: int) -> None:
        self.update(done - self.n)


# tqdm's own lock is a multiprocessing one, which would fix the program's start method.
Bar.set_lock(threading.RLock())


@contextmanager
def byte_bar(shown: bool, title: str, total: int, done: int = 0) -> Iterator[Bar]:
    """Shows bytes done, speed and time left. A log file gets a line every LOG_SECONDS."""
    delay = 0.0 if sys.stderr and sys.stderr.isatty() else LOG_SECONDS
    with _bar(shown, title, total, "B", initial=done, delay=delay, mininterval=delay or 0.1) as bar:
        yield bar
        bar.reach(total)


@contextmanager
def step_bar(shown: bool | None, title: str, total: int | None, unit: str) -> Iterator[Advance]:
    """Counts steps. With `shown` None, there is a bar if standard error is a terminal."""
    with _bar(shown, title, total, unit) as bar:
        yield bar.update


def _bar(shown: bool | None, title: str, total: int | None, unit: str, **options: Any) -> Bar:
    hidden = True if sys.stderr is None else None if shown is None else not shown
    style: dict[str, Any] = {"unit_scale": True, "dynamic_ncols": True, "smoothing": 0.05, "miniters": 1}
    return Bar(desc=title, total=total, unit=unit, disable=hidden, **style, **options)

"""Progress bars on standard error."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

Advance = Callable[[int], object]

LOG_SECONDS = 30.0  # before the first update and between the others, where standard error is no terminal


class Bar:
    """It appears after `pause` seconds, and is drawn no more often than that."""

    def __init__(self, shown: bool, title: str, total: int | None, unit: str, pause: float) -> None:
        self._options: dict[str, Any] = {
            "desc": title,
            "total": total,
            "unit": unit,
            "mininterval": pause or 0.1,
        }
        self._due = time.monotonic() + pause if shown else float("inf")
        self._meter: Any = None

    def reach(self, done: int) -> None:
        if self._meter is not None:
            self._meter.update(done - self._meter.n)
        elif time.monotonic() >= self._due:
            from tqdm import tqdm

            self._meter = tqdm(
                initial=done, unit_scale=True, dynamic_ncols=True, smoothing=0.05, miniters=1, **self._options
            )

    def advance(self, steps: int) -> None:
        if self._meter is not None:
            self._meter.update(steps)

    def close(self) -> None:
        if self._meter is not None:
            self._meter.close()


def _on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


@contextmanager
def byte_bar(shown: bool, title: str, total: int, done: int = 0) -> Iterator[Bar]:
    """Shows bytes done, speed and time left."""
    with closing(Bar(shown, title, total, "B", 0.0 if _on_terminal() else LOG_SECONDS)) as meter:
        meter.reach(done)
        yield meter
        meter.reach(total)


@contextmanager
def step_bar(shown: bool | None, title: str, total: int | None, unit: str) -> Iterator[Advance]:
    """Counts steps. With `shown` None, there is a bar if standard error is a terminal."""
    with closing(Bar(_on_terminal() if shown is None else shown, title, total, unit, 0.0)) as meter:
        meter.reach(0)
        yield meter.advance

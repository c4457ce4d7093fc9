"""The progress bar."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

LOG_SECONDS = 30.0  # before the first update and between the others, where standard error is no terminal


class Bar:
    def __init__(self, shown: bool, title: str, total: int) -> None:
        self._title, self._total = title, total
        self._pause = 0.0 if shown and sys.stderr.isatty() else LOG_SECONDS
        self._due = time.monotonic() + self._pause if shown else float("inf")
        self._meter: Any = None

    def reach(self, done: int) -> None:
        if self._meter is not None:
            self._meter.update(done - self._meter.n)
        elif time.monotonic() >= self._due:
            from tqdm import tqdm

            self._meter = tqdm(
                desc=self._title,
                total=self._total,
                initial=done,
                unit="B",
                unit_scale=True,
                dynamic_ncols=True,
                smoothing=0.05,
                miniters=1,
                mininterval=self._pause or 0.1,
            )

    def close(self) -> None:
        if self._meter is not None:
            self._meter.close()


@contextmanager
def bar(shown: bool, title: str, total: int, done: int = 0) -> Iterator[Bar]:
    """Shows bytes done, speed and time left on standard error."""
    meter = Bar(shown, title, total)
    try:
        meter.reach(done)
        yield meter
        meter.reach(total)
    finally:
        meter.close()

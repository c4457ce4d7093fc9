"""The progress bar."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_LOG_SECONDS = 30  # between two updates, where standard error is no terminal


class Bar:
    def __init__(self, meter: Any) -> None:
        self._meter = meter

    def reach(self, done: int) -> None:
        if self._meter is not None:
            self._meter.update(done - self._meter.n)


@contextmanager
def bar(shown: bool, title: str, total: int, done: int = 0) -> Iterator[Bar]:
    """Shows bytes done, speed and time left on standard error."""
    if not shown:
        yield Bar(None)
        return
    from tqdm import tqdm

    pace: dict[str, Any] = {} if sys.stderr.isatty() else {"delay": _LOG_SECONDS, "mininterval": _LOG_SECONDS}
    style: dict[str, Any] = {
        "unit": "B",
        "unit_scale": True,
        "dynamic_ncols": True,
        "smoothing": 0.05,
        "miniters": 1,
    }
    with tqdm(desc=title, total=total, initial=done, **style, **pace) as meter:
        shown_bar = Bar(meter)
        yield shown_bar
        shown_bar.reach(total)

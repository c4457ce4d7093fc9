"""Progress bars on standard error."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], object]


@contextmanager
def bar(shown: bool | None, title: str, total: int | None, unit: str) -> Iterator[Advance]:
    """With `shown` None, there is a bar if standard error is a terminal."""
    if not (sys.stderr is not None and sys.stderr.isatty() if shown is None else shown):
        yield lambda steps: None
        return
    from tqdm import tqdm

    with tqdm(desc=title, total=total, unit=unit, unit_scale=True, file=sys.stderr) as meter:
        yield meter.update

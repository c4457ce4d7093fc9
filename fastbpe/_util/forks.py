"""Makes a fork wait for the imports that fastbpe has started on other threads.

Modules, ours and our dependencies', are imported on first use. A child inherits the lock of a module that is
half imported, but not the thread that would release it, and so would hang at its own first use.
"""

from __future__ import annotations

import gc
import sys
import time
from _thread import get_ident
from types import FrameType

PATIENCE = 30  # seconds: the import may itself be waiting for the thread that forks


def wait_for_imports() -> None:
    deadline = time.monotonic() + PATIENCE
    while _other_threads() and time.monotonic() < deadline:
        # Sleeping first starts a fresh turn on the GIL, so that no thread runs between the look and the fork.
        time.sleep(0.001)
        if not any(map(_imports_for_us, _other_threads())):
            return


def _other_threads() -> list[FrameType]:
    """The innermost frame of each."""
    collecting = gc.isenabled()
    gc.disable()  # before Python 3.11.8, a collection inside this call can deadlock
    try:
        frames = sys._current_frames()
    finally:
        if collecting:
            gc.enable()
    frames.pop(get_ident(), None)
    return list(frames.values())


def _imports_for_us(frame: FrameType | None) -> bool:
    """Whether the thread runs a module of ours for the first time, or an import that our code began."""
    importing = False
    while frame is not None:
        importing = importing or frame.f_code.co_name in ("_find_and_load", "<module>")
        if importing and str(frame.f_globals.get("__name__")).partition(".")[0] == "fastbpe":
            return True
        frame = frame.f_back
    return False

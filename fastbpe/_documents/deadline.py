"""A time limit for a call that takes none."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_Inbox = SimpleQueue[tuple[Callable[[], Any], Future[Any]]]

# The threads never end. One that has used TLS takes OpenSSL's locks as it ends, after `join` has returned,
# and a data loader that forks just then leaves its worker to wait for them for ever.
_idle: dict[int, list[_Inbox]] = {}  # by process, since a fork has none of its parent's threads


def within(seconds: float, call: Callable[[], T]) -> T:
    """Makes the call on another thread. After so many seconds, raises TimeoutError and leaves it behind."""
    idle = _idle.setdefault(os.getpid(), [])
    try:
        inbox = idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox, idle), name="fastbpe-deadline", daemon=True).start()
    result: Future[T] = Future()
    inbox.put((call, result))
    if not wait([result], seconds).done:
        raise TimeoutError
    return result.result()


def _serve(inbox: _Inbox, idle: list[_Inbox]) -> None:
    while True:
        _run(*inbox.get(), lambda: idle.append(inbox))


def _run(call: Callable[[], Any], result: Future[Any], release: Callable[[], None]) -> None:
    """The thread is free before the caller wakes, so that the caller's next call finds it."""
    try:
        value = call()
    except BaseException as error:
        release()
        result.set_exception(error)
    else:
        release()
        result.set_result(value)

"""Keeps two processes from writing one folder's shards at once, where the file system has locks."""

from __future__ import annotations

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from fastbpe._shards.store import Store


@contextmanager
def lock(work: Store, exclusive: bool) -> Iterator[bool]:
    """Yields whether the lock was acquired. A shared lock blocks. The OS releases a dead process's.

    An object store has no locks. There, two runs of one job write the same bytes to the same names.
    """
    if work.remote:
        yield True
        return
    with _lock_file(work.root) as file:
        acquired = True
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusive else fcntl.LOCK_SH)
        except BlockingIOError:
            acquired = False
        except OSError as error:  # some cluster file systems are mounted without locks
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP):
                raise
        yield acquired


def _lock_file(work: str) -> IO[bytes]:
    os.makedirs(os.path.dirname(work), exist_ok=True)
    while True:
        with suppress(FileExistsError):
            os.mkdir(work)
        with suppress(FileNotFoundError):  # another rank has just cleared it away
            return open(os.path.join(work, "lock"), "a+b")

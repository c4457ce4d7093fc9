"""Writes that survive a crash: a reader finds the old file or the new one, never a part.

The data goes into a draft, which is renamed once it is on the disk.
"""

from __future__ import annotations

import errno
import fcntl
import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO


def write_atomically(path: str, data: bytes, *, overwrite: bool = True, drafts: str | None = None) -> bool:
    """Writes a whole file durably. A file that it replaces keeps its mode, and its owner if we may set it.

    Args:
        overwrite: If false, a file that exists is left alone, and the result is False.
        drafts: The folder for the draft, on the same file system. By default, that of `path`.
    """
    folder, name = os.path.split(os.path.abspath(path))
    draft = os.path.join(drafts or folder, f"{_draft_prefix(name)}{os.urandom(6).hex()}.tmp")
    try:
        with _drafted(draft, data, path):
            if overwrite:
                os.replace(draft, path)
            elif not move_if_absent(draft, path):
                return False
        sync(folder)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        with suppress(OSError):
            os.remove(draft)
    return True


def remove_dead_drafts(path: str) -> None:
    """Removes the drafts of `path` that killed writers left beside it."""
    folder, name = os.path.split(os.path.abspath(path))
    is_draft = re.compile(re.escape(_draft_prefix(name)) + r"[0-9a-f]{12}\.tmp").fullmatch
    with suppress(OSError):
        for draft in filter(is_draft, os.listdir(folder)):
            with suppress(OSError), open(os.path.join(folder, draft), "r+b") as file:
                # A live writer holds the lock from before its first byte until after the rename.
                if file.read(1):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    os.remove(file.name)


def move_if_absent(source: str, target: str) -> bool:
    """Moves a file unless the target exists, and tells whether it did."""
    try:
        os.link(source, target)  # unlike a rename, this cannot overwrite
    except FileExistsError:
        return False
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EACCES):
            raise
        if os.path.lexists(target):  # without hard links, another writer can slip in after this check
            return False
        os.rename(source, target)
    else:
        os.unlink(source)
    return True


def sync(path: str) -> None:
    """Waits until a file, or a folder's list of names, is on the disk."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if not os.path.isdir(path):  # some file systems cannot sync a folder
            raise OSError(error.errno, error.strerror, path) from None


def _draft_prefix(name: str) -> str:
    return f"{name[:56]}."  # leaves room for the rest within a file name's 255 bytes


@contextmanager
def _drafted(draft: str, data: bytes, original: str) -> Iterator[None]:
    """Writes the draft, and keeps it open and locked meanwhile."""
    with ExitStack() as files:
        try:
            # On Linux a file can get its name last, so that a kill during the write leaves nothing.
            unnamed = os.open(os.path.dirname(draft), os.O_WRONLY | getattr(os, "O_TMPFILE", 0), 0o666)
            _fill(files.enter_context(open(unnamed, "wb")), data, original)
            os.link(f"/proc/self/fd/{unnamed}", draft, src_dir_fd=unnamed)  # a dir_fd selects linkat()
        except OSError:  # macOS, NFS and others cannot
            files.close()
            _fill(files.enter_context(open(draft, "xb")), data, original)
        yield


def _fill(file: IO[bytes], data: bytes, original: str) -> None:
    with suppress(OSError):  # some cluster file systems are mounted without locks
        fcntl.flock(file, fcntl.LOCK_EX)
    with suppress(OSError):  # there is no original, or the file system has no modes
        status = os.stat(original)
        os.fchmod(file.fileno(), stat.S_IMODE(status.st_mode))
        os.fchown(file.fileno(), -1, status.st_gid)
        os.fchown(file.fileno(), status.st_uid, -1)
    file.write(data)
    file.flush()
    os.fsync(file.fileno())

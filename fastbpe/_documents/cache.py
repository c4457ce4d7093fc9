"""A bounded copy of remote files on local disk, which the processes of one machine share.

fsspec's caches have no bound, and either copy whole files or keep an index that processes overwrite.

Each block of a remote file is a file here, named after the URL, size and version, so it is never stale:

    <digest>.<block number>:   the block's bytes, then a CRC-32 for each page of them

A block that fails its checksums is fetched again, which covers a writer that was killed or a power cut.
Since all writers of a block write the same bytes, its lock only saves them from fetching it twice.
"""

from __future__ import annotations

import errno
import fcntl
import hashlib
import os
import re
import shutil
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import groupby

from fastbpe._documents.retries import setting, timeout

BLOCK = 1 << 20
_PAGE = 1 << 14  # a small read checks only the pages that it touches
_BLOCKS_PER_REQUEST = 16
_FOLDER = "fastbpe-blocks-1"  # the number is the version of the layout
_BLOCK_NAME = re.compile(r"[0-9a-f]{32}\.\d+")


class CachedFile:
    """One version of a remote file, read through the cache.

    Args:
        identity: What tells this content from any other.
        fetch: Gives the bytes from a start to a stop, from the remote store.
    """

    def __init__(self, cache_dir: str, identity: str, size: int, fetch: Callable[[int, int], bytes]) -> None:
        self._folder = os.path.join(cache_dir, _FOLDER)
        digest = hashlib.sha256(identity.encode("utf-8", "surrogatepass")).hexdigest()
        self._prefix = os.path.join(self._folder, digest[:32])
        self._size, self._fetch = size, fetch

    def read(self, start: int, stop: int) -> bytes:
        numbers = range(start // BLOCK, -(-stop // BLOCK))
        parts = {number: self._load(number, start, stop) for number in numbers}
        missing = [number for number in numbers if parts[number] is None]
        for first in range(0, len(missing), _BLOCKS_PER_REQUEST):
            parts.update(self._fill(missing[first : first + _BLOCKS_PER_REQUEST], start, stop))
        return b"".join(part or b"" for part in parts.values())

    def _load(self, number: int, start: int, stop: int) -> bytes | None:
        """What a block holds of the range, or None if there is no sound copy."""
        base = number * BLOCK
        length = min(BLOCK, self._size - base)
        low, high = max(start - base, 0), min(stop - base, length)
        first, last = low // _PAGE, -(-high // _PAGE)
        try:
            with open(f"{self._prefix}.{number}", "rb", buffering=0) as block:
                pages = os.pread(block.fileno(), min(last * _PAGE, length) - first * _PAGE, first * _PAGE)
                sums = os.pread(block.fileno(), 4 * (last - first), length + 4 * first)
                with suppress(OSError):  # it may be another user's
                    os.utime(block.fileno())  # eviction takes the least recently used
        except FileNotFoundError:
            return None
        sound = len(sums) == 4 * (last - first) and sums == _checksums(pages)
        return pages[low - first * _PAGE : high - first * _PAGE] if sound else None

    def _fill(self, numbers: list[int], start: int, stop: int) -> dict[int, bytes | None]:
        """Fetches and stores blocks, unless another process does so first."""
        os.makedirs(self._folder, exist_ok=True)
        with ExitStack() as stack:
            # All processes lock in rising order, so none can deadlock.
            blocks = {number: stack.enter_context(_locked(f"{self._prefix}.{number}")) for number in numbers}
            parts = {number: self._load(number, start, stop) for number in numbers}
            missing = [number for number in numbers if parts[number] is None]
            for _, pairs in groupby(enumerate(missing), lambda pair: pair[1] - pair[0]):
                run = [number for _, number in pairs]
                data = self._fetch(run[0] * BLOCK, min((run[-1] + 1) * BLOCK, self._size))
                for index, number in enumerate(run):
                    content = data[index * BLOCK : (index + 1) * BLOCK]
                    self._store(blocks[number], content + _checksums(content))
                    parts[number] = content[max(start - number * BLOCK, 0) : stop - number * BLOCK]
        return parts

    def _store(self, block: int, content: bytes) -> None:
        try:
            if _reserve(self._folder, block, len(content)):
                os.pwrite(block, content, 0)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):  # reading goes on without a copy
                raise


def _checksums(content: bytes) -> bytes:
    view = memoryview(content)
    pages = (view[start : start + _PAGE] for start in range(0, len(view), _PAGE))
    return b"".join(zlib.crc32(page).to_bytes(4, "little") for page in pages)


@contextmanager
def _locked(path: str) -> Iterator[int]:
    """Opens or creates a file, and locks it. The OS releases the lock of a process that dies.

    A process that is only stopped keeps its lock, so the wait is limited.
    """
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        deadline, pause = time.monotonic() + 6 * timeout(), 0.001
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(pause := min(1.5 * pause, 0.05))
        yield descriptor
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough if a fork has copied the descriptor
        os.close(descriptor)


def _reserve(folder: str, block: int, size: int) -> bool:
    """Grows a block's file to its size, if the bound allows, evicting others as needed.

    The file `used` holds the total. It is raised first, so a kill can only leave it too high, and each
    eviction counts afresh.
    """
    with _locked(os.path.join(folder, "used")) as ledger:
        total = os.pread(ledger, 20, 0)
        used = int(total) if total.isdigit() else _evict(folder, float("inf"))
        limit = setting("FASTBPE_CACHE_DIR_BYTES", (shutil.disk_usage(folder).free + used) // 2)
        if used + size > limit:
            used = _evict(folder, 0.9 * limit - size)  # leaves room, so that the folder is seldom scanned
        fits = used + size <= limit
        os.pwrite(ledger, b"%020d" % (used + size * fits), 0)
        if fits:
            os.ftruncate(block, size)
        return fits


def _evict(folder: str, target: float) -> int:
    """Deletes the least recently used blocks until at most `target` bytes are left, and returns how many."""
    blocks = []
    for name in filter(_BLOCK_NAME.fullmatch, os.listdir(folder)):
        with suppress(FileNotFoundError):
            status = os.stat(os.path.join(folder, name))
            blocks.append((status.st_mtime_ns, status.st_size, name))
    used = sum(size for _, size, _ in blocks)
    for _, size, name in sorted(blocks):
        if used <= target:
            break
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(folder, name))
        used -= size
    return used

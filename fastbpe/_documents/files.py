"""A file as it was when it was listed, local or remote. Reading gives the bytes of that version, or fails."""

from __future__ import annotations

import io
import os
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from stat import S_ISDIR, S_ISREG
from typing import IO, Any

from fastbpe._documents.backends import Backend, Entry
from fastbpe._documents.cache import CachedFile
from fastbpe._documents.read_ahead import open_ranges
from fastbpe._documents.retries import retried
from fastbpe._documents.storage import DEFAULT_STORAGE, Storage, load_clients
from fastbpe._documents.urls import folder_of, is_remote, join, name_of, shown

COMPRESSED_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")


@dataclass(frozen=True)
class File:
    path: str  # absolute, or a URL, which may hold a signature: messages use str(file)
    size: int
    version: str | None = field(default=None, compare=False)  # the time of its last change, or its ETag
    storage: Storage = field(default=DEFAULT_STORAGE, compare=False)
    reopens: bool = field(default=False, compare=False)  # its stream holds no descriptor between reads

    def __str__(self) -> str:
        return shown(self.path)

    def __repr__(self) -> str:
        return f"<File {self}, {self.size:,} bytes>"

    def record(self) -> tuple[str, int, str | None]:
        """What a pickle stores. A local version is left out, since each machine's copy has its own."""
        return self.path, self.size, self.version if self.remote else None

    @staticmethod
    def restored(record: tuple[Any, ...], storage: Storage) -> File:
        """The file of a `record`, or of a bare path and size."""
        file = replace(File(*record), storage=storage)
        if file.remote:
            load_clients(file.path)
            return file
        with suppress(OSError):  # opening it will tell
            return replace(file, version=str(os.stat(file.path).st_mtime_ns))
        return file

    @property
    def remote(self) -> bool:
        return is_remote(self.path)

    @property
    def name(self) -> str:
        return name_of(self.path)

    @property
    def folder(self) -> str:
        return folder_of(self.path)

    @property
    def compressed(self) -> bool:
        """Whether its name says so."""
        return self.name.lower().endswith(COMPRESSED_SUFFIXES)

    @property
    def suffix(self) -> str:
        return suffix_of(self.name)

    def sibling(self, name: str) -> File | None:
        """The file of this name in the same folder, if there is one."""
        return stat(join(self.folder, name), self.storage)

    @contextmanager
    def open(self, until: int | None = None) -> Iterator[IO[bytes]]:
        """The bytes as they are stored, as a buffered stream.

        Args:
            until: Where a remote file stops reading ahead. 0 suits random access.
        """
        if self.remote:
            with self.ranges() as ranges, open_ranges(ranges.read, self.size, until) as stream:
                yield stream
            return
        if self.reopens:
            with open_ranges(self.read, self.size, 0) as stream:
                yield stream
            return
        with _LocalFile(self) as raw:
            # pyarrow opens the path by itself, and its errors may only be the effect of a change.
            try:
                yield io.BufferedReader(raw, 1 << 16)
            except Exception:
                self.check()
                raise
            self.check()

    def ranges(self) -> Ranges:
        """Opens the file for many reads at random."""
        return _RemoteRanges(self) if self.remote else _LocalRanges(self)

    def read(self, start: int, stop: int) -> bytes:
        """All the bytes from start to stop that lie within the file."""
        if 0 <= start <= stop <= self.size and not self.remote:
            # A corpus may be a million small files, for which a file object costs more than the read.
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                data = _read_at(self, descriptor, start, stop)
            finally:
                os.close(descriptor)
            if len(data) == stop - start:
                return data
        with self.ranges() as ranges:
            return ranges.read(start, stop)

    def check(self) -> None:
        """Raises if the file has changed."""
        entry = entry_at(self.path, self.storage)
        self.expect(entry.size, entry.version)

    def expect(self, size: int | None, version: str | None) -> None:
        """Raises unless these are the listed size and version, as far as both are known."""
        if size is not None and size != self.size:
            raise ValueError(f"{self} has changed since it was listed: from {self.size} bytes to {size}")
        if version is not None and self.version is not None and version != self.version:
            raise ValueError(f"{self} has changed since it was listed: it was written to or replaced")


def suffix_of(name: str) -> str:
    """In lower case, and looking past that of a compression."""
    name = name.rpartition("/")[2].lower().lstrip(".")
    if name.endswith(COMPRESSED_SUFFIXES):
        name = name.rpartition(".")[0]
    return name[name.rindex(".") :] if "." in name else ""


def entry_at(path: str, storage: Storage) -> Entry:
    """What is at a path. A local one that is neither a file nor a folder has no size."""
    if is_remote(path):
        return retried(lambda: storage.backend(path).info(path), "read", path)
    status = os.stat(path)
    size = status.st_size if S_ISREG(status.st_mode) else None
    return Entry(path, S_ISDIR(status.st_mode), size, str(status.st_mtime_ns))


def file_of(entry: Entry, storage: Storage) -> File:
    if entry.size is None and is_remote(entry.path):
        raise ValueError(f"the server does not tell the size of {shown(entry.path)}: download it first")
    if entry.size is None:
        raise ValueError(f"{entry.path!r} is not a regular file: a corpus must be readable more than once")
    return File(entry.path, entry.size, entry.version, storage)


def stat(path: str, storage: Storage = DEFAULT_STORAGE) -> File | None:
    """The file at a path, or None if it is known that there is none. Any other failure is an error."""
    try:
        entry = entry_at(path, storage)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return None if entry.is_folder else file_of(entry, storage)


def _read_at(file: File, descriptor: int, start: int, stop: int) -> bytes:
    """One read of a local file, which may come up short, and a check that the file has not changed."""
    try:
        data = os.pread(descriptor, stop - start, start)
    except OSError as error:
        raise OSError(error.errno, error.strerror, file.path) from None
    status = os.fstat(descriptor)
    file.expect(status.st_size, str(status.st_mtime_ns))
    return data


class _LocalFile(io.FileIO):
    """Checks after each read that the file has not changed, so that no byte of another version gets out."""

    def __init__(self, file: File) -> None:
        super().__init__(file.path)
        self.listed = file
        if file.version is None:
            self.listed = replace(file, version=str(os.fstat(self.fileno()).st_mtime_ns))
        try:
            self.check()
        except ValueError:
            self.close()
            raise

    def check(self) -> None:
        status = os.fstat(self.fileno())
        self.listed.expect(status.st_size, str(status.st_mtime_ns))

    def readinto(self, buffer: Any) -> int:
        try:
            size = super().readinto(buffer)
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.listed.path) from None
        self.check()
        if not size and len(buffer) and self.tell() < self.listed.size:  # NFS may still report the old size
            self.listed.expect(self.tell(), None)
        return size or 0

    def readall(self) -> bytes:
        data = super().readall()
        self.check()
        return data


class Ranges:
    """An open file to read at random. Threads and forked processes may share it."""

    def __init__(self, file: File) -> None:
        self.file = file

    def __enter__(self) -> Ranges:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def read(self, start: int, stop: int) -> bytes:
        """All the bytes from start to stop that lie within the file."""
        start, stop = max(int(start), 0), min(int(stop), self.file.size)
        pieces = []
        while start < stop:
            pieces.append(self._read_some(start, stop))
            start += len(pieces[-1])
        return b"".join(pieces)

    def _read_some(self, start: int, stop: int) -> bytes:
        """At least one byte."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class _LocalRanges(Ranges):
    def __init__(self, file: File) -> None:
        super().__init__(file)
        self._raw = _LocalFile(file)

    def _read_some(self, start: int, stop: int) -> bytes:
        if not (data := _read_at(self._raw.listed, self._raw.fileno(), start, stop)):
            self.file.expect(start, None)
        return data

    def close(self) -> None:
        self._raw.close()


class _RemoteRanges(Ranges):
    def __init__(self, file: File) -> None:
        super().__init__(file)
        self._backends: dict[int, Backend] = {}  # by process, since a fork cannot use its parent's sockets
        self._cached: CachedFile | None = None

    def read(self, start: int, stop: int) -> bytes:
        file, fetch = self.file, super().read
        start, stop = max(int(start), 0), min(int(stop), file.size)
        if file.storage.cache_dir is None or start >= stop:
            return fetch(start, stop)
        if self._cached is None:
            identity = f"{file.path} {file.size} {file.version or self._sample()}"
            self._cached = CachedFile(file.storage.cache_dir, identity, file.size, fetch)
        return self._cached.read(start, stop)

    def _sample(self) -> int:
        """Stands in for the version, where a server gives none."""
        file = self.file
        message = (
            "gives neither an ETag nor a date, so the cache tells versions only by size and by both ends"
        )
        warnings.warn(f"the server of {shown(file.folder)} {message}", stacklevel=1)
        return zlib.crc32(super().read(0, 256) + super().read(file.size - 256, file.size))

    def _read_some(self, start: int, stop: int) -> bytes:
        return retried(partial(self._request, start, stop), "read", self.file.path)

    def _request(self, start: int, stop: int) -> bytes:
        if (process := os.getpid()) not in self._backends:
            self._backends[process] = self.file.storage.backend(self.file.path)
        data, size, version = self._backends[process].fetch(self.file.path, self.file.version, start, stop)
        self.file.expect(size, version)
        if not data:
            raise ConnectionError(f"the server sent nothing for the bytes from {start:,} on")
        return data

    def close(self) -> None:
        if backend := self._backends.pop(os.getpid(), None):
            backend.close()

"""A folder to write shards to, on a mounted file system or behind a URL.

The operations are the few that an object store can do too. Each file appears whole or not at all.
"""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from typing import IO, Any, TypeVar

import numpy as np

from fastbpe._documents.files import File, stat
from fastbpe._documents.finding import names_in
from fastbpe._documents.storage import Storage, join, load_clients, shown
from fastbpe._shards.checksums import Checksum, Entry
from fastbpe._util.atomic import move_if_absent, sync, write_atomically
from fastbpe._util.parallel import map_on_threads

Chunks = Callable[[], Iterable[Any]]  # gives a file's content, and gives it again if an upload is retried

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_REQUESTS = 8  # in flight at once


@contextmanager
def naming(path: str) -> Iterator[None]:
    """Adds the file's name to an OSError, since a failed write has none."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or path
        raise


def write_all(file: IO[bytes], data: Any) -> None:
    """Writes to an unbuffered file, which may take less than it is given."""
    rest = np.frombuffer(data, np.uint8).data
    with naming(file.name):
        while rest:
            rest = rest[file.write(rest) :]


def open_store(path: str, storage: Storage | None = None) -> Store:
    """The folder at a path or URL. It need not exist."""
    storage = Storage(storage.options if storage else None)  # no cache: these files come and go
    path = os.fspath(path).removeprefix("file://")
    if "://" in path:
        load_clients(path)
        return RemoteStore(path, storage)
    return Store(os.path.abspath(os.path.expanduser(path)), storage)


class Store:
    """A folder on a mounted file system. `store / name` is a folder inside it."""

    remote = False

    def __init__(self, root: str, storage: Storage) -> None:
        self.root, self.storage = root, storage

    def __str__(self) -> str:
        return shown(self.root)

    def __truediv__(self, name: str) -> Store:
        return type(self)(self.path(name), self.storage)

    def path(self, name: str) -> str:
        return join(self.root, name)

    def file(self, name: str) -> File | None:
        return stat(self.path(name), self.storage)

    def names(self) -> list[str]:
        """Of the files and folders directly inside, sorted. A folder that does not exist has none."""
        try:
            return names_in(self.root, self.storage)
        except FileNotFoundError:
            return []

    def load(self, name: str, fault: Callable[[Any], str | None] = lambda value: None) -> Any:
        """The value in a JSON file. `fault` tells what is wrong with it, if anything."""
        data = self._read(name)
        try:
            problem = fault(value := json.loads(data))
        except (ValueError, RecursionError) as error:
            problem = str(error)
        if problem:
            raise ValueError(f"{self / name} is damaged ({problem}): use an empty folder")
        return value

    def save(self, name: str, value: Any, *, overwrite: bool = True) -> bool:
        """Writes a JSON file, and tells whether it did."""
        return self.put(name, json.dumps(value).encode(), overwrite, self)

    def map(self, function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        """For a function that mostly waits for the store."""
        return map(function, items)

    def create(self) -> None:
        os.makedirs(self.root, exist_ok=True)

    def write(self, name: str, chunks: Chunks, size: int = 0) -> Entry:
        """Writes a file in bounded memory. `size` is a hint, needed only for files of many gigabytes."""
        checksum, draft = Checksum(), self.path(f"{name}.{os.urandom(8).hex()}.tmp")
        try:
            with open(draft, "xb", buffering=0) as file:
                for chunk in chunks():
                    write_all(file, checksum.add(chunk))
            sync(draft)
            os.replace(draft, self.path(name))
        except BaseException:
            with suppress(OSError):
                os.unlink(draft)
            raise
        sync(self.root)
        return checksum.entry(name)

    def move(self, name: str, folder: Store) -> bool:
        """Moves a file, which must exist, unless the other folder has one of its name. Tells if it did."""
        os.stat(self.path(name))
        return move_if_absent(self.path(name), folder.path(name))

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.path(name))

    def remove_drafts(self, wanted: Callable[[str], bool] = bool) -> None:
        """Removes what killed writers left of the files whose names are wanted."""
        for name in self.names():
            if name.endswith(".tmp") and wanted(name):
                shutil.rmtree(self.path(name), ignore_errors=True)  # version 0.1.0 left folders
                with suppress(OSError):
                    self.remove(name)

    def clear(self) -> None:
        """Removes the folder. It is renamed first, so that a kill cannot leave half of it."""
        trash = f"{self.root}-done"
        shutil.rmtree(trash, ignore_errors=True)
        try:
            os.rename(self.root, trash)
        except FileNotFoundError:
            return
        except OSError:  # another process is clearing it too
            trash = self.root
        shutil.rmtree(trash, ignore_errors=True)

    def refuse_links(self) -> None:
        """Raises if the folder is or holds a symbolic link, through which a write could leave it."""
        inside = (os.path.join(top, name) for top, *names in os.walk(self.root) for name in chain(*names))
        for path in filter(os.path.islink, chain([self.root], inside)):
            raise ValueError(f"{path} is a link, which no job of fastbpe's makes: use an empty folder")

    def sync(self) -> None:
        sync(self.root)

    def modified(self, name: str) -> int | None:
        """When a file was written, in nanoseconds; None if the store does not tell."""
        return os.stat(self.path(name)).st_mtime_ns

    def _read(self, name: str) -> bytes:
        with open(self.path(name), "rb") as file:
            return file.read()

    def put(self, name: str, data: bytes, overwrite: bool, drafts: Store) -> bool:
        """Writes a small file. The options are those of `write_atomically`."""
        return write_atomically(self.path(name), data, overwrite=overwrite, drafts=drafts.root)


class RemoteStore(Store):
    """A folder behind fsspec. An object appears when its upload completes, so there are no drafts."""

    remote = True

    def _call(self, name: str, action: Callable[[Any, str], _Result], purpose: str = "write") -> _Result:
        return self.storage.call(self.path(name) if name else self.root, action, purpose)

    def map(self, function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        return map_on_threads(function, items, _REQUESTS)

    def create(self) -> None:
        # Object stores need no folders, and s3fs would create a misspelt bucket. Their clients are async.
        self._call("", lambda system, path: system.async_impl or system.makedirs(path, exist_ok=True))

    def write(self, name: str, chunks: Chunks, size: int = 0) -> Entry:
        def upload(system: Any, path: str) -> Entry:
            # A block is held in memory, and S3 takes at most 10,000 of them.
            checksum, file = Checksum(), system.open(path, "wb", block_size=max(8, (size >> 33) + 1) << 20)
            try:
                for chunk in chunks():
                    file.write(checksum.add(chunk))
            except BaseException:
                with suppress(Exception):
                    file.closed = True  # or fsspec would complete the upload when it collects the file
                    file.discard()
                raise
            file.close()
            return checksum.entry(name)

        return self._call(name, upload)

    def move(self, name: str, folder: Store) -> bool:
        if not self.file(name):
            raise FileNotFoundError(name)
        if folder.file(name):
            return False
        target = self.storage.call(folder.path(name), lambda _, path: path, "write")
        self._call(name, lambda system, path: system.cp_file(path, target))  # within the store
        self.remove(name)
        return True

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._call(name, lambda system, path: system.rm_file(path))

    def remove_drafts(self, wanted: Callable[[str], bool] = bool) -> None:
        pass

    def clear(self) -> None:
        """JSON files go first, so that a kill leaves none that describes data which is gone."""

        def find(system: Any, path: str) -> list[str]:
            return [name[len(path.rstrip("/")) + 1 :] for name in system.find(path)]

        names = self._call("", find, "list")
        for records in (True, False):
            list(self.map(self.remove, [name for name in names if name.endswith(".json") == records]))

    def refuse_links(self) -> None:
        pass

    def sync(self) -> None:
        pass

    def modified(self, name: str) -> int | None:
        def ask(system: Any, path: str) -> int | None:
            with suppress(NotImplementedError):
                return (int(system.modified(path).timestamp()) + 1) * 10**9  # S3 rounds down to seconds
            return None

        return self._call(name, ask, "read")

    def _read(self, name: str) -> bytes:
        return self._call(name, lambda system, path: bytes(system.cat_file(path)), "read")

    def put(self, name: str, data: bytes, overwrite: bool, drafts: Store) -> bool:
        if not overwrite and self.file(name):
            return False
        self._call(name, lambda system, path: system.pipe_file(path, data))
        return True

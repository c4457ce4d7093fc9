"""Lists folders and matches globs, by the same rules on every store. It opens no file.

fsspec's own `find` and `glob` are not used: they pass over a folder that they fail to list.
"""

from __future__ import annotations

import fnmatch
import glob
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import takewhile

from fastbpe._documents.backends import Backend, Entry
from fastbpe._documents.files import File, entry_at, file_of
from fastbpe._documents.retries import retried
from fastbpe._documents.storage import DEFAULT_STORAGE, Storage
from fastbpe._documents.urls import folder_of, is_remote, is_web, name_of, shown, split

_MAX_DEPTH = 64


def names_in(folder: str, storage: Storage = DEFAULT_STORAGE) -> list[str]:
    """The sorted names of everything directly in a folder."""
    return [name_of(entry.path) for entry in Finder(storage).children(folder)]


def root_of(pattern: str) -> str:
    """A path, or the folder that a glob starts from. A local one is made absolute."""
    protocol, path, rest = split(os.path.expanduser(pattern))
    fixed = list(takewhile(lambda part: not glob.has_magic(part), path.split("/")))
    root = protocol + ("/".join(fixed) or "/" * bool(fixed)) + rest
    return root if protocol else os.path.abspath(root)


class Finder:
    """Lists each folder once, so make a new one to see changes."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._listings: dict[str, list[Entry]] = {}
        self._backends: dict[tuple[str, ...], Backend] = {}

    def matches(self, pattern: str) -> list[Entry]:
        """What a path or glob names. As in a shell, wildcards do not match hidden names."""
        if not is_remote(pattern):
            pattern = os.path.expanduser(pattern)
            paths = [pattern] if os.path.lexists(pattern) else glob.glob(pattern, recursive=True)
            return [Entry(os.path.abspath(path), os.path.isdir(path)) for path in sorted(paths)]
        protocol, path, rest = split(pattern)
        parts = path.split("/")
        fixed = next((index for index, part in enumerate(parts) if glob.has_magic(part)), len(parts))
        if fixed < len(parts):
            root = root_of(pattern)
            with suppress(FileNotFoundError):
                self.children(root)
            if root in self._listings and (found := list(self._glob(Entry(root, True), parts[fixed:]))):
                return found
            if "[" not in path:  # brackets may be a part of the name
                return []
        try:
            entry = entry_at(pattern, self._storage)
        except FileNotFoundError:
            return []
        return [
            entry._replace(path=protocol + (path.rstrip("/") or path) + rest) if entry.is_folder else entry
        ]

    def children(self, folder: str) -> list[Entry]:
        if folder not in self._listings:
            if is_remote(folder):
                entries = retried(lambda: self._backend(folder).children(folder), "list", folder)
            else:
                with os.scandir(folder) as listing:
                    entries = [Entry(entry.path, entry.is_dir()) for entry in listing]
            self._listings[folder] = sorted(entries, key=lambda entry: entry.path)
        return self._listings[folder]

    def walk(self, top: str) -> Iterator[tuple[str, list[Entry]]]:
        """Each folder from `top` down, with its entries. Remove a folder from the list to skip it."""
        self._list_at_once(top)
        pending, seen = [(top, 0)], set()
        while pending:
            folder, depth = pending.pop()
            local = folder.removeprefix("file://")
            real = folder if is_remote(local) else os.path.realpath(local)
            if real in seen:  # a second link to it, or a loop of links
                continue
            if depth > _MAX_DEPTH and is_remote(local):
                raise ValueError(f"{shown(top)} has folders more than {_MAX_DEPTH} deep: a link may loop")
            seen.add(real)
            entries = list(self.children(folder))
            yield folder, entries
            pending += [(entry.path, depth + 1) for entry in reversed(entries) if entry.is_folder]

    def files(self, entries: Sequence[Entry]) -> list[File]:
        """Finds the sizes that a listing did not give."""

        def complete(entry: Entry) -> File:
            known = entry.size is not None
            return file_of(entry if known else entry_at(entry.path, self._storage), self._storage)

        if len(entries) < 4 or not is_web(entries[0].path):
            return list(map(complete, entries))
        pool = ThreadPoolExecutor(16, "fastbpe-list")  # an index page costs a request for each file
        try:
            return list(pool.map(complete, entries))
        finally:
            pool.shutdown(cancel_futures=True)

    def _backend(self, url: str) -> Backend:
        protocol, path, rest = split(url)
        key = protocol, "" if rest else path.partition("/")[0], rest
        if key not in self._backends:
            self._backends[key] = self._storage.backend(url)
        return self._backends[key]

    def _list_at_once(self, top: str) -> None:
        if not is_remote(top) or not self._backend(top).lists_flat:
            return
        if top in self._listings and all(
            e.path in self._listings for e in self._listings[top] if e.is_folder
        ):
            return
        folders: dict[str, dict[str, Entry]] = {top: {}}
        for entry in retried(lambda: self._backend(top).files_below(top), "list", top):
            while len(entry.path) > len(top):
                folders.setdefault(folder_of(entry.path), {})[entry.path] = entry
                entry = Entry(folder_of(entry.path), True)
        for folder, entries in folders.items():
            self._listings[folder] = [entries[path] for path in sorted(entries)]

    def _glob(self, start: Entry, parts: list[str]) -> Iterator[Entry]:
        if not parts:
            yield start
        elif not start.is_folder:
            return
        elif not parts[0]:
            yield from self._glob(start, parts[1:])
        elif parts[0] == "**":
            for folder, entries in self.walk(start.path):
                entries[:] = [entry for entry in entries if not name_of(entry.path).startswith(".")]
                yield from self._glob(Entry(folder, True), parts[1:])
                if len(parts) == 1:
                    yield from (entry for entry in entries if not entry.is_folder)
        else:
            for entry in self.children(start.path):
                name = name_of(entry.path)
                visible = parts[0].startswith(".") or not name.startswith(".")
                if visible and fnmatch.fnmatchcase(name, parts[0]):
                    yield from self._glob(entry, parts[1:])

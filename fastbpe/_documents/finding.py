"""Lists folders and matches globs, by the same rules on every store. It opens no file.

The `glob` of Python and of fsspec are not used: they pass over a folder that they fail to list.
"""

from __future__ import annotations

import fnmatch
import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import dropwhile, takewhile

from fastbpe._documents.backends import Backend, Entry
from fastbpe._documents.files import File, entry_at, file_of
from fastbpe._documents.retries import retried
from fastbpe._documents.storage import DEFAULT_STORAGE, Storage
from fastbpe._documents.urls import folder_of, is_remote, is_web, join, name_of, shown, split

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


def distinct(entries: Iterable[Entry]) -> list[Entry]:
    """Each file once, though links may lead to its folder in several ways."""
    real = cache(_real)
    first: dict[tuple[str, str], Entry] = {}
    for entry in entries:
        first.setdefault((real(folder_of(entry.path)), name_of(entry.path)), entry)
    return list(first.values())


def _real(folder: str) -> str:
    local = folder.removeprefix("file://")
    return folder if is_remote(local) else os.path.realpath(local)


class Finder:
    """Lists each folder once, so make a new one to see changes."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._listings: dict[str, list[Entry]] = {}
        self._backends: dict[tuple[str, ...], Backend] = {}

    def matches(self, pattern: str) -> list[Entry]:
        """What a path or glob names. As in a shell, wildcards do not match hidden names."""
        if not is_remote(pattern) and os.path.lexists(pattern := os.path.expanduser(pattern)):
            return [Entry(os.path.abspath(pattern), os.path.isdir(pattern))]
        protocol, path, rest = split(pattern)
        if parts := list(dropwhile(lambda part: not glob.has_magic(part), path.split("/"))):
            root = root_of(pattern)
            with suppress(FileNotFoundError, NotADirectoryError):
                self.children(root)
            if root in self._listings and (found := list(self._glob(Entry(root, True), parts))):
                return found
        if not protocol or (parts and "[" not in path):  # brackets may be a part of a remote name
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
                    # Only root may list the lost+found of a mounted disk.
                    entries = [
                        Entry(each.path, each.is_dir()) for each in listing if each.name != "lost+found"
                    ]
            self._listings[folder] = sorted(entries, key=lambda entry: entry.path)
        return self._listings[folder]

    def walk(self, top: str) -> Iterator[tuple[str, list[Entry]]]:
        """Each folder from `top` down, with its entries. Remove a folder from the list to skip it."""
        self._list_at_once(top)
        pending, seen = [(top, 0)], set()
        while pending:
            folder, depth = pending.pop()
            if (real := _real(folder)) in seen:  # a second link to it, or a loop of links
                continue
            seen.add(real)
            if depth > _MAX_DEPTH and is_remote(folder):
                raise ValueError(f"{shown(top)} has folders more than {_MAX_DEPTH} deep: a link may loop")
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
        elif parts[0] in ("", "."):
            yield from self._glob(start, parts[1:])
        elif not is_remote(start.path) and not glob.has_magic(parts[0]):
            if os.path.lexists(path := os.path.abspath(join(start.path, parts[0]))):
                yield from self._glob(Entry(path, os.path.isdir(path)), parts[1:])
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

"""Finds files, here or behind fsspec, and opens them as bytes."""

from __future__ import annotations

import glob
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, cast

from fastbpe._util.lazy import require

COMPRESSED_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")


@dataclass(frozen=True)
class File:
    """A file as it was when it was listed."""

    path: str  # absolute, or a URL
    size: int

    def __str__(self) -> str:
        return self.path if self.path.isprintable() else repr(self.path)

    @property
    def remote(self) -> bool:
        return "://" in self.path

    @property
    def name(self) -> str:
        if not self.remote:
            return os.path.basename(self.path)
        return os.path.basename(re.split(r"\?|::", self.path.partition("://")[2])[0])

    @property
    def suffix(self) -> str:
        """In lower case, and looking past that of a compression."""
        stem, suffix = os.path.splitext(self.name.lower())
        return os.path.splitext(stem)[1] if suffix in COMPRESSED_SUFFIXES else suffix

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The bytes as they are stored."""
        if self.remote:
            system, path = _file_system(self.path)
            with system.open(path, "rb") as stream:
                yield stream
            return
        with open(self.path, "rb") as stream:
            size = os.fstat(stream.fileno()).st_size
            if size != self.size:
                raise ValueError(f"{self} has changed since it was listed: from {self.size} bytes to {size}")
            yield stream


def _file_system(url: str) -> tuple[Any, str]:
    return cast("tuple[Any, str]", require("fsspec", "data", f"reading {url}").core.url_to_fs(url))


def find(pattern: str, belongs: Callable[[File], bool]) -> list[File]:
    """The files that a path or glob names, sorted. Of those in folders, only the ones that belong."""
    files = sorted(
        (_find_remote if "://" in pattern else _find_local)(pattern, belongs), key=lambda file: file.path
    )
    if not files:
        raise FileNotFoundError(f"found no files to read at {pattern!r}")
    return files


def _find_local(pattern: str, belongs: Callable[[File], bool]) -> Iterator[File]:
    pattern = os.path.expanduser(pattern)
    for match in [pattern] if os.path.lexists(pattern) else glob.glob(pattern, recursive=True):
        path, status = os.path.abspath(match), os.stat(match)
        if stat.S_ISDIR(status.st_mode):
            yield from _walk(path, belongs, set())
        elif stat.S_ISREG(status.st_mode):
            yield File(path, status.st_size)
        else:
            raise ValueError(f"{match!r} is not a regular file: a corpus must be readable more than once")


def _walk(folder: str, belongs: Callable[[File], bool], seen: set[str]) -> Iterator[File]:
    real = os.path.realpath(folder)
    if real in seen:  # a second link to it, or a loop of links
        return
    seen.add(real)
    for name in sorted(os.listdir(folder)):
        path = os.path.join(folder, name)
        if name.startswith("."):
            continue
        if os.path.isdir(path):
            yield from _walk(path, belongs, seen)
        elif belongs(File(path, 0)) and stat.S_ISREG((status := os.stat(path)).st_mode):
            yield File(path, status.st_size)


def _find_remote(url: str, belongs: Callable[[File], bool]) -> Iterator[File]:
    system, pattern = _file_system(url)
    outer = url[url.index("::") :] if "::" in url else ""  # the rest of a chain, as in zip://a::s3://b

    def file_at(path: str, details: dict[str, Any]) -> File:
        address = url if path == pattern else system.unstrip_protocol(path) + outer
        if details.get("size") is None:
            raise ValueError(f"{address!r} has no known size: download it first")
        return File(address, details["size"])

    is_glob = glob.has_magic(pattern.partition("?")[0] if url.startswith("http") else pattern)
    matches = system.glob(pattern, detail=True) if is_glob else {pattern: system.info(pattern)}
    for match, details in matches.items():
        if details["type"] != "directory":
            yield file_at(match, details)
            continue
        for path, inner in system.find(match, detail=True).items():
            if "/." not in path[len(match.rstrip("/")) :] and belongs(File(path, 0)):
                yield file_at(path, inner)

"""Reads a file, a URL or standard input as one text, opened as a Corpus opens its files."""

from __future__ import annotations

import errno
import io
import sys
from typing import IO, Any

from fastbpe._documents.files import entry_at, file_of
from fastbpe._documents.sniffing import binary_problem
from fastbpe._documents.storage import Storage
from fastbpe._documents.streams import text_stream
from fastbpe._documents.urls import is_remote, shown


def label(path: str) -> str:
    return "standard input" if path == "-" else shown(path)


def standard_input() -> IO[bytes]:
    if sys.stdin is None:
        raise OSError(errno.EBADF, "it is closed", label("-"))
    return sys.stdin.buffer


def read(path: str, storage_options: dict[str, Any] | None = None, cache_dir: str | None = None) -> str:
    """The text without its byte order mark. Line ends stay as they are, so that ids decode to the same."""
    stored = _stored(path, Storage(storage_options, cache_dir))
    with text_stream(io.BytesIO(stored), label(path)) as stream:
        content = stream.read()
    if problem := binary_problem(content):
        raise ValueError(f"{label(path)}: {problem}")
    try:
        return content.decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        # A byte's offset means nothing to the user once the text is decompressed or transcoded.
        line = content.count(b"\n", 0, error.start) + 1
        fault = f"UTF-8 at byte {error.start}" if content == stored else "Unicode text"
        raise ValueError(f"{label(path)} is not valid {fault}, in line {line}") from None


def _stored(path: str, storage: Storage) -> bytes:
    if path == "-":
        return standard_input().read()
    if is_remote(path):
        if (entry := entry_at(path, storage)).is_folder:
            raise IsADirectoryError(errno.EISDIR, "Is a directory", label(path))
        return file_of(entry, storage).read(0, sys.maxsize)
    with open(path, "rb") as file:  # it may be a pipe, which a Corpus would refuse
        return file.read()

"""The size and checksum of a file, as the manifest lists them."""

from __future__ import annotations

from typing import Any

import numpy as np
import xxhash

from fastbpe._documents.files import File

Entry = dict[str, Any]  # name, bytes and xxh128


class Checksum:
    """Counts and hashes a file's content as it goes by."""

    def __init__(self) -> None:
        self._hash, self._size = xxhash.xxh3_128(), 0

    def add(self, chunk: Any) -> memoryview:
        """Returns the chunk, which may be an array, as bytes."""
        data = np.frombuffer(chunk, np.uint8).data
        self._hash.update(data)
        self._size += len(data)
        return data

    def entry(self, name: str) -> Entry:
        return {"name": name, "bytes": self._size, "xxh128": self._hash.hexdigest()}


def describe_file(file: File) -> Entry:
    """Reads the whole file."""
    checksum = Checksum()
    with file.open() as stream:
        while chunk := stream.read(1 << 20):
            checksum.add(chunk)
    return checksum.entry(file.name)

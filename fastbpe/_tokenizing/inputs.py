"""A job's input: how it is cut into work, and how a later run tells whether it is the same."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from fastbpe._corpus.sharding import describe, units_of
from fastbpe._documents.reader import Options, Reader, Unit


class Inputs:
    """Files. Saved progress counts units and parts, so a change to their sizes needs a new folder.VERSION."""

    repeatable = True  # another run, or another process, can read any part of it by itself

    def __init__(self, readers: Sequence[Reader], options: Options) -> None:
        self.readers = readers
        self.options = replace(options, origins=True)  # they name a document that the encoder refuses
        self._files = [reader.file for reader in readers]
        self.size = sum(file.size for file in self._files)

    def parts(self, uploaded: bool = False) -> Iterator[list[Unit]]:
        """Runs of units: enough for a cluster, whatever its size.

        Each unit of a remote file costs a request, and each part that is `uploaded` costs several.
        """
        part_bytes = min(max(self.size >> 8, 1 << (20 if uploaded else 16)), 1 << 28)
        unit_bytes = min(part_bytes, 1 << 25 if any(file.remote for file in self._files) else 1 << 22)
        units, size = [], 0
        for unit in units_of(self.readers, unit_bytes, self.options):
            units.append(unit)
            size += unit.size
            if 2 * size > 2 * part_bytes - unit_bytes:
                yield units
                units, size = [], 0
        if units:
            yield units

    def listed(self) -> dict[str, Any]:
        """As the manifest has them."""
        return {
            "files": [{"name": file.name, "bytes": file.size} for file in self._files],
            "sample": sample_of(self.readers),
        }

    def versions(self) -> list[int | str]:
        """When each local file was last written, and each remote one's ETag or 0."""
        return [file.version or 0 if file.remote else os.stat(file.path).st_mtime_ns for file in self._files]

    def touched_after(self, nanoseconds: int | None) -> bool:
        """Whether a local file changed after this time. Unlike mtime, ctime also shows `mv` and `cp -p`."""
        local = (file for file in self._files if not file.remote)
        return nanoseconds is not None and any(os.stat(f.path).st_ctime_ns >= nanoseconds for f in local)


def sample_of(readers: Sequence[Reader]) -> int:
    """A checksum of both ends of some of the files."""
    return describe(readers)["checksum of sampled content"] if readers else 0

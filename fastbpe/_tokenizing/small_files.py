"""Reads a run of small local files without a fight for the GIL.

Parsing a small file is mostly Python, and each of its system calls hands the GIL to another thread, so two
threads would be slower than one. Threads therefore fetch whole runs side by side, which hides the latency of
a network file system, and take turns to parse them.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TypeVar

from fastbpe._documents.files import File
from fastbpe._documents.reader import SniffingReader, Unit
from fastbpe._tokenizing.bulk_read import read_files

T = TypeVar("T")

_MEAN_BYTES = 1 << 15  # of a run's files. Larger ones are mostly parsed without the GIL


@dataclass(frozen=True)
class _Fetched(File):
    content: bytes = field(default=b"", compare=False)

    def read(self, start: int, stop: int) -> bytes:
        return self.content[max(start, 0) : max(stop, 0)]


def are_small(units: Sequence[Unit]) -> bool:
    """Whether `fetched` and `in_turns` suit these units. A user's function may gain from threads."""
    options = units[0].options
    return (
        len(units) > 1
        and options.where is None
        and options.transform is None
        and all(isinstance(unit.reader, SniffingReader) and not unit.reader.file.remote for unit in units)
        and sum(unit.reader.file.size for unit in units) <= len(units) * _MEAN_BYTES
    )


def fetched(units: Sequence[Unit]) -> list[Unit]:
    """The same units, on files in memory. One that failed or has changed stays, for its reader to report."""
    files = [unit.reader.file for unit in units]
    contents = read_files((os.fsencode(file.path), file.size, int(file.version or -1)) for file in files)
    return [
        unit
        if content is None
        else unit_on(unit, _Fetched(f.path, f.size, f.version, f.storage, content=content))
        for unit, f, content in zip(units, files, contents, strict=True)
    ]


def unit_on(unit: Unit, file: File) -> Unit:
    """The same unit, with a copy of its reader that reads this file."""
    reader = object.__new__(type(unit.reader))  # copy.copy takes four times as long
    vars(reader).update(vars(unit.reader), file=file)
    return Unit(reader, *unit[1:])


def in_turns(items: Iterator[T], turn: AbstractContextManager[object]) -> Iterator[T]:
    """Holds the lock while each item is made."""
    while True:
        with turn:
            if (item := next(items, None)) is None:
                return
        yield item

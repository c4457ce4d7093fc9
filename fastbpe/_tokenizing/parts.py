"""The tasks of a distributed job. They are independent, and safe to run twice.

A part holds the ids of a run of units. When all are there, their indexes tell which documents each shard
takes, and a shard is a copy out of some parts.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, takewhile
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastbpe._documents.block import Block, offsets_of
from fastbpe._documents.files import File
from fastbpe._documents.reader import Options, Unit
from fastbpe._shards.manifest import Record
from fastbpe._shards.reader import EndsReader
from fastbpe._shards.shard_formats import ShardFormat
from fastbpe._shards.writer import ShardWriter
from fastbpe._tokenizing.folder import load, store, temporary
from fastbpe._tokenizing.job import BlockEncoder, Settings
from fastbpe._tokenizing.ordered import JobProgress, encoded
from fastbpe._util.atomic import sync

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Span(NamedTuple):
    """The documents of a part that start in a range of its ids."""

    part: int
    start: int
    stop: int
    first: int  # the first one's number in the corpus


class Shard(NamedTuple):
    name: str
    split: str
    spans: list[Span]
    tokens: int


def _name(part: int) -> str:
    return f"part_{part:06d}"


def missing(folder: str, count: int) -> list[int]:
    try:
        there = set(os.listdir(folder))
    except FileNotFoundError:  # another rank has ended the job
        there = set()
    return [part for part in range(count) if f"{_name(part)}.json" not in there]


def skipped(folder: str, count: int) -> int:
    return sum(load(os.path.join(folder, f"{_name(part)}.json"))["skipped"] for part in range(count))


def sweep(folder: str, parts: Iterable[int]) -> None:
    """Removes the temporary files that killed runs left of these parts."""
    names = set(map(_name, parts))
    for entry in os.listdir(folder):
        if entry.endswith(".tmp") and entry.partition(".")[0] in names:
            shutil.rmtree(os.path.join(folder, entry), ignore_errors=True)


def _write(
    folder: str, name: str, shard_format: ShardFormat, dtype: str, vocabulary: str, blocks: Iterable[Block]
) -> tuple[Record, int]:
    """Writes in a folder of its own, as another attempt may be running. Also counts skipped records."""
    os.mkdir(private := temporary(os.path.join(folder, name)))
    try:
        writer, passed = ShardWriter(shard_format, dtype, os.path.join(private, name)), 0
        try:
            for block in blocks:
                writer.write(block)
                passed += block.skipped
        finally:
            writer.close()
        record = writer.finish(vocabulary)
        for file in record["files"]:
            os.replace(os.path.join(private, file["name"]), os.path.join(folder, file["name"]))
        sync(folder)
    finally:
        shutil.rmtree(private, ignore_errors=True)
    return record, passed


def write_parts(
    folder: str,
    parts: dict[int, list[Unit]],
    encoder: BlockEncoder,
    dtype: str,
    threads: int,
    reach: Callable[[int], object] = int,
) -> None:
    """`reach` is told how many bytes of these parts' input are done."""
    with encoded(chain.from_iterable(parts.values()), JobProgress(), encoder, threads, folder) as results:

        def blocks(end: int) -> Iterator[Block]:
            for progress, block in takewhile(lambda result: result[0].unit < end, results):
                yield block
                reach(progress.bytes)

        end = 0
        for part, units in parts.items():
            end += len(units)
            record, passed = _write(folder, _name(part), ShardFormat(), dtype, "", blocks(end))
            store(os.path.join(folder, f"{_name(part)}.json"), {**record, "skipped": passed})


def _reader(folder: str, part: int, dtype: str) -> EndsReader:
    files = load(os.path.join(folder, f"{_name(part)}.json"))["files"]
    data, index = (File(os.path.join(folder, file["name"]), file["bytes"]) for file in files)
    return EndsReader(data, index, dtype)


def plan(folder: str, count: int, settings: Settings) -> list[Shard]:
    """Every shard. No document is empty, since each has a delimiter, so a position names one."""
    shards: dict[str, list[Shard]] = {split: [] for split in settings.splits}
    first = 0
    for part in range(count):
        reader = _reader(folder, part, settings.dtype)
        for bounds in reader.bounds(0, reader.tokens, Options()):
            for split, found in shards.items():
                _extend(found, settings, split, part, first, bounds)
            first += len(bounds) - 1
    return [shard for found in shards.values() for shard in found]


def _extend(
    shards: list[Shard], settings: Settings, split: str, part: int, first: int, bounds: NDArray[np.int64]
) -> None:
    members = settings.members(split, first, len(bounds) - 1)
    offsets, start = offsets_of(np.diff(bounds)[members]), 0
    while start < len(members):
        if not shards or settings.fitting(offsets, start, shards[-1].tokens) == start:
            shards.append(Shard(settings.shard_name(split, len(shards)), split, [], 0))
        shard = shards[-1]
        stop = settings.fitting(offsets, start, shard.tokens)
        low, high = int(members[start]), int(members[stop - 1]) + 1
        shard.spans.append(Span(part, int(bounds[low]), int(bounds[high]), first + low))
        shards[-1] = shard._replace(tokens=shard.tokens + int(offsets[stop] - offsets[start]))
        start = stop


def write_shard(
    parts: str, folder: str, shard: Shard, settings: Settings, vocabulary: str, stop: Sequence[object] = ()
) -> Record:
    """Copies a shard out of the parts into `folder`. It gives up once `stop` holds something."""

    def blocks() -> Iterator[Block]:
        for span in shard.spans:
            first = span.first
            for block in _reader(parts, span.part, settings.dtype).read(span.start, span.stop, Options()):
                if stop:
                    raise InterruptedError
                yield settings.select(shard.split, first, block)
                first += len(block)

    return _write(folder, shard.name, settings.shard_format, settings.dtype, vocabulary, blocks())[0]

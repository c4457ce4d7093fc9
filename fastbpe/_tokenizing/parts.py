"""Parts: the intermediate files of a job that cannot write its shards straight away.

A part holds the encoded documents of a run of units. A long one is stored as several segments, so that
memory stays bounded and a restart loses little. A segment has these files:

    NAME.bin, NAME.bin.index          the ids, and each document's end as a uint64
    NAME.origins, NAME.origins.index  the same for the documents' origins, if they are kept
    NAME.held_out, NAME.keys          a bool and a uint64 for each document, where the job needs them
    NAME.json                         the record that describes them, written last

A part's last segment is named part_000007, and those before it part_000007_0, part_000007_1 and so on.
Writing a segment twice gives the same bytes, so tasks are safe to retry.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import count, takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastbpe._documents.block import Block, offsets_of
from fastbpe._documents.files import File
from fastbpe._documents.reader import Unit
from fastbpe._documents.records import gather
from fastbpe._shards.manifest import Record, misshapen
from fastbpe._shards.origins import ORIGINS
from fastbpe._shards.shard_formats import little
from fastbpe._shards.store import Store
from fastbpe._tokenizing.block_encoder import TokenBlock
from fastbpe._tokenizing.job import Settings
from fastbpe._tokenizing.ordered import Results
from fastbpe._tokenizing.progress import JobProgress

if TYPE_CHECKING:
    from numpy.typing import NDArray

IDS, HELD_OUT, KEYS = ".bin", ".held_out", ".keys"
SEGMENT_BYTES = 32 << 20
_READ_BYTES = 4 << 20
_SHAPE = {"documents": int, "skipped": int, "files": [{"name": str, "bytes": int}]}

# Gives the encoded blocks of some parts from a position on, as ordered.encoded does.
Encode = Callable[[Iterable[list[Unit]], JobProgress], AbstractContextManager[Results]]


class Segment(NamedTuple):
    name: str
    documents: int
    sizes: dict[str, int]  # of its files, by suffix

    @classmethod
    def of(cls, name: str, record: Record) -> Segment:
        """No name is taken from the record, so a tampered one cannot lead outside the folder."""
        sizes = {entry["name"].removeprefix(name): entry["bytes"] for entry in record["files"]}
        return cls(name, record["documents"], sizes)


class Span(NamedTuple):
    """A range of a segment's documents."""

    segment: Segment
    start: int
    stop: int
    first: int = 0  # the number of the segment's first document in the corpus, before any shuffle


def part_name(part: int) -> str:
    return f"part_{part:06d}"


def load_record(store: Store, name: str) -> Record:
    def fault(record: Any) -> str | None:
        if problem := misshapen(record, _SHAPE):
            return problem
        names = {entry["name"] for entry in record["files"]}
        return (
            None if {name + IDS, f"{name}{IDS}.index"} <= names else f"it does not list the files of {name}"
        )

    return dict(store.load(f"{name}.json", fault))


def missing(store: Store, parts: int) -> list[int]:
    there = set(store.names())
    return [part for part in range(parts) if f"{part_name(part)}.json" not in there]


def records(store: Store, parts: int) -> dict[str, Record]:
    """The records of all the parts' segments by name, in order."""

    def load(part: int) -> list[tuple[str, Record]]:
        last = load_record(store, part_name(part))
        earlier = [f"{part_name(part)}_{number}" for number in range(last.get("earlier", 0))]
        return [*((name, load_record(store, name)) for name in earlier), (part_name(part), last)]

    return {name: record for found in store.map(load, range(parts)) for name, record in found}


def write_segment(store: Store, name: str, blocks: Sequence[TokenBlock], **notes: Any) -> Record:
    """`blocks` has at least one, which may be empty. `notes` go into the record."""
    files: dict[str, list[NDArray[Any]]] = {}
    for suffix, column in (IDS, [b.ids for b in blocks]), (ORIGINS, [b.origins for b in blocks]):
        if present := [block for block in column if block is not None]:
            files[suffix] = [block.data for block in present]
            lengths = np.concatenate([np.diff(block.offsets) for block in present])
            files[f"{suffix}.index"] = [offsets_of(lengths)[1:]]
    for suffix, values in (HELD_OUT, [b.held_out for b in blocks]), (KEYS, [b.keys for b in blocks]):
        if arrays := [array for array in values if array is not None]:
            files[suffix] = arrays

    def chunks(suffix: str) -> Iterator[NDArray[Any]]:
        return (np.ascontiguousarray(array, little(array.dtype.name)) for array in files[suffix])

    record = {
        "name": name,
        "documents": sum(map(len, blocks)),
        "files": list(store.map(lambda suffix: store.write(name + suffix, partial(chunks, suffix)), files)),
        "skipped": sum(block.ids.skipped for block in blocks),
        "filtered": sum(block.ids.filtered for block in blocks),
        **notes,
    }
    store.save(f"{name}.json", record)
    return record


def resume_points(store: Store, parts: Iterable[int]) -> dict[int, tuple[int, JobProgress]]:
    """For each of these parts that was begun: the number of its segments, and the position after them."""
    there, points = set(store.names()), {}
    for part in parts:
        names = (f"{part_name(part)}_{number}.json" for number in count())
        if written := list(takewhile(there.__contains__, names)):
            points[part] = len(written), JobProgress(*store.load(written[-1])["progress"])
    return points


def write_parts(
    store: Store,
    parts: dict[int, list[Unit]],
    encode: Encode,
    resume: tuple[int, JobProgress] | None = None,
    advance: Callable[[int], object] = int,
) -> None:
    """Encodes these parts. `resume` is the first one's. `advance` is told each block's bytes of input."""
    earlier, start = resume or (0, JobProgress())
    with encode(parts.values(), start) as results:
        first_unit = done = 0
        for part, units in parts.items():
            blocks, weight = [], 0
            for progress, block in results:
                blocks.append(block)
                weight += block.weight
                advance(progress.bytes - done)
                done = progress.bytes
                position = progress._replace(unit=progress.unit - first_unit, bytes=0)
                if position.unit == len(units):
                    write_segment(store, part_name(part), blocks, earlier=earlier, progress=position)
                    break
                if weight >= SEGMENT_BYTES:
                    write_segment(store, f"{part_name(part)}_{earlier}", blocks, progress=position)
                    blocks, weight, earlier = [], 0, earlier + 1
            first_unit, earlier = first_unit + len(units), 0


class SpanReader:
    """Reads a span. `suffix` chooses the ids or the origins, and `chosen` counts from the span's start."""

    def __init__(self, store: Store, settings: Settings, span: Span) -> None:
        self._store, self._settings, self._span = store, settings, span

    def _array(self, suffix: str, dtype: str, start: int, stop: int) -> NDArray[Any]:
        segment, kind = self._span.segment, little(dtype)
        file = File(
            self._store.path(segment.name + suffix), segment.sizes[suffix], storage=self._store.storage
        )
        data = file.read(start * kind.itemsize, stop * kind.itemsize)
        if len(data) != (stop - start) * kind.itemsize:
            raise ValueError(f"{file} or its index is damaged: use an empty folder")
        return np.frombuffer(data, kind)

    def bounds(self, suffix: str) -> NDArray[np.int64]:
        """Where each document starts, and where the last ends."""
        _, start, stop, _ = self._span
        ends = self._array(f"{suffix}.index", "int64", max(start - 1, 0), stop)
        return ends if start else np.concatenate([np.zeros(1, np.int64), ends])

    def held_out(self) -> NDArray[np.bool_]:
        segment, start, stop, first = self._span
        if HELD_OUT in segment.sizes:
            return self._array(HELD_OUT, "bool", start, stop)
        return self._settings.held_out_by_position(first + start, stop - start)

    def keys(self) -> NDArray[np.uint64] | None:
        segment, start, stop, _ = self._span
        return self._array(KEYS, "uint64", start, stop) if KEYS in segment.sizes else None

    def block(self, suffix: str) -> Block:
        """All the documents at once."""
        bounds = self.bounds(suffix)
        return Block(
            self._array(suffix, self._dtype(suffix), int(bounds[0]), int(bounds[-1])), bounds - bounds[0]
        )

    def runs(self, suffix: str, chosen: NDArray[np.int64]) -> list[Callable[[], NDArray[Any]]]:
        """Calls that give some of the documents, end to end, a few megabytes at a time."""
        bounds, dtype = self.bounds(suffix), self._dtype(suffix)

        def read(run: NDArray[np.int64]) -> NDArray[Any]:
            low, high = int(bounds[run[0]]), int(bounds[run[-1] + 1])
            data = self._array(suffix, dtype, low, high)
            whole = len(run) == run[-1] + 1 - run[0]
            return data if whole else gather(data, bounds[run] - low, bounds[run + 1] - low)[0]

        reads = (bounds[chosen] - bounds[0]) * little(dtype).itemsize // _READ_BYTES
        return [partial(read, run) for run in np.split(chosen, np.flatnonzero(np.diff(reads)) + 1)]

    def _dtype(self, suffix: str) -> str:
        return self._settings.dtype if suffix == IDS else "uint8"

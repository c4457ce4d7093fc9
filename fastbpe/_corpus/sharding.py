"""Cuts files into units, and deals them out to the processes that read a corpus together."""

from __future__ import annotations

import copy
import hashlib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastbpe._corpus.wrappers import outer_split, ranks_within
from fastbpe._documents.block import offsets_of
from fastbpe._documents.reader import Options, Reader, Unit
from fastbpe._util.ranks import Ranks, loader_worker

if TYPE_CHECKING:
    from numpy.typing import NDArray

_STORED_KEYS = ("rank", "world_size", "worker", "workers")  # a WorkerInfo in checkpoints and pickles


class WorkerInfo(NamedTuple):
    """A reading process: its rank, and its number among that rank's data-loader workers."""

    rank: int = 0
    world_size: int = 1
    id: int = 0
    num_workers: int = 1

    @classmethod
    def find(cls, given: Ranks | None, inherited: Ranks | None = None) -> WorkerInfo:
        """This process, less any split that a wrapper makes. The arguments are those of `find_ranks`."""
        outer = outer_split()
        worker = None if outer.workers else loader_worker()
        ranks = ranks_within(outer, given, inherited)
        return cls(*ranks, *((worker.id, worker.num_workers) if worker else ()))

    @classmethod
    def from_stored(cls, stored: Mapping[str, int]) -> WorkerInfo:
        return cls(*(stored[key] for key in _STORED_KEYS))

    def stored(self) -> dict[str, int]:
        return dict(zip(_STORED_KEYS, self, strict=True))

    @property
    def total(self) -> int:
        """The number of reading processes, over all ranks."""
        return self.world_size * self.num_workers

    @property
    def max_empty_epochs(self) -> int:
        """Stop after this many empty epochs in a row: by then the process has had every share many times."""
        return 32 * self.total

    def share(self, epoch: int) -> int:
        """Which of `total` shares it reads. Shares rotate, so that no process keeps an empty one."""
        return (self.id * self.world_size + self.rank + epoch) % self.total


def permutation(size: int, *seeds: int) -> NDArray[np.int64]:
    """A shuffle by SplitMix64. Checkpoints depend on it, and NumPy's may change between versions."""
    seed = int.from_bytes(hashlib.sha256(repr(seeds).encode()).digest()[:8], "little")
    keys = np.arange(size, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return np.argsort(keys)  # the keys are distinct, so every sort gives the same order


def units_of(readers: Sequence[Reader], unit_bytes: int, options: Options) -> Iterator[Unit]:
    for reader in readers:
        cuts = reader.cuts(unit_bytes).tolist()
        size, end = reader.file.size, cuts[-1]
        for start, stop in pairwise(cuts):
            yield Unit(reader, start, stop, options, size * stop // end - size * start // end)


def _sample(readers: Sequence[Reader]) -> Sequence[Reader]:
    return readers[:: -(-len(readers) // 16)]


def trust_names(readers: Sequence[Reader]) -> Sequence[Reader]:
    """Readers that can be cut into units without being opened, if a sample are what their names say."""
    sample = _sample(readers)
    if len(sample) == len(readers) or not all(reader.is_as_named() for reader in sample):
        return readers
    copies = [copy.copy(reader) for reader in readers]
    for reader in copies:
        reader.trust_name()
    return copies


class UnitTable:
    """A source's units, as arrays: there may be a million."""

    def __init__(self, readers: Sequence[Reader], cuts: Sequence[NDArray[np.int64]]) -> None:
        self.readers = readers
        self.files = np.repeat(np.arange(len(cuts)), [len(positions) - 1 for positions in cuts])
        self.starts = np.concatenate([positions[:-1] for positions in cuts])
        self.stops = np.concatenate([positions[1:] for positions in cuts])
        density = np.array([r.file.size / max(c[-1], 1) for r, c in zip(readers, cuts, strict=True)])
        self.sizes = np.maximum((self.stops - self.starts) * density[self.files], 1).astype(np.int64)

    @classmethod
    def to_deal(cls, readers: Sequence[Reader], shuffle: bool) -> UnitTable:
        """The units that are dealt out to processes. Checkpoints depend on their sizes."""
        # Small units shuffle well and resume quickly, but each is a request to a remote store.
        least = 8 << 20 if any(reader.file.remote for reader in readers) else 1 << (18 if shuffle else 22)
        unit_bytes = max(least, sum(reader.file.size for reader in readers) >> 20)
        return cls(readers, [reader.cuts(unit_bytes) for reader in readers])

    def __len__(self) -> int:
        return len(self.sizes)

    def deal(self, order: NDArray[np.int64], share: int, shares: int) -> list[tuple[int, int, int]]:
        """One of `shares` even shares of the units in this order: the file, start and stop of each part.

        The units are laid end to end and cut into stripes of equal size, which are dealt round-robin. Many
        stripes even out the kinds of text, but a unit that is cut may have to be read twice.
        """
        ends = offsets_of(self.sizes[order])
        total = int(ends[-1])
        rounds = len(order) // (8 * shares)
        if shares > 1 and rounds < 32 and all(reader.cheap_cuts for reader in self.readers):
            rounds = max(rounds, min(32, total // (shares << 14)))
        stripes = shares * max(rounds, 1) if shares > 1 else 1
        parts = []
        for stripe in range(share, stripes, shares):
            low, high = total * stripe // stripes, total * (stripe + 1) // stripes
            first, last = np.searchsorted(ends, [low + 1, high]).tolist()
            for index in range(first - 1, last):
                unit, base = order[index], int(ends[index])
                start, size = int(self.starts[unit]), int(self.sizes[unit])
                span = int(self.stops[unit]) - start
                part = [start + span * min(max(edge - base, 0), size) // size for edge in (low, high)]
                if part[0] < part[1]:
                    parts.append((int(self.files[unit]), part[0], part[1]))
        return parts


def describe(readers: Sequence[Reader]) -> dict[str, int]:
    """Identifies the files by names, sizes and sampled content, so that they may move to another folder."""
    names = "\0".join(f"{reader.file.name}\0{reader.file.size}" for reader in readers)
    sample = 0
    for reader in _sample(readers):
        with reader.file.ranges() as ranges:
            for position in (0, max(reader.file.size - 4096, 0)):
                sample = zlib.crc32(ranges.read(position, position + 4096), sample)
    return {
        "file count": len(readers),
        "size in bytes": sum(reader.file.size for reader in readers),
        "checksum of file names and sizes": zlib.crc32(names.encode("utf-8", "surrogatepass")),
        "checksum of sampled content": sample,
    }

"""Cuts files into units, and deals them out to the processes that read a corpus together."""

from __future__ import annotations

import os
import sys
import zlib
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastbpe._documents.block import offsets_of
from fastbpe._documents.reader import Options, Reader, Unit

if TYPE_CHECKING:
    from numpy.typing import NDArray


class WorkerInfo(NamedTuple):
    """Which of the reading processes this is."""

    rank: int = 0
    world_size: int = 1
    worker: int = 0
    workers: int = 1

    @classmethod
    def find(cls, ranks: tuple[int, int] | None) -> WorkerInfo:
        data = sys.modules.get("torch.utils.data")
        worker = data.get_worker_info() if data else None
        return cls(*(ranks or find_ranks()), *((worker.id, worker.num_workers) if worker else ()))

    @property
    def total(self) -> int:
        return self.world_size * self.workers

    @property
    def max_empty_epochs(self) -> int:
        """After so many epochs with nothing for it, there never will be: it has had each share many times."""
        return 32 * self.total

    def turn(self, epoch: int) -> int:
        """Its share of an epoch. The shares go round, so that nobody is left with an empty one for ever."""
        return (self.worker * self.world_size + self.rank + epoch) % self.total


def group_ranks() -> tuple[int, int] | None:
    """The rank and size of torch's process group, if there is one."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def find_ranks() -> tuple[int, int]:
    if ranks := group_ranks():
        return ranks
    rank, size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    if not rank or not size:
        return 0, 1
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        raise ValueError(f"the environment has RANK={rank!r} and WORLD_SIZE={size!r}, which is no valid rank")
    return int(rank), int(size)


def permutation(size: int, *seeds: int) -> NDArray[np.int64]:
    """A shuffle by SplitMix64. NumPy's generators may change between versions; a saved place may not."""
    import hashlib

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


class UnitTable:
    """A source's units, as arrays: there may be a million."""

    def __init__(self, readers: Sequence[Reader], shuffle: bool) -> None:
        # Small units shuffle well and resume quickly, but each is a request to a remote store.
        least = 8 << 20 if any(reader.file.remote for reader in readers) else 1 << (18 if shuffle else 22)
        unit_bytes = max(least, sum(reader.file.size for reader in readers) >> 20)
        cuts = [reader.cuts(unit_bytes) for reader in readers]
        self.readers = readers
        self._files = np.repeat(np.arange(len(cuts)), [len(positions) - 1 for positions in cuts])
        self._starts = np.concatenate([positions[:-1] for positions in cuts])
        self._stops = np.concatenate([positions[1:] for positions in cuts])
        density = np.array([r.file.size / max(c[-1], 1) for r, c in zip(readers, cuts, strict=True)])
        self._sizes = np.maximum((self._stops - self._starts) * density[self._files], 1).astype(np.int64)

    def __len__(self) -> int:
        return len(self._sizes)

    def deal(self, order: NDArray[np.int64], turn: int, turns: int) -> list[tuple[int, int, int]]:
        """One of `turns` even shares of the units in this order: the file, start and stop of each part.

        The units are laid end to end and cut into stripes of equal size, which are dealt in turn. Many
        stripes even out the kinds of text, but a unit that is cut may have to be read twice.
        """
        ends = offsets_of(self._sizes[order])
        total = int(ends[-1])
        rounds = len(order) // (8 * turns)
        if turns > 1 and rounds < 32 and all(reader.cheap_cuts for reader in self.readers):
            rounds = max(rounds, min(32, total // (turns << 14)))
        stripes = turns * max(rounds, 1) if turns > 1 else 1
        parts = []
        for stripe in range(turn, stripes, turns):
            low, high = total * stripe // stripes, total * (stripe + 1) // stripes
            first, last = np.searchsorted(ends, [low + 1, high]).tolist()
            for index in range(first - 1, last):
                unit, base = order[index], int(ends[index])
                start, size = int(self._starts[unit]), int(self._sizes[unit])
                span = int(self._stops[unit]) - start
                part = [start + span * min(max(edge - base, 0), size) // size for edge in (low, high)]
                if part[0] < part[1]:
                    parts.append((int(self._files[unit]), part[0], part[1]))
        return parts


def describe(readers: Sequence[Reader]) -> dict[str, int]:
    """What tells these files from others. They may move to another folder."""
    names = "\0".join(f"{reader.file.name}\0{reader.file.size}" for reader in readers)
    sample = 0
    for reader in readers[:: -(-len(readers) // 16)]:
        with reader.file.open() as stream:
            for position in (0, max(reader.file.size - 4096, 0)):
                stream.seek(position)
                sample = zlib.crc32(stream.read(4096), sample)
    return {
        "file count": len(readers),
        "size in bytes": sum(reader.file.size for reader in readers),
        "checksum of file names and sizes": zlib.crc32(names.encode("utf-8", "surrogatepass")),
        "checksum of sampled content": sample,
    }

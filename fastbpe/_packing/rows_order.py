"""Which source, and which of its rows, comes at each index of `Rows`.

Both are computed from the index alone, with integers, so every process and every version of NumPy
agrees. Runs resume by an index: a change to this arithmetic would change the data under them.
"""

from __future__ import annotations

import hashlib
import heapq
import math
import sys
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastbpe._packing.feistel import permuted
from fastbpe._packing.mix import Phase


class RowOrder:
    """Each source goes through its own epochs, each in a new order, at the pace of its weight.

    Args:
        epoch_rows: The rows in an epoch of each source that has a weight.
        seed: None keeps the stored order.
    """

    def __init__(
        self, epoch_rows: Mapping[str, int], phases: Sequence[Phase], seq_len: int, seed: int | None
    ) -> None:
        self._epoch_rows, self._seed = epoch_rows, seed
        self._interleaving = Interleaving(phases, seq_len)
        self._permutation = lru_cache(4 * len(epoch_rows) + 60)(Permutation)

    def __getitem__(self, index: int) -> tuple[str, int]:
        """A source, and the number of a row as it is stored there."""
        name, earlier = self._interleaving[index]
        size = self._epoch_rows[name]
        epoch, row = divmod(earlier, size)
        return name, row if self._seed is None else self._permutation(size, self._seed, name, epoch)[row]

    def checked_length(self, length: int | None, max_epochs: Mapping[str, float]) -> int:
        """By default, as many rows as come before the first source would pass its limit, or one epoch."""
        if length is not None and not max_epochs:
            return length
        epochs = max_epochs or dict.fromkeys(self._epoch_rows, 1)
        limits = {
            name: int(Fraction(repr(epochs[name])) * rows)
            for name, rows in self._epoch_rows.items()
            if name in epochs
        }

        def exhausted(rows: int) -> list[str]:
            counts = self._interleaving.counts(rows)
            return [name for name, limit in limits.items() if counts[name] > limit]

        if not exhausted(sys.maxsize if length is None else length):
            if length is None:
                raise ValueError("no source of this Mix ever reaches its max_epochs: give Rows a length")
            return length
        most = bisect_left(range(sys.maxsize), True, key=lambda rows: bool(exhausted(rows))) - 1
        if length is not None:
            name = exhausted(most + 1)[0]
            raise ValueError(
                f"source {name!r} is exhausted after {most:,} of the {length:,} rows: it has "
                f"{self._epoch_rows[name]:,} rows of its own, and max_epochs is {epochs[name]:g}"
            )
        return most


class Permutation:
    """A pseudorandom permutation of range(size) that needs no table.

    It is a Feistel network on the cells of a grid with at least `size` cells. A round adds a hash of one
    coordinate to the other. That can be undone, so no two cells end up in the same place. A result past
    `size` goes through the network again ("cycle walking"), which is rare, as the grid fits closely.
    """

    def __init__(self, size: int, *seeds: int | str) -> None:
        self._size = size
        self._width = max(math.isqrt(size), 4)
        self._width += self._width % 2  # with two odd sides, the rounds would give only even permutations
        self._height = max(-(-size // self._width), 4)
        # Two cells in line stay in line through a pair of rounds once in `side` times. So a small grid
        # needs more rounds, to bring that chance down to 2**-24.
        bits = min(self._width, self._height).bit_length() - 1
        pairs = max(-(-24 // bits), 3)
        material = hashlib.shake_128(ascii((size, *seeds)).encode()).digest(16 * pairs)
        self._keys = np.frombuffer(material, "<u8").astype(np.uint64)

    def __getitem__(self, index: int) -> int:
        return permuted(index, self._size, self._width, self._height, self._keys)


class _Split(NamedTuple):
    """Deals rows to two groups of sources. The left gets `numerator / denominator` of them."""

    left: _Split | str
    right: _Split | str
    numerator: int
    denominator: int

    def to_left(self, rows: int) -> int:
        """How many of the first `rows` rows go left: its share, rounded to the nearest."""
        return (2 * rows * self.numerator + self.denominator) // (2 * self.denominator)


def _tree(shares: Mapping[str, Fraction]) -> _Split | str:
    """Huffman's tree. Each split scales down the rounding errors above it, so they stay under two rows."""
    heap: list[tuple[Fraction, str, _Split | str]] = sorted(
        (share, name, name) for name, share in shares.items() if share
    )
    while len(heap) > 1:
        (smaller, name, left), (larger, _, right) = heapq.heappop(heap), heapq.heappop(heap)
        total = smaller + larger
        heapq.heappush(heap, (total, name, _Split(left, right, *(smaller / total).as_integer_ratio())))
    return heap[0][2]


def _counts(node: _Split | str, rows: int) -> dict[str, int]:
    if isinstance(node, str):
        return {node: rows}
    left = node.to_left(rows)
    return _counts(node.left, left) | _counts(node.right, rows - left)


class Interleaving:
    """Deals rows to the sources of a mix, so that any run of rows has each one's share."""

    def __init__(self, phases: Sequence[Phase], seq_len: int) -> None:
        # A row belongs to the phase that its first token lies in.
        self._first_rows = [-(-phase.start // seq_len) for phase in phases]
        self._trees = [_tree(phase.shares()) for phase in phases]
        self._earlier = [Counter[str]()]  # for each phase, every source's rows before it
        for number, end in enumerate(self._first_rows[1:]):
            self._earlier.append(self._counts_until(number, end))

    def __getitem__(self, row: int) -> tuple[str, int]:
        """The source of a row, and how many rows that source has given before it."""
        phase = bisect_right(self._first_rows, row) - 1
        node, row = self._trees[phase], row - self._first_rows[phase]
        while not isinstance(node, str):
            left = node.to_left(row)
            node, row = (node.left, left) if node.to_left(row + 1) > left else (node.right, row - left)
        return node, self._earlier[phase][node] + row

    def counts(self, rows: int) -> Counter[str]:
        """How many of the first `rows` rows each source gives."""
        return self._counts_until(bisect_right(self._first_rows, rows) - 1, rows)

    def _counts_until(self, phase: int, end: int) -> Counter[str]:
        return self._earlier[phase] + Counter(_counts(self._trees[phase], end - self._first_rows[phase]))

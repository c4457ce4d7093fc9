"""Documents in bulk: one buffer and its offsets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbpe._documents.records import gather

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from fastbpe._core.texts import Texts

# A block is about this large, or one document: small enough to stay in cache from reader to encoder.
# Saved positions count blocks, so a change here needs a new version of the Packer's state.
BLOCK_BYTES = 1 << 20
# glibc gives freed memory back to the system once it exceeds twice the largest buffer ever freed. Until it
# has seen one this large, every block would be faulted in anew, which takes as long as parsing it.
np.empty(8 * BLOCK_BYTES, np.uint8)


@dataclass(frozen=True, eq=False)
class Block:
    """Document i is data[offsets[i]:offsets[i + 1]]. The offsets run from 0 to len(data)."""

    data: NDArray[Any]  # uint8 is valid UTF-8; any wider integer type is ids
    offsets: NDArray[np.int64]
    skipped: int = 0  # the bad records that were passed over on the way
    masks: list[Any] | None = None  # each document's value of the mask field, if one was asked for

    @classmethod
    def of(cls, texts: Sequence[bytes], skipped: int = 0, masks: list[Any] | None = None) -> Block:
        offsets = offsets_of(np.fromiter(map(len, texts), np.int64, len(texts)))
        return cls(np.frombuffer(b"".join(texts), np.uint8), offsets, skipped, masks)

    @classmethod
    def join(cls, blocks: Sequence[Block]) -> Block:
        skipped = sum(block.skipped for block in blocks)
        full = [block for block in blocks if len(block)] or blocks[:1]
        if len(full) == 1:
            return replace(full[0], skipped=skipped)
        data = np.concatenate([block.data for block in full])
        offsets = offsets_of(np.concatenate([np.diff(block.offsets) for block in full]))
        masks = None if full[0].masks is None else [mask for block in full for mask in block.masks or ()]
        return cls(data, offsets, skipped, masks)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def holds_ids(self) -> bool:
        return self.data.itemsize > 1

    @property
    def weight(self) -> int:
        """The bytes that it takes up. Empty documents count too."""
        return self.data.nbytes + 8 * len(self)

    def slice(self, start: int, stop: int, skipped: int = 0) -> Block:
        """A view of a run of documents."""
        offsets = self.offsets[start : stop + 1]
        masks = None if self.masks is None else self.masks[start:stop]
        return Block(self.data[offsets[0] : offsets[-1]], offsets - offsets[0], skipped, masks)

    def take(self, indexes: NDArray[np.int64], skipped: int = 0) -> Block:
        """A copy of some documents, in the order given."""
        data, offsets = gather(self.data, self.offsets[indexes], self.offsets[indexes + 1])
        masks = None if self.masks is None else [self.masks[i] for i in indexes.tolist()]
        return Block(data, offsets, skipped, masks)

    def split(self) -> Iterator[Block]:
        """Views of about BLOCK_BYTES each. The first has the count of skipped records."""
        for start, stop in runs(np.diff(self.offsets) * self.data.itemsize):
            yield self.slice(start, stop, 0 if start else self.skipped)

    def texts(self) -> Texts:
        """The documents as the encoder takes them, without a copy."""
        from fastbpe._core.texts import Texts

        texts = Texts()
        texts.add_buffer(self.data.data, self.offsets)
        return texts

    def documents(self) -> Iterator[Any]:
        """Each document as a str, or as a uint32 array."""
        view = self.data.data
        for start, stop in pairwise(self.offsets.tolist()):
            yield (
                self.data[start:stop].astype(np.uint32) if self.holds_ids else str(view[start:stop], "utf-8")
            )


def offsets_of(lengths: NDArray[Any]) -> NDArray[np.int64]:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def scattered(first: int, count: int) -> NDArray[np.uint64]:
    """A 64-bit number for each of a run of documents.

    Multiples of the golden ratio are spread evenly over any run, and have no period to meet the data's.
    """
    return np.arange(first, first + count, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)


def runs(sizes: NDArray[np.int64]) -> list[tuple[int, int]]:
    """Cuts documents of these sizes in bytes into one or more even runs of about BLOCK_BYTES."""
    ends = offsets_of(sizes + 8)
    count = max(1, round(int(ends[-1]) / BLOCK_BYTES))
    cuts = np.searchsorted(ends, np.arange(count + 1) * int(ends[-1]) // count)
    return list(pairwise(sorted(set(cuts.tolist())))) or [(0, 0)]

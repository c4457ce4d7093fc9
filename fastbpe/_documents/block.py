"""Documents in bulk: one buffer and its offsets."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbpe._core.texts import Texts
from fastbpe._documents.records import gather

if TYPE_CHECKING:
    from numpy.typing import NDArray

# A block is about this large, or one document: small enough to stay in cache from reader to encoder.
# Saved positions count blocks, so a change here needs a new version of the Packer's state.
BLOCK_BYTES = 1 << 20
# glibc returns freed memory to the OS once it exceeds twice the largest buffer freed so far. Freeing a large
# one here raises that threshold. Otherwise each block page-faults again, which takes as long as parsing it.
np.empty(8 * BLOCK_BYTES, np.uint8)

FILE, POSITION = range(2)  # the columns of Block.origins


@dataclass(frozen=True, eq=False)
class Block:
    """Document i is data[offsets[i]:offsets[i + 1]]. The offsets run from 0 to len(data).

    `masks`, `origins` and `document_ids` have an entry for each document, or are None if nobody asked.
    """

    data: NDArray[Any]  # uint8 is valid UTF-8; any wider integer type is ids
    offsets: NDArray[np.int64]
    skipped: int = 0  # bad records that were left out while it was read
    masks: list[Any] | None = None  # the values of the mask field
    origins: NDArray[np.int64] | None = None  # the file's number in the corpus, and the position in it
    document_ids: list[Any] | None = None  # the values of the id field
    filtered: int = 0  # records that `where` left out

    @classmethod
    def of(cls, contents: Sequence[bytes], skipped: int = 0, holds_ids: bool = False) -> Block:
        """From each document's UTF-8, or the bytes of its uint32 ids."""
        data = np.frombuffer(b"".join(contents), np.uint32 if holds_ids else np.uint8)
        if len(contents) == 1:  # a whole file, of which there may be millions
            return cls(data, np.array((0, len(data)), np.int64), skipped)
        sizes = np.fromiter(map(len, contents), np.int64, len(contents))
        return cls(data, offsets_of(sizes // data.itemsize), skipped)

    @classmethod
    def join(cls, blocks: Sequence[Block]) -> Block:
        skipped, filtered = sum(block.skipped for block in blocks), sum(block.filtered for block in blocks)
        full = [block for block in blocks if len(block)] or blocks[:1]
        if len(full) == 1:
            return replace(full[0], skipped=skipped, filtered=filtered)
        return cls(
            np.concatenate([block.data for block in full]),
            _joined_offsets([block.offsets for block in full]),
            skipped,
            _joined([block.masks for block in full]),
            _joined([block.origins for block in full]),
            _joined([block.document_ids for block in full]),
            filtered,
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def holds_ids(self) -> bool:
        return self.data.itemsize > 1

    @property
    def weight(self) -> int:
        """The bytes that it takes up. Empty documents count too."""
        return self.data.nbytes + 8 * len(self)

    def slice(self, start: int, stop: int, skipped: int = 0, filtered: int = 0) -> Block:
        """A view of a run of documents."""
        offsets = self.offsets[start : stop + 1]
        masks, origins, ids = (None if values is None else values[start:stop] for values in self._details)
        data = self.data[offsets[0] : offsets[-1]]
        return Block(data, offsets - offsets[0], skipped, masks, origins, ids, filtered)

    def take(self, indexes: NDArray[np.int64], skipped: int = 0, filtered: int = 0) -> Block:
        """A copy of some documents, in the order given."""
        data, offsets = gather(self.data, self.offsets[indexes], self.offsets[indexes + 1])
        masks, origins, ids = (_taken(values, indexes) for values in self._details)
        return Block(data, offsets, skipped, masks, origins, ids, filtered)

    def without_bad(self, indexes: Collection[int]) -> Block:
        """Leaves out these documents, and counts them as skipped."""
        if not indexes:
            return self
        kept = np.delete(np.arange(len(self)), list(indexes))
        return self.take(kept, self.skipped + len(indexes), self.filtered)

    @property
    def _details(self) -> tuple[Any, Any, Any]:
        return self.masks, self.origins, self.document_ids

    def split(self) -> Iterator[Block]:
        """Views of about BLOCK_BYTES each. The first has the counts of what was left out."""
        for start, stop in runs(np.diff(self.offsets) * self.data.itemsize):
            yield self.slice(start, stop) if start else self.slice(0, stop, self.skipped, self.filtered)

    def content(self, index: int) -> bytes:
        return self.data[self.offsets[index] : self.offsets[index + 1]].tobytes()

    def texts(self) -> Texts:
        """The documents as the encoder takes them, without a copy."""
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


def _joined(parts: Sequence[Any]) -> Any:
    """One per-document list or array from those of several blocks. None if any block lacks it."""
    if any(part is None for part in parts):
        return None
    return list(chain.from_iterable(parts)) if isinstance(parts[0], list) else np.concatenate(parts)


def _joined_offsets(parts: Sequence[NDArray[np.int64]]) -> NDArray[np.int64]:
    """With no NumPy call for each part, since a part may be one small file."""
    lengths = np.diff(np.concatenate(parts))
    seams = np.cumsum([len(part) for part in parts[:-1]]) - 1
    return offsets_of(np.delete(lengths, seams))


def _taken(values: Any, indexes: NDArray[np.int64]) -> Any:
    if values is None:
        return None
    return [values[i] for i in indexes.tolist()] if isinstance(values, list) else values.take(indexes, 0)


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

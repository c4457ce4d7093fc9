"""Shards with an index of their documents. An index is searched where it lies, and never loaded whole."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbpe._documents.files import File
from fastbpe._shards.arrays import ArrayFile, Opener
from fastbpe._shards.entries import marked_offsets, rise_to
from fastbpe._shards.shard import RUN, Run, Shard
from fastbpe._shards.shard_formats import MEGATRON_HEADER, MEGATRON_MAGIC, MEGATRON_TYPES

if TYPE_CHECKING:
    from numpy.typing import NDArray


class _IndexedShard(Shard):
    index: File
    documents: int

    @abstractmethod
    def _starts(self, index: ArrayFile, first: int, last: int) -> NDArray[np.int64]:
        """Offsets of documents `first` to `last`, inclusive. Number `self.documents` is the shard's end."""

    @abstractmethod
    def _search(self, index: ArrayFile, offset: int) -> int:
        """How many documents start before this offset, which is from 1 to `self.tokens`."""

    def runs(self, data: ArrayFile, start: int, stop: int, delimiter: int | None) -> Iterator[Run]:
        with ArrayFile(self.index) as index:
            first, last = (
                self.documents if edge > self.tokens else self._search(index, edge) if edge else 0
                for edge in (start, stop)
            )
            for low in range(first, last, RUN):
                yield Run(low, self._bounds(index, low, min(low + RUN, last)))

    def covering(self, opener: Opener, start: int, ids: NDArray[Any], delimiter: int | None) -> Run:
        index, stop = opener(self.index), start + len(ids)
        count = 4 + 2 * len(ids) * self.documents // self.tokens  # a generous guess saves a second search
        for search in self._quick_search, self._search:
            first = max(search(index, start + 1) - 1, 0)
            while (bounds := self._bounds(index, first, min(first + count, self.documents)))[-1] < stop:
                count *= 4
            if bounds[0] <= start < bounds[1]:
                return Run(first, np.minimum(bounds[: bounds.searchsorted(stop) + 1], stop))
        raise self._damaged(f"the documents around number {first} are out of order")

    def _quick_search(self, index: ArrayFile, offset: int) -> int:
        """Nearly always what `_search` gives. Its caller checks."""
        return self._search(index, offset)

    def _bounds(self, index: ArrayFile, first: int, last: int) -> NDArray[np.int64]:
        bounds = self._starts(index, first, last)
        if not rise_to(bounds, self.tokens):
            raise self._damaged(f"the documents after number {first} are out of order")
        return bounds

    def _check_ends(self, index: ArrayFile) -> None:
        first, last = (int(self._starts(index, n, n)[0]) for n in (0, self.documents))
        if (first, last) != (0, self.tokens):
            raise self._damaged(f"it covers ids {first:,} to {last:,} of {self.tokens:,}")

    def _damaged(self, problem: str) -> ValueError:
        return ValueError(f"{self.index} is damaged, or is not the index of {self.file.name!r}: {problem}")


class EndsShard(_IndexedShard):
    """Ids with an index of uint64 document ends: datatrove's shards, and our llmc and nanogpt ones."""

    def __init__(self, file: File, index: File, dtype: str, header_bytes: int = 0) -> None:
        super().__init__(file, dtype, header_bytes)
        self.index, self.documents = index, index.size // 8
        if index.size % 8:
            raise self._damaged("it ends within an entry")
        with ArrayFile(index) as opened:
            self._check_ends(opened)

    def _starts(self, index: ArrayFile, first: int, last: int) -> NDArray[np.int64]:
        ends = index.array("int64", 0, max(first - 1, 0), last)
        return ends if first else np.concatenate([np.zeros(1, np.int64), ends])

    def _search(self, index: ArrayFile, offset: int) -> int:
        return 1 + index.search(0, self.documents - 1, offset, self.tokens)


class MegatronShard(_IndexedShard):
    """Ids with Megatron's `.idx`, in which a document is a run of contiguous sequences.

    After its header come each sequence's length, each sequence's offset in bytes (its pointer), and the
    number of each document's first sequence (its mark).
    """

    def __init__(self, file: File, index: File) -> None:
        self.file, self.index = file, index
        with ArrayFile(index) as opened:
            if index.size < MEGATRON_HEADER.size:
                raise self._damaged("it is too short")
            head = opened.array("uint8", 0, 0, MEGATRON_HEADER.size).tobytes()
            magic, version, code, self._sequences, marks = MEGATRON_HEADER.unpack(head)
            if (magic, version) != (MEGATRON_MAGIC, 1):
                raise self._damaged("it does not start as version 1 of Megatron's index does")
            if code not in MEGATRON_TYPES:
                raise self._damaged(f"type {code} is no type of integer")
            self._pointers_at = MEGATRON_HEADER.size + 4 * self._sequences
            self._marks_at = self._pointers_at + 8 * self._sequences
            # A multimodal index ends with one more byte a sequence.
            if index.size - self._marks_at - 8 * marks not in (0, self._sequences):
                raise self._damaged(f"{index.size:,} bytes do not fit the counts in its header")
            super().__init__(file, MEGATRON_TYPES[code])
            # If the writer never called end_document(), each sequence counts as a document.
            self._has_marks = marks > 1
            self.documents = marks - 1 if self._has_marks else self._sequences
            self._check_ends(opened)

    def _starts(self, index: ArrayFile, first: int, last: int) -> NDArray[np.int64]:
        if not self._sequences:
            return np.zeros(last + 1 - first, np.int64)
        if self._has_marks:
            marks = index.array("int64", self._marks_at, first, last + 1)
        else:
            marks = np.arange(first, last + 1)
        if not rise_to(marks, self._sequences):
            raise self._damaged(f"the documents after number {first} are out of order")
        low, high = min(int(marks[0]), self._sequences - 1), min(int(marks[-1]) + 1, self._sequences)
        pointers = index.array("int64", self._pointers_at, low, high)
        lengths = index.array("int32", MEGATRON_HEADER.size, low, high)
        if (starts := marked_offsets(marks, low, pointers, lengths, self.width)) is None:
            raise self._damaged(f"the sequences after number {low} do not lie end to end")
        return starts

    def _search(self, index: ArrayFile, offset: int) -> int:
        sequence = self._search_sequences(index, offset)
        if not self._has_marks:
            return sequence
        return index.search(self._marks_at, self.documents, sequence, self._sequences)

    def _quick_search(self, index: ArrayFile, offset: int) -> int:
        """Unless sentences were split, each document is one sequence."""
        return (self._search_sequences if self.documents == self._sequences else self._search)(index, offset)

    def _search_sequences(self, index: ArrayFile, offset: int) -> int:
        return index.search(self._pointers_at, self._sequences, offset * self.width, self.file.size)

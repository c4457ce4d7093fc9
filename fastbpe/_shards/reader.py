"""Reads the documents of a shard, ours or another tool's. A document's position is that of its first id."""

from __future__ import annotations

import mmap
from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from fastbpe._documents.block import BLOCK_BYTES, Block
from fastbpe._documents.files import File
from fastbpe._documents.reader import MAX_DOCUMENT_BYTES, Options, Reader, even_cuts
from fastbpe._shards.shard_formats import MEGATRON_HEADER, MEGATRON_MAGIC, MEGATRON_TYPES, little

if TYPE_CHECKING:
    from numpy.typing import NDArray

_STEP = 1 << 16  # index entries, or ids to search, at a time


class ArrayFile:
    """Reads arrays from an open file. They are copies, so the file can be closed while they live."""

    def __init__(self, file: File, source: IO[bytes] | mmap.mmap) -> None:
        self._file, self._source = file, source

    def array(self, dtype: str, base: int, start: int, stop: int) -> NDArray[Any]:
        """Items start to stop of the array that begins at byte `base`."""
        kind = little(dtype)
        low, high = base + start * kind.itemsize, base + stop * kind.itemsize
        if not 0 <= low <= high <= self._file.size:
            raise ValueError(f"{self._file} is damaged: it has no bytes {low} to {high}")
        if isinstance(self._source, mmap.mmap):
            items = np.frombuffer(self._source, kind, stop - start, low).astype(dtype)
            if high - low >= 1 << 16:  # pages that were read would count as this process's memory
                self._source.madvise(mmap.MADV_DONTNEED, low - low % mmap.PAGESIZE, high - low)
            return items
        self._source.seek(low)
        return np.frombuffer(self._source.read(high - low), kind, stop - start).astype(dtype)


@contextmanager
def open_arrays(file: File) -> Iterator[ArrayFile]:
    with file.open() as stream:
        if file.remote or not file.size:
            yield ArrayFile(file, stream)
        else:
            with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
                yield ArrayFile(file, mapped)


class ShardReader(Reader):
    holds_ids = True
    cheap_cuts = True
    split: str | None = None  # "train" or "val", if there is a manifest

    def __init__(self, file: File, dtype: str, header_bytes: int = 0) -> None:
        super().__init__(file)
        self.dtype, self._header_bytes = dtype, header_bytes
        self.tokens, rest = divmod(file.size - header_bytes, little(dtype).itemsize)
        if rest or self.tokens < 0:
            raise ValueError(f"{file} is damaged: {file.size:,} bytes are no whole number of {dtype} ids")

    def cuts(self, unit_bytes: int) -> NDArray[np.int64]:
        # The extra position is for empty documents after the last id.
        return even_cuts(self.tokens + 1, -(-self.file.size // unit_bytes))

    @abstractmethod
    def bounds(self, start: int, stop: int, options: Options) -> Iterator[NDArray[np.int64]]:
        """Offsets of the documents that start in this range, in batches. Each batch includes its end."""

    def read(self, start: int, stop: int, options: Options) -> Iterator[Block]:
        with open_arrays(self.file) as data:
            for bounds in self.bounds(start, stop, options):
                blocks = (bounds[:-1] - bounds[0]) * little(self.dtype).itemsize // BLOCK_BYTES
                cuts = [0, *(np.flatnonzero(np.diff(blocks)) + 1).tolist(), len(blocks)]
                for low, high in pairwise(cuts):
                    ids = self.ids(data, int(bounds[low]), int(bounds[high]))
                    yield Block(ids, bounds[low : high + 1] - bounds[low])

    def ids(self, data: ArrayFile, start: int, stop: int) -> NDArray[Any]:
        if (stop - start) * little(self.dtype).itemsize > 4 * MAX_DOCUMENT_BYTES:
            raise ValueError(f"{self.file}, id {start}: a document of {stop - start:,} ids is past the limit")
        ids = data.array(self.dtype, self._header_bytes, start, stop)
        if ids.dtype.kind == "i" and len(ids):
            wrong = ids.min() < 0 or (ids.itemsize == 8 and ids.max() >= 1 << 32)
            if wrong:
                position = int(np.argmax(ids.astype(np.uint64) >= 1 << 32))
                raise ValueError(f"{self.file} is damaged: id number {start + position} is {ids[position]}")
        return ids if self.dtype in ("uint16", "int32", "uint32") else ids.astype(np.uint32)


class _IndexedReader(ShardReader):
    index: File
    documents: int

    @abstractmethod
    def _starts(self, index: ArrayFile, first: int, last: int) -> NDArray[np.int64]:
        """Offsets of documents `first` to `last`, inclusive. Number `self.documents` is the shard's end."""

    def _check_ends(self, index: ArrayFile) -> None:
        first, last = (int(self._starts(index, n, n)[0]) for n in (0, self.documents))
        if (first, last) != (0, self.tokens):
            raise self._damaged(f"it covers ids {first:,} to {last:,} of {self.tokens:,}")

    def _damaged(self, problem: str) -> ValueError:
        return ValueError(f"{self.index} is damaged, or is not the index of {self.file.name!r}: {problem}")

    def bounds(self, start: int, stop: int, options: Options) -> Iterator[NDArray[np.int64]]:
        with open_arrays(self.index) as index:
            first, last = (
                bisect_left(range(self.documents), edge, key=lambda n: int(self._starts(index, n, n)[0]))
                for edge in (start, stop)
            )
            first, last = first if start else 0, last if stop <= self.tokens else self.documents
            for low in range(first, last, _STEP):
                bounds = self._starts(index, low, min(low + _STEP, last))
                if bounds[0] < 0 or bounds[-1] > self.tokens or (bounds[1:] < bounds[:-1]).any():
                    raise self._damaged(f"the documents after number {low} are out of order")
                yield bounds


class EndsReader(_IndexedReader):
    """Ids with an index of uint64 document ends: datatrove's shards, and our llmc and nanogpt ones."""

    def __init__(self, file: File, index: File, dtype: str, header_bytes: int = 0) -> None:
        super().__init__(file, dtype, header_bytes)
        self.index, self.documents = index, index.size // 8
        if index.size % 8:
            raise self._damaged("it ends within an entry")
        with open_arrays(index) as opened:
            self._check_ends(opened)

    def _starts(self, index: ArrayFile, first: int, last: int) -> NDArray[np.int64]:
        ends = index.array("int64", 0, max(first - 1, 0), last)
        return ends if first else np.concatenate([np.zeros(1, np.int64), ends])


class MegatronReader(_IndexedReader):
    """Ids with Megatron's `.idx`, in which a document is a run of contiguous sequences."""

    def __init__(self, file: File, index: File) -> None:
        self.file, self.index = file, index
        with open_arrays(index) as opened:
            if index.size < MEGATRON_HEADER.size:
                raise self._damaged("it is too short")
            head = opened.array("uint8", 0, 0, MEGATRON_HEADER.size).tobytes()
            magic, version, code, self._sequences, marks = MEGATRON_HEADER.unpack(head)
            if (magic, version) != (MEGATRON_MAGIC, 1):
                raise self._damaged("it does not start as version 1 of Megatron's index does")
            if code not in MEGATRON_TYPES:
                raise self._damaged(f"type {code} is no type of integer")
            self._pointers_at = MEGATRON_HEADER.size + 4 * self._sequences
            self._documents_at = self._pointers_at + 8 * self._sequences
            # A multimodal index ends with one more byte a sequence.
            if index.size - self._documents_at - 8 * marks not in (0, self._sequences):
                raise self._damaged(f"{index.size:,} bytes do not fit the counts in its header")
            super().__init__(file, MEGATRON_TYPES[code])
            # If the writer never called end_document(), each sequence counts as a document.
            self._has_documents = marks > 1
            self.documents = marks - 1 if self._has_documents else self._sequences
            self._check_ends(opened)

    def _starts(self, index: ArrayFile, first: int, last: int) -> NDArray[np.int64]:
        if not self._sequences:
            return np.zeros(last + 1 - first, np.int64)
        marks = np.arange(first, last + 1)
        if self._has_documents:
            marks = index.array("int64", self._documents_at, first, last + 1)
        if marks[0] < 0 or marks[-1] > self._sequences or (marks[1:] < marks[:-1]).any():
            raise self._damaged(f"the documents after number {first} are out of order")
        low, high = min(int(marks[0]), self._sequences - 1), min(int(marks[-1]) + 1, self._sequences)
        width = little(self.dtype).itemsize
        pointers = index.array("int64", self._pointers_at, low, high)
        ends = pointers + index.array("int32", MEGATRON_HEADER.size, low, high).astype(np.int64) * width
        if pointers[0] % width or (ends[:-1] != pointers[1:]).any():
            raise self._damaged(f"the sequences after number {low} do not lie end to end")
        starts: NDArray[np.int64] = np.append(pointers, ends[-1])[marks - low] // width
        return starts


class DelimitedReader(ShardReader):
    """Ids with no index, split at a delimiter. A document that spans two shards is read as two.

    Args:
        first: Whether the delimiter starts a document, rather than ends it.
        delimiter: Its id, if that could be detected.
    """

    def __init__(self, file: File, dtype: str, header_bytes: int, first: bool, delimiter: int | None) -> None:
        super().__init__(file, dtype, header_bytes)
        self._shift, self._delimiter = 0 if first else 1, delimiter

    def bounds(self, start: int, stop: int, options: Options) -> Iterator[NDArray[np.int64]]:
        delimiter = self._delimiter if options.delimiter is None else options.delimiter
        if delimiter is None and self.tokens:
            raise ValueError(
                f"{self.file} has no index, and does not show which id separates its documents: "
                "give that id as the separator"
            )
        stop = min(stop, self.tokens)
        # The start of the document whose end has not been found yet, if there is one.
        pending = np.zeros(int(start == 0 < stop), np.int64)
        with open_arrays(self.file) as data:
            for low in range(max(start, 1), self.tokens, _STEP):
                if not (pending[0] if len(pending) else low) < stop:
                    return
                ids = self.ids(data, low - self._shift, min(low + _STEP, self.tokens) - self._shift)
                starts = np.concatenate([pending, np.flatnonzero(ids == delimiter) + low])
                starts = starts[: np.searchsorted(starts, stop) + 1]
                if len(starts) > 1:
                    yield starts
                pending = starts[-1:]
        if len(pending) and pending[0] < stop:
            yield np.append(pending, self.tokens)

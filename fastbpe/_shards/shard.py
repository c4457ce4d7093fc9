"""A shard whose format is known: its ids, and where its documents start. All offsets count ids."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastbpe._documents.files import File
from fastbpe._documents.reader import MAX_DOCUMENT_BYTES
from fastbpe._shards.arrays import ArrayFile, BufferedArrayFile, Opener
from fastbpe._util.lazy import cached_property

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Index entries, or ids to scan, in one run. Runs become blocks, which saved positions count, so a change
# here needs a new version of the Packer's state.
RUN = 1 << 16
GPT2_DELIMITER = 50256
# The id that llm.c puts before each document: GPT-2's in uint16 shards, and Llama 3's in uint32 shards.
_LLMC_DELIMITERS = {"uint16": GPT2_DELIMITER, "uint32": 128000}
_FIRST_SCAN = 256  # ids; each further scan for the same delimiter is longer


class Run(NamedTuple):
    """Consecutive documents."""

    first: int | None  # the number of the first in its shard, if there is an index
    bounds: NDArray[np.int64]  # where each starts, and where the last ends


class Shard(ABC):
    documents: int | None = None  # if there is an index

    def __init__(self, file: File, dtype: str, header_bytes: int = 0) -> None:
        self.file, self.dtype, self.header_bytes = file, dtype, header_bytes
        self.width = np.dtype(dtype).itemsize
        self.delimiter_first = header_bytes > 0  # only llm.c has a header
        self.tokens, rest = divmod(file.size - header_bytes, self.width)
        if rest or self.tokens < 0:
            raise ValueError(f"{file} is damaged: {file.size:,} bytes are no whole number of {dtype} ids")

    def open(self, stop: int) -> ArrayFile:
        """The file of ids, for one pass over the documents that start before `stop`."""
        return ArrayFile(self.file)

    def ids(self, data: ArrayFile, start: int, stop: int) -> NDArray[Any]:
        """The ids, read-only and in their stored dtype."""
        self._check_length(start, stop)
        ids = data.array(self.dtype, self.header_bytes, start, stop)
        if ids.dtype.kind == "i" and len(ids) and (ids.min() < 0 or (self.width == 8 and ids.max() >> 32)):
            wrong = int(np.argmax(ids.astype(np.uint64) >= 1 << 32))
            raise ValueError(f"{self.file} is damaged: id number {start + wrong} is {ids[wrong]}")
        return ids

    def _check_length(self, start: int, stop: int) -> None:
        if (stop - start) * self.width > 4 * MAX_DOCUMENT_BYTES:
            raise ValueError(f"{self.file}, id {start}: a document of {stop - start:,} ids is past the limit")

    def shows_documents(self, delimiter: int | None) -> bool:
        """Whether its documents can be told apart, given the user's delimiter, if any."""
        return True

    @abstractmethod
    def runs(self, data: ArrayFile, start: int, stop: int, delimiter: int | None) -> Iterator[Run]:
        """The documents that start in this range."""

    @abstractmethod
    def covering(self, opener: Opener, start: int, ids: NDArray[Any], delimiter: int | None) -> Run:
        """The documents that hold these ids, read from `start` on. The last is cut off at their end."""


class DelimitedShard(Shard):
    """Ids with no index, split at a delimiter. A document that spans two shards is read as two."""

    def __init__(self, file: File, dtype: str, header_bytes: int = 0) -> None:
        super().__init__(file, dtype, header_bytes)
        self._lag = 0 if self.delimiter_first else 1  # from a delimiter to the start of a document

    def open(self, stop: int) -> ArrayFile:
        return BufferedArrayFile(self.file, self.header_bytes + (stop + _FIRST_SCAN) * self.width)

    def shows_documents(self, delimiter: int | None) -> bool:
        return delimiter is not None or self._usual_delimiter is not None

    def runs(self, data: ArrayFile, start: int, stop: int, delimiter: int | None) -> Iterator[Run]:
        stop = min(stop, self.tokens)
        if start >= stop:
            return
        delimiter = self._delimiter(delimiter)
        # The last start that was found stays here until its document's end is found too.
        starts = np.zeros(int(start == 0), np.int64)
        for low in range(max(start, 1), self.tokens, RUN):
            end = min(low + RUN, self.tokens)
            while low < end and (starts[-1] if len(starts) else low) < stop:
                # Past `stop`, only one document's end is needed.
                high = min(max(stop, 2 * low - stop) + _FIRST_SCAN, end)
                found = self._starts(low - 1, self.ids(data, low - 1, high), delimiter)
                starts, low = np.concatenate([starts, found]), high
            starts = starts[: starts.searchsorted(stop) + 1]
            if len(starts) > 1:
                yield Run(None, starts)
            starts = starts[-1:]
            if (starts[0] if len(starts) else low) >= stop:
                return
        if len(starts):
            yield Run(None, np.append(starts, self.tokens))

    def covering(self, opener: Opener, start: int, ids: NDArray[Any], delimiter: int | None) -> Run:
        delimiter = self._delimiter(delimiter)
        first, high, size = 0, start, _FIRST_SCAN
        while high and not first:
            self._check_length(high, start)
            low = max(high - size, 0)
            found = self._starts(low, self.ids(opener(self.file), low, high + 1), delimiter)
            first, high, size = found.max(initial=0), low, min(2 * size, 16 * RUN)
        return Run(None, np.concatenate([[first], self._starts(start, ids, delimiter), [start + len(ids)]]))

    def _starts(self, offset: int, ids: NDArray[Any], delimiter: int) -> NDArray[np.int64]:
        """Where documents start among the ids from `offset` on, after the first id."""
        return np.flatnonzero(ids[1 - self._lag : len(ids) - self._lag] == delimiter) + (offset + 1)

    def _delimiter(self, given: int | None) -> int:
        delimiter = self._usual_delimiter if given is None else given
        if delimiter is None:
            raise ValueError(
                f"{self.file} has no index, and does not show which id separates its documents: "
                "give that id as the separator"
            )
        return delimiter

    @cached_property
    def _usual_delimiter(self) -> int | None:
        """llm.c's, if it is among the first two million ids; or nanoGPT's, if the file ends with it."""
        with ArrayFile(self.file) as data:
            if not self.delimiter_first:
                last = self.ids(data, max(self.tokens - 1, 0), self.tokens)
                return GPT2_DELIMITER if GPT2_DELIMITER in last else None
            usual, low, end = _LLMC_DELIMITERS[self.dtype], 0, min(self.tokens, 1 << 21)
            while low < end:
                high = min(4 * low + _FIRST_SCAN, end)
                if usual in self.ids(data, low, high):
                    return usual
                low = high
        return None

"""Shards laid end to end, as one array of ids that can be read anywhere."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbpe._shards.arrays import Opener, map_reads
from fastbpe._shards.reader import ShardReader
from fastbpe._shards.shard import Run
from fastbpe._util.lazy import cached_property

if TYPE_CHECKING:
    from numpy.typing import NDArray


class JoinedShards:
    """It holds a few numbers for each shard, and nothing for each document.

    Args:
        delimiter: The user's id between the documents of shards that have no index.
    """

    def __init__(self, readers: Sequence[ShardReader], delimiter: int | None, open_file: Opener) -> None:
        self.readers, self._delimiter, self._open_file = readers, delimiter, open_file
        self.remote = any(reader.file.remote for reader in readers)
        self._starts = [0, *accumulate(map_reads(attrgetter("tokens"), readers, self.remote))]
        self.tokens = self._starts[-1]

    def ids(self, start: int, stop: int) -> NDArray[Any]:
        """Read-only, and in the stored dtype."""
        number = bisect_right(self._starts, start) - 1
        if stop > self._starts[number + 1]:
            return np.concatenate([self._ids(*span) for span in self._spans(start, stop)])
        return self._ids(number, start - self._starts[number], stop - self._starts[number])

    def document_starts(self, start: int, ids: NDArray[Any]) -> dict[int, bool]:
        """Where documents start among these ids, which were read from `start` on.

        The offsets count from `start`, so the first is 0 or below. With each is whether the document starts
        with its delimiter, as llm.c's do.
        """
        starts: dict[int, bool] = {}
        for number, low, high in self._spans(start, start + len(ids)):
            shift = self._starts[number] - start
            bounds = self._covering(number, low, ids[low + shift : high + shift]).bounds.tolist()
            delimiter_first = self.readers[number].shard.delimiter_first
            for bound in bounds[:-1]:
                starts[bound + shift] = delimiter_first
        return starts

    def pieces(self, start: int, stop: int) -> Iterator[dict[str, Any]]:
        """What is known of each document that has ids in this range. `Rows.origin` lists the keys."""
        for number, low, high in self._spans(start, stop):
            reader, earlier = self.readers[number], self._earlier_documents[number]
            known = reader.shard.shows_documents(self._delimiter)
            first, bounds = Run(None, np.array([low, high]))
            if known:
                first, bounds = self._covering(number, low, self._ids(number, low, high))
            texts = None if first is None else reader.text_origins(first, first + len(bounds) - 1)
            for index, (begin, end) in enumerate(pairwise(bounds.tolist())):
                if (position := max(begin, low)) < end:
                    file, record, id = texts[index] if texts else (None, None, None)
                    yield {
                        "shard": str(reader.file),
                        "position": position,
                        "document": None if first is None or earlier is None else earlier + first + index,
                        "offset": position - begin if known else None,
                        "start": self._starts[number] + position - start,
                        "length": end - position,
                        "file": file,
                        "record": record,
                        "id": id,
                    }

    @cached_property
    def _earlier_documents(self) -> list[int | None]:
        """For each shard, the documents before it. They are unknown after a shard with no index."""
        counts: list[int | None] = [0]
        for reader in self.readers:
            last, own = counts[-1], reader.documents
            counts.append(None if last is None or own is None else last + own)
        return counts

    def _spans(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """The number of each shard that has ids of this range, and where they lie in it."""
        while start < stop:
            number = bisect_right(self._starts, start) - 1
            base, end = self._starts[number], min(self._starts[number + 1], stop)
            yield number, start - base, end - base
            start = end

    def _ids(self, number: int, low: int, high: int) -> NDArray[Any]:
        shard = self.readers[number].shard
        return shard.ids(self._open_file(shard.file), low, high)

    def _covering(self, number: int, low: int, ids: NDArray[Any]) -> Run:
        return self.readers[number].shard.covering(self._open_file, low, ids, self._delimiter)

"""What `fastbpe inspect` shows of shards: totals, a histogram of lengths, and single documents."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastbpe._documents.reader import Options
from fastbpe._shards.arrays import ArrayFile
from fastbpe._shards.reader import ShardReader

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Summary(NamedTuple):
    documents: int
    tokens: int
    shortest: int
    longest: int
    histogram: list[int]  # item n counts the documents whose length has n bits


def _bounds(readers: Sequence[ShardReader], options: Options) -> Iterator[tuple[ShardReader, Any]]:
    for reader in readers:
        reader.prepare(options)
        for bounds in reader.bounds(0, reader.tokens + 1, options):
            yield reader, bounds


def summarise(readers: Sequence[ShardReader], options: Options) -> Summary:
    histogram, extremes = np.zeros(64, np.int64), []
    for _, bounds in _bounds(readers, options):
        lengths = np.diff(bounds)
        histogram += np.bincount(np.frexp(lengths)[1], minlength=64)
        extremes += [int(lengths.min()), int(lengths.max())]
    tokens = sum(reader.tokens for reader in readers)
    shortest, longest = min(extremes, default=0), max(extremes, default=0)
    return Summary(int(histogram.sum()), tokens, shortest, longest, histogram.tolist())


def document(readers: Sequence[ShardReader], options: Options, number: int) -> NDArray[Any]:
    """The ids of a document, counted from 0 across the shards."""
    before = 0
    for reader in readers:
        reader.prepare(options)
        if reader.documents is not None and not 0 <= number - before < reader.documents:
            before += reader.documents
            continue
        for _, bounds in _bounds([reader], options):
            if 0 <= (index := number - before) < len(bounds) - 1:
                with ArrayFile(reader.file) as data:
                    return reader.shard.ids(data, int(bounds[index]), int(bounds[index + 1]))
            before += len(bounds) - 1
    raise ValueError(f"there is no document {number}: the shards hold {before:,}, counted from 0")

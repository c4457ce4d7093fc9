"""Cuts shards out of the parts' segments: first a plan from their indexes, then a copy for each shard."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from threading import Event
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbpe._documents.block import offsets_of
from fastbpe._shards.manifest import Record
from fastbpe._shards.origins import ORIGINS
from fastbpe._shards.shard_formats import little
from fastbpe._shards.store import Store
from fastbpe._shards.writer import ShardContent, finish_shard
from fastbpe._tokenizing.job import Settings, members
from fastbpe._tokenizing.parts import IDS, Span, SpanReader

if TYPE_CHECKING:
    from numpy.typing import NDArray

_SPAN_DOCUMENTS = 1 << 17  # a span's index is held in memory


@dataclass
class Shard:
    """It takes its split's documents out of the spans. Each span has at least one."""

    name: str
    split: str
    spans: list[Span] = field(default_factory=list)
    documents: int = 0
    tokens: int = 0


def plan(
    store: Store, segments: Iterable[Span], settings: Settings, first_shards: Counter[str]
) -> list[Shard]:
    """Every shard of these whole segments. `first_shards` has the number of each split's first."""

    def read(span: Span) -> tuple[Span, NDArray[np.int64], NDArray[np.bool_]]:
        reader = SpanReader(store, settings, span)
        return span, np.diff(reader.bounds(IDS)), reader.held_out()

    spans = (
        whole._replace(start=start, stop=min(start + _SPAN_DOCUMENTS, whole.stop))
        for whole in segments
        for start in range(0, whole.stop, _SPAN_DOCUMENTS)
    )
    planned: dict[str, list[Shard]] = {split: [] for split in settings.splits}
    for span, lengths, held_out in store.map(read, spans):
        settings.shard_format.check_lengths(lengths)
        for split, shards in planned.items():
            chosen = members(held_out, split)
            offsets, start = offsets_of(lengths[chosen]), 0
            while start < len(chosen):
                if not shards or settings.fitting(offsets, start, shards[-1].tokens) == start:
                    shards.append(Shard(settings.shard_name(split, first_shards[split] + len(shards)), split))
                shard = shards[-1]
                stop = settings.fitting(offsets, start, shard.tokens)
                low, high = span.start + int(chosen[start]), span.start + int(chosen[stop - 1]) + 1
                shard.spans.append(span._replace(start=low, stop=high))
                shard.documents += stop - start
                shard.tokens += int(offsets[stop] - offsets[start])
                start = stop
    return [shard for shards in planned.values() for shard in shards]


def write_shard(
    parts: Store,
    target: Store,
    settings: Settings,
    vocabulary: str,
    shard: Shard,
    cancelled: Event | None = None,
) -> Record:
    """Streams a shard's files from `parts` to `target`, with no copy on this machine."""

    def opened(span: Span) -> tuple[SpanReader, NDArray[np.int64]]:
        if cancelled is not None and cancelled.is_set():
            raise CancelledError
        reader = SpanReader(parts, settings, span)
        return reader, members(reader.held_out(), shard.split)

    def content(suffix: str) -> Iterator[NDArray[Any]]:
        def runs(span: Span) -> list[Callable[[], NDArray[Any]]]:
            reader, chosen = opened(span)
            return reader.runs(suffix, chosen)

        return parts.map(lambda read: read(), chain.from_iterable(parts.map(runs, shard.spans)))

    def ends(suffix: str) -> Iterator[NDArray[np.int64]]:
        def lengths(span: Span) -> NDArray[np.int64]:
            reader, chosen = opened(span)
            return np.diff(reader.bounds(suffix))[chosen]

        last = 0
        for found in parts.map(lengths, shard.spans):
            yield last + np.cumsum(found, dtype="<i8")
            last += int(found.sum())

    name, shard_format = shard.name, settings.shard_format
    header, size = (
        shard_format.header(settings.dtype, shard.tokens),
        little(settings.dtype).itemsize * shard.tokens,
    )
    ids = target.write(name + shard_format.suffix, lambda: chain([header], content(IDS)), size)
    described = ShardContent(name, settings.dtype, shard.documents, shard.tokens, partial(ends, IDS))
    record = finish_shard(target, shard_format, vocabulary, described, ids)
    if settings.origins:
        record["origins"] = [
            target.write(name + ORIGINS, partial(content, ORIGINS), 256 * shard.documents),
            target.write(f"{name}{ORIGINS}.index", partial(ends, ORIGINS)),
        ]
    return record

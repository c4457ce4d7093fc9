"""Shuffles all of a job's documents, in bounded memory.

Each document gets a random 64-bit key, from the seed and its number in the corpus, and the documents are
sorted by key. So every order is equally likely, and none of the sizes here affects the result.

It is a merge sort whose every task makes one segment. With a fan-in of 2 and four runs of the input:

    level 0   [a] [b] [c] [d]                        each run, sorted by itself
    level 1   [ab 1/2] [ab 2/2] [cd 1/2] [cd 2/2]    pairs of runs, merged, by halves of the range of keys
    level 2   [1/4] [2/4] [3/4] [4/4]                all four, by quarters

Keys are spread evenly, so every segment is about as large as a run. With the real fan-in, level 1 is the
last for up to 4 GB of ids, level 2 for 512 GB and level 3 for 64 TB.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from itertools import count
from threading import Event
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastbpe._documents.block import Block
from fastbpe._shards.origins import ORIGINS
from fastbpe._shards.store import Store
from fastbpe._tokenizing.block_encoder import TokenBlock
from fastbpe._tokenizing.job import Settings
from fastbpe._tokenizing.parts import IDS, Segment, Span, SpanReader, load_record, write_segment

if TYPE_CHECKING:
    from numpy.typing import NDArray

RUN_BYTES = 32 << 20
MAX_FAN_IN = 128


class Sort(NamedTuple):
    """A task: to sort the documents of some spans into one segment."""

    name: str
    spans: list[Span]
    edges: list[int]  # the keys at which the next level will cut it


def shuffle(
    store: Store, segments: list[Span], run: Callable[[str, int, Iterable[Sort]], object]
) -> list[Span]:
    """The segments that hold the same documents shuffled. A level's data is removed once the next is there.

    `run` gets a title, the number of tasks and the tasks, and calls `sort` for each.
    """
    runs = _runs(segments)
    levels = next(level for level in count() if MAX_FAN_IN**level >= len(runs))
    fan_in = next(fan for fan in count(1) if fan**levels >= len(runs))
    sources = [span.segment.name for span in segments]
    below: dict[tuple[int, int], tuple[Segment, list[int]]] = {}

    def spans(level: int, group: int, share: int) -> list[Span]:
        if not level:
            return runs[group]
        merged = (below.get((group * fan_in + offset, share // fan_in)) for offset in range(fan_in))
        index = share % fan_in
        return [Span(segment, cuts[index], cuts[index + 1]) for segment, cuts in filter(None, merged)]

    def edges(level: int, share: int) -> list[int]:
        return [((share * fan_in + index) << 64) // fan_in ** (level + 1) for index in range(1, fan_in)]

    for level in range(levels + 1):
        shares = fan_in**level
        groups = range(-(-len(runs) // shares))
        names = {
            (group, share): f"sorted_{level}_{group}_{share}" for group in groups for share in range(shares)
        }
        there = set(store.names())
        todo = {key: name for key, name in names.items() if f"{name}.json" not in there}
        tasks = (Sort(name, spans(level, *key), edges(level, key[1])) for key, name in todo.items())
        run(f"shuffling {level + 1}/{levels + 1}", len(todo), tasks)
        records = store.map(partial(load_record, store), names.values())
        below = {
            key: (Segment.of(name, record), record["cuts"])
            for (key, name), record in zip(names.items(), records, strict=True)
        }
        _remove_data(store, set(sources))
        sources = list(names.values())
    return [Span(segment, 0, segment.documents) for segment, _ in below.values()]


def _runs(segments: list[Span]) -> list[list[Span]]:
    runs: list[list[Span]] = []
    total = 0
    for span in segments:
        size = sum(span.segment.sizes.values())
        if not runs or total + size > RUN_BYTES:
            runs.append([])
            total = 0
        runs[-1].append(span)
        total += size
    return runs


def _remove_data(store: Store, segments: set[str]) -> None:
    """Their records stay, which tell a restarted job that this work is done."""
    names = [name for name in store.names() if name.partition(".")[0] in segments]
    list(store.map(store.remove, [name for name in names if not name.endswith(".json")]))


def sort(store: Store, settings: Settings, task: Sort, cancelled: Event | None = None) -> None:
    if cancelled is not None and cancelled.is_set():
        return

    def read(span: Span) -> TokenBlock:
        reader = SpanReader(store, settings, span)
        keys = reader.keys()
        return TokenBlock(
            reader.block(IDS),
            reader.block(ORIGINS) if settings.origins else None,
            reader.held_out(),
            _keys(settings, span) if keys is None else keys,
        )

    try:
        blocks = list(store.map(read, task.spans))
    except FileNotFoundError:
        if store.file(f"{task.name}.json"):  # another rank has done this level, and removed the one below
            return
        raise
    keys = np.concatenate([block.keys for block in blocks if block.keys is not None])
    order = np.argsort(keys, kind="stable")  # equal keys keep the corpus's order
    origins = [block.origins for block in blocks if block.origins is not None]
    result = TokenBlock(
        Block.join([block.ids for block in blocks]).take(order),
        Block.join(origins).take(order) if origins else None,
        np.concatenate([block.held_out for block in blocks if block.held_out is not None])[order],
        keys[order],
    )
    cuts = np.searchsorted(keys[order], np.array(task.edges, np.uint64)).tolist()
    write_segment(store, task.name, [result], cuts=[0, *cuts, len(keys)])


def _keys(settings: Settings, span: Span) -> NDArray[np.uint64]:
    """NumPy guarantees PCG64's raw stream across versions, which it does not for its shuffles."""
    assert settings.shuffle_seed is not None
    generator = np.random.PCG64(settings.shuffle_seed % 2**64)
    generator.advance(span.first + span.start)
    return generator.random_raw(span.stop - span.start)

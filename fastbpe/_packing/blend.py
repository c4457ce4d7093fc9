"""Draws documents from the sources in proportion to their tokens, a window at a time.

A window's cursor is plain data from which the same plan draws the same window again:

    sources   for each name: its feed's `place`, its `stats`, and its tokens when the shares last changed
    first     the source that has a document to finish before any other begins, or None
    losses    the Packer's counts of what was split, cut or dropped

To resume under another plan, the window is drawn again under the old one, and what it had not given out yet
is put back into the feeds.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Generator, Mapping
from typing import Any

import numpy as np

from fastbpe._corpus.global_shuffle import Budget
from fastbpe._corpus.ordering import Cursor
from fastbpe._packing.batch_spec import BatchSpec
from fastbpe._packing.fair_queue import FairQueue
from fastbpe._packing.feed import Feed, start_place
from fastbpe._packing.pieces import look_ahead
from fastbpe._packing.window import Drawn, Mark, Plan, Window

ONLY_SOURCE = "source"  # the name of a source that is not in a Mix
NO_STATS = {"tokens": 0, "documents": 0, "epochs": 0.0}
_LEAST_PER_SOURCE = 4096  # positions in a window, so that saving every source's place stays cheap
_NEVER = 1 << 62


def start_cursor(names: list[str], earlier: Cursor | None = None) -> Cursor:
    """The start of a pass, or an earlier cursor with the sources that it lacks at their starts."""
    cursor = earlier or {"sources": {}, "first": None, "losses": {}}
    place = start_place(Budget.of(1 / len(names)))
    fresh = {"place": place, "stats": NO_STATS, "since": 0}
    return {**cursor, "sources": {name: cursor["sources"].get(name, fresh) for name in names}}


class Blend:
    def __init__(
        self, feeds: Mapping[str, Feed], spec: BatchSpec, plan: Plan, cursor: Cursor, mixed: bool
    ) -> None:
        self._spec, self._plan, self._cursor, self._mixed = spec, plan, cursor, mixed
        self._names: list[str] = sorted(cursor["sources"])
        self._feeds = [feeds[name] for name in self._names]
        for name, feed in zip(self._names, self._feeds, strict=True):
            feed.row, feed.max_epochs = plan.row, plan.max_epochs.get(name, math.inf)
        tokens = [cursor["sources"][name]["stats"]["tokens"] for name in self._names]
        self._starts = [start for start, _ in plan.phases]
        first = cursor["first"]
        if first is not None and not plan.phases[bisect_right(self._starts, sum(tokens)) - 1][1][first]:
            first = None
        self._queue = FairQueue(tokens, sum(tokens), -1 if first is None else self._names.index(first))
        self._phase = -1
        self._drawn: list[list[Drawn]] = []
        self._ended = False
        self._failure: str | None = None

    def windows(self) -> Generator[Window, None, None]:
        while not self._ended:
            yield self.next_window()
        if self._failure:
            raise ValueError(self._failure)

    def next_window(self) -> Window:
        self._drawn = [[] for _ in self._names]
        turns = np.argsort(np.concatenate(self._draw()), kind="stable")
        for number in range(len(self._names)):
            self._collect(number)
        window = Window(self._cursor, self._plan, self._spec, [d for ds in self._drawn for d in ds], turns)
        window.pieces.losses["skipped_records"] = sum(feed.skipped for feed in self._feeds)
        first = None if self._queue.first < 0 else self._names[self._queue.first]
        self._cursor = self._save(window, window.end, first, window.pieces.losses)
        return window

    def take_apart(self, window: Window, mark: Mark, plan: Plan) -> Cursor:
        """Puts back what the latest window has after a mark. Gives the cursor from which `plan` goes on."""
        drawn, losses, cut = window.rest(mark)
        for name, feed in zip(self._names, self._feeds, strict=True):
            feed.put_back([part.documents for part in drawn if part.name == name])
        cursor = self._save(window, mark, cut, losses)
        if plan.phases != self._plan.phases:  # new shares hold from here on, and make up for nothing
            for source in cursor["sources"].values():
                source["since"] = source["stats"]["tokens"]
        return cursor

    def _save(self, window: Window, mark: Mark, first: str | None, losses: Mapping[str, int]) -> Cursor:
        stats = window.source_stats(mark)
        sources = {
            name: {**self._cursor["sources"][name], "place": feed.save(), "stats": stats[name]}
            for name, feed in zip(self._names, self._feeds, strict=True)
        }
        return {"sources": sources, "first": first, "losses": dict(losses)}

    def _draw(self) -> list[Any]:
        """Draws one window. Gives the source of each document, in parts."""
        queue, chosen, start = self._queue, [], self._queue.time
        # Best fit reorders a window, so its windows span neither two phases nor two epochs of a source.
        fitting = self._plan.documents_per_row is not None
        wanted = look_ahead(self._plan.row) if fitting else _LEAST_PER_SOURCE * len(self._names)
        stop, held = min(start + wanted, self._enter_phase()) if fitting else _NEVER, 0
        while True:
            numbers, empty = queue.draw(min(stop, self._enter_phase()))
            chosen.append(numbers)
            if queue.time >= stop:
                return chosen
            if empty < 0:
                continue
            if self._feeds[empty].reopen():  # after a resume; it must not move the window's end
                self._queue.offer(empty, self._feeds[empty].allowed())
                continue
            held += self._collect(empty)
            # Documents that are dropped take memory but no positions.
            if queue.time - start >= wanted or held >= 4 * max(wanted, 1 << 18):
                return chosen
            epochs = self._epochs()
            if not self._refill(empty):
                self._ended = True
                return chosen
            # A lone source's window ends with its epoch too, so that it is the same with and without steps.
            if (fitting or not self._mixed) and queue.time > start and self._epochs() != epochs:
                return chosen

    def _epochs(self) -> int:
        return sum(feed.epoch for feed in self._feeds)

    def _collect(self, number: int) -> int:
        """Moves what was drawn from a feed into the window. Gives the number of its ids and documents."""
        if not (count := self._queue.take_drawn(number)):
            return 0
        documents = self._feeds[number].take(count)
        self._drawn[number].append(Drawn(self._names[number], self._feeds[number], documents))
        offsets = documents.loaded.encoded.offsets
        return count + int(offsets[documents.first + count] - offsets[documents.first])

    def _refill(self, number: int) -> bool:
        """False if the stream ends here."""
        name, feed = self._names[number], self._feeds[number]
        has_more = feed.refill()
        if self._plan.one_pass and (feed.ended or feed.epoch) and self._all_were_read():
            return False
        self._queue.offer(number, lengths := feed.allowed())
        if self._mixed and not len(lengths):
            cause = "it has no usable documents, or cannot be read again"
            if has_more:
                cause = f"max_epochs is {feed.max_epochs:g}. Raise that, or lower the source's weight"
            self._failure = (
                f"source {name!r} is exhausted after {self._queue.time:,} tokens of the mix: {cause}"
            )
        return len(lengths) > 0

    def _all_were_read(self) -> bool:
        for number, (name, feed) in enumerate(zip(self._names, self._feeds, strict=True)):
            if not feed.epoch and any(shares[name] for _, shares in self._plan.phases[self._phase :]):
                self._collect(number)
                has_more = feed.refill()
                self._queue.offer(number, feed.allowed())
                if has_more and not feed.epoch:
                    return False
        return True

    def _enter_phase(self) -> int:
        """Gives the queue the shares that apply at its time, and tells when they end."""
        phase, ends = bisect_right(self._starts, self._queue.time) - 1, [*self._starts[1:], _NEVER]
        if phase != self._phase:
            self._phase = phase
            owed = [float(self._cursor["sources"][name]["since"]) for name in self._names]
            time = int(sum(owed))
            for (_, shares), end in zip(self._plan.phases[:phase], ends, strict=False):
                if end > time:
                    owed = [
                        o + shares[name] * (end - time) for o, name in zip(owed, self._names, strict=True)
                    ]
                    time = end
            for number, name in enumerate(self._names):
                share = self._plan.phases[phase][1][name]
                self._queue.set_share(number, share, owed[number] - share * time)
        return int(ends[phase])

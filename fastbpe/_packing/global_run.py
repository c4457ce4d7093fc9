"""One pass over the global order. Each step copies this rank's batch, and only counts the others'."""

from __future__ import annotations

import os
from collections.abc import Generator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from fastbpe._packing.batch_spec import Batch, BatchSpec
from fastbpe._packing.blend import Blend, start_cursor
from fastbpe._packing.checkpoint import STATS
from fastbpe._packing.feed import Feed
from fastbpe._packing.global_state import GlobalPosition
from fastbpe._packing.pieces import LENGTH, PADDING, POSITION
from fastbpe._packing.whole_sources import WholeSource
from fastbpe._packing.window import Mark, Plan, Window
from fastbpe._util.ranks import Ranks

Windows = Generator[tuple[Window, Mark], None, None]  # each with the mark at which to enter it
_GIVEN = ("batches", "documents", "tokens", "padding")  # the other stats come with the windows


def windows_from(
    position: GlobalPosition,
    sources: dict[str, WholeSource],
    spec: BatchSpec,
    plan: Plan,
    mixed: bool,
    endless: bool,
) -> Windows:
    saved = position.saved_window()
    cursor = start_cursor(list(sources), saved.cursor if saved else None)
    with ExitStack() as stack:
        feeds = {}
        for name, source in sources.items():
            feeds[name] = Feed(source, spec, position.epoch, endless, cursor["sources"][name]["place"])
            stack.callback(feeds[name].close)
        if saved is None:
            blend = Blend(feeds, spec, plan, cursor, mixed)
        else:
            blend = Blend(feeds, spec, saved.plan, saved.cursor, mixed)
            window = blend.next_window()
            if window.pieces.checksum != saved.content:
                raise ValueError(
                    "the state belongs to another run: the source has other documents at its place, "
                    "so it cannot go on without repeats or gaps"
                )
            if saved.plan == plan:
                yield window, position.mark
            else:
                cursor = start_cursor(list(sources), blend.take_apart(window, position.mark, plan))
                blend = Blend(feeds, spec, plan, cursor, mixed)
        for window in blend.windows():
            yield window, (0, 0)


class GlobalRun:
    def __init__(
        self, position: GlobalPosition, windows: Windows, spec: BatchSpec, ranks: Ranks, steps: int | None
    ) -> None:
        self.position = position  # advances only after a whole step, never on an error
        self.started = False
        self.skipped = False  # the next iteration goes on from here
        self._windows, self._spec, self.ranks, self._steps = windows, spec, ranks, steps
        self._filler = spec.filler()
        self._window: Window | None = None
        self._losses: dict[str, int] = {}
        self._ended = False  # the windows have run out
        self._process: int | None = os.getpid()
        self._copied: list[tuple[Window, Mark, Mark]] = []  # what the latest batch was filled from

    @property
    def usable(self) -> bool:
        """False once it is closed or has failed, and in a forked process."""
        return self._process == os.getpid()

    @property
    def finished(self) -> bool:
        if self._steps is None:
            return self.position.finished
        return self.position.stats["batches"] >= self._steps

    def close(self) -> None:
        self._process = None
        self._windows.close()

    def step(self, copy: bool = True) -> Batch | None:
        """This rank's next batch, which is empty without `copy`. None at the end."""
        if self.finished:
            return None
        if not self.usable:
            raise RuntimeError(
                "this pass has failed, or was begun before a fork: load its state_dict() into a new Packer"
            )
        self.started = True
        try:
            return self._step(copy)
        except BaseException:
            self.close()
            raise

    def provenance(self, mixed: bool) -> list[dict[str, Any]]:
        """Where each piece of the latest batch comes from. Pieces are cut where the batch's rows end."""
        pieces, at, width = [], 0, self._spec.shape[1]
        longest = min(self._spec.longest_piece, width)
        for window, start, stop in self._copied:
            table = window.between(start, stop)
            spans = table[:, [LENGTH, POSITION]].tolist()
            for (left, offset), found in zip(spans, window.origins(table), strict=True):
                while left:
                    length = min(left, longest - at % longest)
                    if found:
                        place = {"offset": offset, "row": at // width, "start": at % width, "length": length}
                        pieces.append({"source": found[0] if mixed else None, **found[1], **place})
                    at, left, offset = at + length, left - length, offset + length
        return pieces

    def _step(self, copy: bool) -> Batch | None:
        rank, world_size = self.ranks
        batch: Batch = {}
        padding = documents = 0
        if copy:
            self._skip(rank)
            self._fill()
            arrays, bounds, padding, documents = self._filler.take()
            batch = self._spec.batch(arrays, bounds)
        self._skip(world_size - rank - 1 if copy else world_size)
        later_padding, later_documents = self._filler.take_counts()
        return batch if self._count(padding + later_padding, documents + later_documents) else None

    def _count(self, padding: int, documents: int) -> bool:
        """Moves the position past a step. False if that is not given out, since the stream has ended."""
        position, window = self.position, self._window
        tokens = self.ranks[1] * self._spec.size - padding
        stats = position.stats | self._losses
        if self._ended and (self._spec.drop_last or not tokens):
            if self._steps is not None:
                raise ValueError(
                    f"the source ran out after {stats['batches']} of {self._steps} steps: "
                    "it has no usable documents, or cannot be read again"
                )
            self.position = replace(position, stats=stats | {"leftover_tokens": tokens}, finished=True)
            return False
        for name, count in zip(_GIVEN, (1, documents, tokens, padding), strict=True):
            stats[name] += count
        mark = window.end if window and self._ended else self._mark
        self.position = GlobalPosition(position.epoch, stats, window, mark)
        return True

    @property
    def _mark(self) -> Mark:
        return self._filler.piece, self._filler.offset

    def _skip(self, batches: int) -> None:
        while batches := self._filler.skip(batches):
            self._load()

    def _fill(self) -> None:
        self._copied.clear()
        while True:
            start, full = self._mark, self._filler.fill()
            if self._window and not self._ended:
                self._copied.append((self._window, start, self._mark))
            if full:
                return
            self._load()

    def _load(self) -> None:
        """Gives the filler the next window, or endless padding after the last."""
        if (found := next(self._windows, None)) is None:
            self._ended = True
            self._filler.load(np.zeros(0, np.uint32), None, np.array([[PADDING, 1 << 62, 0]]), 0, 0)
            return
        self._window, mark = found
        pieces = self._window.pieces
        self._losses = {name: pieces.losses[name] for name in STATS if name not in _GIVEN}
        self._filler.load(pieces.ids, pieces.mask, pieces.table, *mark)

"""One order of a whole corpus's documents, the same in every process.

The files are laid end to end and divided into lanes. Each window of the shuffle takes the same fraction of
every lane, and is then permuted. So even where the corpus is sorted by source, a window has its true mix.

    corpus    |web web|web web|web code|code books|     4 lanes; each reads its units in a random order
    window 1   ==          ==  ==            ==
    window 2     ==          ==  ==            ==

Checkpoints depend on every constant here.
"""

from __future__ import annotations

import copy
import warnings
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastbpe._corpus.internals import CorpusInternals
from fastbpe._corpus.lanes import Clock, Lane
from fastbpe._corpus.ordering import BlockStream, Cursor, epochs, mix
from fastbpe._corpus.sharding import UnitTable, WorkerInfo, permutation, trust_names
from fastbpe._documents.block import BLOCK_BYTES, FILE, POSITION, Block, offsets_of, runs
from fastbpe._util.lazy import cached_property
from fastbpe._util.threads import default_threads

if TYPE_CHECKING:
    from numpy.typing import NDArray

WINDOW_BYTES = 64 << 20
OPEN_FILES = 64
_LEAST_WINDOW_BYTES = 256 << 10  # of a source among many
_UNSHUFFLED_BYTES = 4 << 20  # the window of a corpus that is read in order
_REMOTE_THREADS = 16
_LONGEST_UNIT = 1 / 24  # of a sorted corpus; with longer ones a step strays twice as far as by chance


class Budget(NamedTuple):
    """What a shuffle may hold at once. The order depends on it."""

    window_bytes: int
    open_files: int

    @classmethod
    def of(cls, share: float) -> Budget:
        """A share of the default."""
        return cls(WINDOW_BYTES, OPEN_FILES).part(share)

    def part(self, share: float) -> Budget:
        least = min(self.window_bytes, _LEAST_WINDOW_BYTES)
        return Budget(max(int(self.window_bytes * share), least), max(int(self.open_files * share), 1))


class GlobalShuffle:
    """Reads all of a corpus, whatever its rank. Without `shuffle=True` the documents keep their order."""

    def __init__(self, corpus: CorpusInternals, budget: Budget, mask_field: str | None) -> None:
        if corpus.shuffle_bytes is not None:
            budget = Budget(corpus.shuffle_bytes, OPEN_FILES)
        part = budget.part(1 / len(corpus.sources))
        self._weights = corpus.weights
        self._sources = [_Windows(corpus, number, part, mask_field) for number in range(len(corpus.sources))]

    def stream(self, epoch: int, cursor: Cursor | None, endless: bool) -> BlockStream:
        """The blocks of an epoch, from a cursor; if `endless`, of all later epochs too."""
        starts = [partial(epochs, part.read, WorkerInfo(), epoch, endless=endless) for part in self._sources]
        return mix(starts, self._weights, cursor) if self._weights and len(starts) > 1 else starts[0](cursor)


def share_read(cursor: Cursor) -> tuple[float, float]:
    """About how much of its epoch has been read before a cursor's block, and after it."""
    if "sources" in cursor:  # a corpus with weights is as far as the source furthest behind
        inner = [source["at"] or {"epoch": 0, "place": {"share": [0, 0]}} for source in cursor["sources"]]
        behind = min((at["epoch"], share_read(at)[0]) for at in inner)[1]
        return behind, behind
    before, after = cursor["place"]["share"]
    return before, after


class _Windows:
    """The files under one of a corpus's weights."""

    def __init__(self, corpus: CorpusInternals, number: int, budget: Budget, mask_field: str | None) -> None:
        self._corpus, self._mask_field = corpus, mask_field
        self._readers = corpus.sources[number]
        self._seed = (corpus.seed, number) if corpus.shuffle else None
        self._window_bytes, self._open_files = (
            budget if corpus.shuffle else (min(_UNSHUFFLED_BYTES, budget.window_bytes), 1)
        )
        self._remote = any(reader.file.remote for reader in self._readers)
        # Every source needs one lane, so very many sources could not all keep a file open.
        self._reopens = budget.open_files == 1
        # Their blocks are smaller too, since each source also holds one as text and as ids.
        self._finer = 6 if self._reopens else 1
        self._warned = False

    @cached_property
    def _seekable(self) -> bool:
        """Whether its lanes hold no files open. A sample decides, since there may be a million files."""
        return all(reader.cheap_cuts for reader in self._readers[:: -(-len(self._readers) // 16)])

    @cached_property
    def _lane_count(self) -> int:
        return 4 * self._open_files if self._seekable and self._seed else self._open_files

    @cached_property
    def _table(self) -> UnitTable:
        readers = trust_names(self._readers)
        if self._reopens:
            readers = [copy.copy(reader) for reader in readers]
            for reader in readers:
                reader.file = replace(reader.file, reopens=True)
        total = sum(reader.file.size for reader in readers)
        if self._seed is None:
            return UnitTable(readers, [reader.cuts(max(total, 1)) for reader in readers])
        # A unit is about what its lane adds to a window, but there are at most a million.
        size = max(self._window_bytes // (4 * self._open_files), total >> 20, 1 << 10)
        return UnitTable(readers, [reader.finest_cuts(size) for reader in readers])

    def read(self, epoch: int, cursor: Cursor | None) -> BlockStream:
        """One epoch."""
        if not len(self._table):
            return
        clock = Clock(self._lanes(epoch), self._window_bytes, self._seekable, cursor)
        number, first_block = (cursor["window"], cursor["block"]) if cursor else (0, 0)
        # A resumed lane has to decompress its file up to its place, and those can do so side by side.
        threads = default_threads() if cursor and not self._seekable else 1
        while not clock.finished:
            start, before = {**clock.save(), "window": number}, clock.share
            window = clock.next_window(_REMOTE_THREADS if self._remote else threads)
            if not clock.finished:
                self._warn_of_long_units()
            order = self._permutation(window, epoch, number)
            sizes = np.diff(window.offsets)[order]
            cuts, ends = runs(sizes * window.data.itemsize * self._finer), offsets_of(sizes)
            step = (clock.share - before) / max(int(ends[-1]), 1)
            for index, (low, high) in islice(enumerate(cuts), first_block, None):
                counts = (0, 0) if low else (window.skipped, window.filtered)
                block = window.take(order[low:high], *counts)
                share = [round(before + step * int(ends[edge]), 9) for edge in (low, high)]
                yield {**start, "block": index, "share": share}, block
            number, first_block, threads = number + 1, 0, 1

    def _lanes(self, epoch: int) -> list[Lane]:
        table, count = self._table, self._lane_count
        options = self._corpus.read_options(epoch, self._mask_field, origins=True)
        # Each lane holds a block that is not yet due, so together they should be well within the window.
        block_bytes = min(max(self._window_bytes // (4 * count), 1 << 15), BLOCK_BYTES)
        options = replace(options, block_bytes=block_bytes)
        if self._seed is None:
            return [Lane(table, np.arange(len(table)), options)]
        ends = offsets_of(table.sizes)
        middles = (ends[:-1] + ends[1:]) / (2 * int(ends[-1]))
        lane_of = np.arange(len(table)) if len(table) <= count else (middles * count).astype(np.int64)
        order = permutation(len(table), *self._seed, epoch)
        order = order[np.argsort(lane_of[order], kind="stable")]
        return [
            Lane(table, units, options) for units in np.split(order, np.flatnonzero(np.diff(lane_of)) + 1)
        ]

    def _permutation(self, window: Block, epoch: int, number: int) -> NDArray[np.int64]:
        if self._seed is None or window.origins is None:
            return np.arange(len(window))
        # Starting from the files' order, a corpus that fits one window is shuffled alike under any budget.
        stored = np.lexsort((window.origins[:, POSITION], window.origins[:, FILE]))
        return np.asarray(stored, np.int64).take(permutation(len(window), *self._seed, epoch, number))

    def _warn_of_long_units(self) -> None:
        """A unit that cannot seek is shuffled only by the window, so none should be a large part."""
        if self._warned or self._seed is None:
            return
        self._warned, table = True, self._table
        longest = int(table.sizes.argmax())
        share, reader = table.sizes[longest] / table.sizes.sum(), self._readers[table.files[longest]]
        if share > _LONGEST_UNIT and not reader.cheap_cuts:
            warnings.warn(
                f"this corpus cannot be shuffled well: {share:.0%} of it, in {reader.file}, can only be read "
                f"from front to back, and the shuffle's window holds just {self._window_bytes:,} bytes. If "
                "its documents are sorted, so are the batches. Store it as 64 or more files or row groups, "
                "or uncompressed, or raise the Corpus's shuffle_bytes",
                stacklevel=1,
            )

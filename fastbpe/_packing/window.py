"""A stretch of the global order, laid out as pieces. A checkpoint points into one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastbpe._corpus.ordering import Cursor
from fastbpe._documents.block import offsets_of, scattered
from fastbpe._packing.batch_spec import BatchSpec
from fastbpe._packing.feed import GONE, WHOLE, Documents, Feed
from fastbpe._packing.pieces import LENGTH, PADDING, POSITION, START, PieceTable, count_losses, fitted
from fastbpe._packing.record_encoder import unlabelled

if TYPE_CHECKING:
    from numpy.typing import NDArray

SourceStats = dict[str, dict[str, Any]]
Mark = tuple[int, int]  # a piece's index and an offset in it


class Plan(NamedTuple):
    """The settings that shape a window, and that a resume may change. It is plain data."""

    row: int
    documents_per_row: int | None  # for best fit
    phases: list[list[Any]]  # for each, its first token and every source's share by name
    max_epochs: dict[str, float]
    one_pass: bool  # a Mix that ends when each of its sources has been read once


class Drawn(NamedTuple):
    name: str
    feed: Feed
    documents: Documents


class Window:
    """Documents are numbered as in `drawn`, source by source. `turns` has each one's place in the order."""

    def __init__(
        self, start: Cursor, plan: Plan, spec: BatchSpec, drawn: Sequence[Drawn], turns: NDArray[np.int64]
    ) -> None:
        self.plan, self._spec, self._drawn, self._turns = plan, spec, drawn, turns
        self._earlier_losses: dict[str, int] = start["losses"]
        parts = [part.documents for part in drawn]
        self._firsts = offsets_of(np.array([len(part.lengths) for part in parts], np.int64))
        bounds = [part.loaded.encoded.offsets[part.first :][: len(part.lengths) + 1] for part in parts]
        self._sizes = _joined([np.diff(ends) for ends in bounds], np.int64)
        self._starts = offsets_of(self._sizes)[:-1]
        self._spans = _joined([part.spans.ravel() for part in parts], np.int64).reshape(-1, 2)
        self._lengths = _joined([part.lengths for part in parts], np.int64)
        flags = [
            unlabelled(p.loaded.encoded, plan.row, spec.shifted)[p.first :][: len(p.lengths)] for p in parts
        ]
        self._unlabelled = _joined(flags, np.bool_)

        views = [
            (part.loaded.encoded, slice(ends[0], ends[-1])) for part, ends in zip(parts, bounds, strict=True)
        ]
        ids, mask = _joined([encoded.ids[view] for encoded, view in views], np.uint32), None
        if any(encoded.mask is not None for encoded, _ in views):
            masks = [np.ones(v.stop - v.start, np.uint8) if e.mask is None else e.mask[v] for e, v in views]
            mask = _joined(masks, np.uint8)

        table = np.empty((len(turns), 3), np.int64)
        table[turns] = np.stack([self._starts + self._spans[:, 0], self._lengths, self._spans[:, 0]], axis=1)
        table = table[table[:, LENGTH] > 0]
        if plan.documents_per_row:
            table = fitted(table, plan.row, plan.documents_per_row)
            if len({part.name for part in drawn}) > 1:
                table = _spread(table, self._sources_of(table), plan.row)
        self.pieces = PieceTable(start, ids, mask, table, self._losses(np.full(len(turns), True)))
        self.end: Mark = len(table), 0

    def between(self, start: Mark, stop: Mark) -> NDArray[np.int64]:
        """The pieces from one mark to another."""
        table = self.pieces.table[start[0] : stop[0] + (stop[1] > 0)].copy()
        if stop[1]:
            table[-1, LENGTH] = stop[1]
        if start[1] and len(table):
            table[0] += (0 if table[0, START] == PADDING else start[1], -start[1], start[1])
        return table[table[:, LENGTH] > 0]

    def origins(self, table: NDArray[np.int64]) -> Iterator[tuple[str, dict[str, Any]] | None]:
        """The source and origin of each of these pieces; None for padding."""
        documents = self._documents_of(table)
        parts = self._firsts.searchsorted(documents, "right") - 1
        for start, document, part in zip(table[:, START].tolist(), documents, parts, strict=True):
            if start == PADDING:
                yield None
                continue
            name, feed, (loaded, first, _, _) = self._drawn[part]
            yield name, feed.source.origin(loaded.chunk, first + int(document - self._firsts[part]))

    def source_stats(self, mark: Mark) -> SourceStats:
        """What each source has given before a mark, in this window and all before it."""
        stats = {name: dict(source["stats"]) for name, source in self.pieces.cursor["sources"].items()}
        table = self.between((0, 0), mark)
        table = table[table[:, START] != PADDING]
        parts, count = self._firsts.searchsorted(self._documents_of(table), "right") - 1, len(self._drawn)
        tokens = np.bincount(parts, table[:, LENGTH], count)
        begun = np.bincount(parts[table[:, POSITION] == 0], minlength=count)
        given: Counter[str] = Counter()
        for part in np.flatnonzero(tokens).tolist():
            name = self._drawn[part].name
            given[name] += int(tokens[part])
            stats[name]["tokens"] += int(tokens[part])
            stats[name]["documents"] += int(begun[part])
        # Best fit takes documents from all over the window, so count how far those tokens reach in order.
        for name, _, (loaded, first, _, lengths) in self._drawn:
            if given[name] and (reach := min(given[name], int(lengths.sum()))):
                given[name] -= reach
                last = first + lengths.cumsum().searchsorted(reach)
                epochs = loaded.epoch + (0 if loaded.progress is None else loaded.progress[last])
                stats[name]["epochs"] = max(stats[name]["epochs"], round(float(epochs), 6))
        return stats

    def rest(self, mark: Mark) -> tuple[list[Drawn], Counter[str], str | None]:
        """Takes the window apart at a mark.

        Gives its documents with the spans that are still to come, the losses among those that do not come
        again whole, and the source of the document that the mark cuts through, if it does.
        """
        table = self.between(mark, self.end)
        table = table[table[:, START] != PADDING]
        documents, count = self._documents_of(table), len(self._turns)
        # What is left of a document is one span: best fit moves only its last piece ahead of the others.
        left = np.bincount(documents, table[:, LENGTH], count).astype(np.int64)
        stops = np.zeros(count, np.int64)
        np.maximum.at(stops, documents, table[:, POSITION] + table[:, LENGTH])
        spans = np.where(
            (left == self._lengths)[:, None], self._spans, np.stack([stops - left, stops], axis=1)
        )
        spans[self._turns < self._turns[documents].min(initial=count)] = GONE
        drawn = [
            part._replace(documents=part.documents._replace(spans=spans[low:high]))
            for part, low, high in zip(self._drawn, self._firsts, self._firsts[1:], strict=False)
        ]
        cut = None
        if len(table) and table[0, POSITION] and not self.plan.documents_per_row:
            cut = drawn[self._firsts.searchsorted(documents[0], "right") - 1].name
        return drawn, self._losses(spans[:, 1] != WHOLE[1]), cut

    def _documents_of(self, table: NDArray[np.int64]) -> NDArray[np.int64]:
        return self._starts.searchsorted(table[:, START], "right") - 1

    def _sources_of(self, table: NDArray[np.int64]) -> NDArray[np.intp]:
        numbers = np.unique([part.name for part in self._drawn], return_inverse=True)[1]
        return numbers.repeat(np.diff(self._firsts))[self._documents_of(table)]

    def _losses(self, chosen: NDArray[np.bool_]) -> Counter[str]:
        """The totals of the pass, with the chosen documents. Those that are not whole were counted before."""
        chosen = chosen & (self._spans[:, 1] == WHOLE[1])
        lengths, useless = self._sizes[chosen] - self._spec.shifted, self._unlabelled[chosen]
        losses = count_losses(lengths, self.plan.row, self._spec.overlong, useless)
        return Counter(self._earlier_losses) + losses


def _spread(table: NDArray[np.int64], sources: NDArray[np.intp], row: int) -> NDArray[np.int64]:
    """Reorders fitted rows so that each kind of row is spread evenly, and with it each source.

    Best fit fills the gaps between long documents with short ones, so a source of short documents would
    otherwise come in bursts. A row's kind is its largest source, and how many eighths of the row that has.
    """
    rows, count = offsets_of(table[:, LENGTH])[:-1] // row, int(sources.max(initial=0)) + 1
    tokens = table[:, LENGTH] * (table[:, START] != PADDING)
    cells = np.bincount(rows * count + sources, tokens, (rows.max(initial=0) + 1) * count).reshape(-1, count)
    kinds = 9 * cells.argmax(axis=1) + 8 * cells.max(axis=1).astype(np.int64) // row
    sizes = np.bincount(kinds)
    earlier = np.argsort(np.argsort(kinds, kind="stable")) - offsets_of(sizes)[kinds]
    times = (earlier + scattered(1, len(sizes))[kinds] / 2**64) / sizes[kinds]
    table = table[np.argsort(np.argsort(np.argsort(times, kind="stable"))[rows], kind="stable")]
    return table


def _joined(arrays: Sequence[NDArray[Any]], dtype: type) -> NDArray[Any]:
    return arrays[0] if len(arrays) == 1 else np.concatenate([np.zeros(0, dtype), *arrays])

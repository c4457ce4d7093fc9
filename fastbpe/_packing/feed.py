"""One source's encoded documents, waiting for their turn in the global order.

A feed's saved place is a chunk's cursor and the index of a document in it. After a resume with other
settings, some later documents may have been given out already, or parts of them. For those the place also
lists the *span* that is still to come: a start and a stop, counted in positions.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastbpe._corpus.global_shuffle import Budget
from fastbpe._corpus.ordering import Cursor, epoch_of
from fastbpe._corpus.sharding import WorkerInfo
from fastbpe._packing.batch_spec import BatchSpec
from fastbpe._packing.chunk_encoder import EncodedChunk
from fastbpe._packing.document_source import Chunk
from fastbpe._packing.pieces import kept_lengths
from fastbpe._packing.record_encoder import unlabelled
from fastbpe._packing.whole_sources import WholeSource

if TYPE_CHECKING:
    from numpy.typing import NDArray

WHOLE = (0, -1)  # the span of a document that has not been touched
GONE = (0, 0)


@dataclass(frozen=True, eq=False)
class LoadedChunk:
    cursor: Cursor
    chunk: Chunk
    encoded: EncodedChunk
    epoch: int  # counted from the first of this pass
    progress: NDArray[np.float64] | None  # the fraction of the epoch at each document's end, if known
    skipped: int  # the source's bad records so far, with this chunk's


class Documents(NamedTuple):
    """Consecutive documents of one chunk, from number `first` on."""

    loaded: LoadedChunk
    first: int
    spans: NDArray[np.int64]
    lengths: NDArray[np.int64]  # the positions that each is to give

    def cut(self, count: int) -> tuple[Documents, Documents]:
        return (
            Documents(self.loaded, self.first, self.spans[:count], self.lengths[:count]),
            Documents(self.loaded, self.first + count, self.spans[count:], self.lengths[count:]),
        )


def start_place(budget: Budget) -> dict[str, Any]:
    return {"cursor": None, "next": 0, "spans": [], "skipped": 0, "budget": list(budget)}


class Feed:
    """It opens its source when it is first refilled, so a source with no weight costs nothing."""

    row: int
    max_epochs: float

    def __init__(
        self, source: WholeSource, spec: BatchSpec, epoch: int, endless: bool, place: dict[str, Any]
    ) -> None:
        self.source, self._spec, self._first_epoch, self._endless = source, spec, epoch, endless
        self._stream = self._load(place)
        self._again: deque[LoadedChunk] = deque()  # loaded, and then put back
        self._move_to(place)

    def _move_to(self, place: dict[str, Any]) -> None:
        self._place = place  # until the first refill
        self._later_spans = np.array(place["spans"], np.int64).reshape(-1, 2)  # of chunks not yet loaded
        self._waiting: Documents | None = None
        self.ended = False

    @property
    def epoch(self) -> int:
        """That of the next document, as far as is known."""
        if self._waiting is not None:
            return self._waiting.loaded.epoch
        return self._epoch_at(self._place["cursor"]) if self._place["cursor"] else 0

    @property
    def skipped(self) -> int:
        return int(self._place["skipped"]) if self._waiting is None else self._waiting.loaded.skipped

    def save(self) -> dict[str, Any]:
        if self._waiting is None:
            return self._place
        return self._place_of(self._waiting, [self._waiting.spans, self._later_spans])

    def reopen(self) -> bool:
        """Loads the chunk at the saved place. False if there is none, or it is loaded already."""
        if self.ended or self._waiting is not None or self._place["cursor"] is None:
            return False
        self._next_chunk()
        return True

    def refill(self) -> bool:
        """Loads chunks until a document waits. False if the source has ended."""
        while not self.ended and (self._waiting is None or not len(self._waiting.lengths)):
            self._next_chunk()
        return not self.ended

    def allowed(self) -> NDArray[np.int64]:
        """The lengths of the waiting documents, as far as `max_epochs` goes."""
        if self._waiting is None:
            return np.zeros(0, np.int64)
        loaded, first, _, lengths = self._waiting
        room = self.max_epochs - loaded.epoch
        if room >= 1:
            return lengths
        if room <= 0 or loaded.progress is None:
            return lengths[:0]
        return lengths[: loaded.progress[first:].searchsorted(room, "right")]

    def take(self, count: int) -> Documents:
        assert self._waiting is not None
        taken, self._waiting = self._waiting.cut(count)
        return taken

    def put_back(self, taken: Sequence[Documents]) -> None:
        """Returns the latest documents taken, with new spans. Their lengths are worked out anew."""
        if self._waiting is None:
            return
        parts = [*taken, self._waiting]
        self._again.extendleft(reversed(dict.fromkeys(part.loaded for part in parts)))
        self._move_to(self._place_of(parts[0], [*(part.spans for part in parts), self._later_spans]))

    def close(self) -> None:
        self._stream.close()

    def _next_chunk(self) -> None:
        loaded = self._again.popleft() if self._again else next(self._stream, None)
        self.ended = loaded is None
        if loaded is not None:
            self._waiting = self._documents(loaded, self._place["next"] if self._waiting is None else 0)

    def _place_of(self, documents: Documents, spans: list[NDArray[np.int64]]) -> dict[str, Any]:
        joined = np.concatenate(spans)
        touched = np.flatnonzero(joined[:, 1] != WHOLE[1])
        return {
            **self._place,
            "cursor": documents.loaded.cursor,
            "next": documents.first,
            "spans": joined[: touched.max(initial=-1) + 1].ravel().tolist(),
            "skipped": documents.loaded.skipped,
        }

    def _documents(self, loaded: LoadedChunk, first: int) -> Documents:
        lengths = np.diff(loaded.encoded.offsets[first:]) - self._spec.shifted
        spans = np.full((len(lengths), 2), WHOLE, np.int64)
        known, self._later_spans = np.split(self._later_spans, [len(spans)])
        spans[: len(known)] = known
        whole = spans[:, 1] == WHOLE[1]
        kept = kept_lengths(
            lengths * whole, self.row, self._spec.overlong, lambda index: loaded.chunk.name(first + index)
        )
        kept = kept * ~unlabelled(loaded.encoded, self.row, self._spec.shifted)[first:]
        return Documents(loaded, first, spans, np.where(whole, kept, spans[:, 1] - spans[:, 0]))

    def _epoch_at(self, cursor: Cursor) -> int:
        return max(epoch_of(cursor) - self._first_epoch, 0)

    def _load(self, place: dict[str, Any]) -> Generator[LoadedChunk, None, None]:
        chunks = self.source.chunks(
            self._first_epoch, place["cursor"], self._endless, Budget(*place["budget"])
        )
        skipped, counted, useful_epoch = place["skipped"], place["cursor"] is not None, self.epoch
        for cursor, read in chunks:
            chunk, encoded = self.source.encode(read)
            skipped += 0 if counted else chunk.block.skipped
            loaded = LoadedChunk(cursor, chunk, encoded, self._epoch_at(cursor), None, skipped)
            if shares := self.source.progress(cursor, chunk):
                ends = encoded.offsets[1:] / max(encoded.offsets[-1], 1)
                loaded = replace(loaded, progress=shares[1] - (shares[1] - shares[0]) * (1 - ends))
            lengths = np.diff(encoded.offsets) - self._spec.shifted
            longest = self.row if self._spec.overlong == "drop" else math.inf
            labelled = ~unlabelled(encoded, self.row, self._spec.shifted)
            if ((lengths > 0) & (lengths <= longest) & labelled).any():
                useful_epoch = loaded.epoch
            elif loaded.epoch - useful_epoch > WorkerInfo().max_empty_epochs:
                return
            counted = False
            yield loaded

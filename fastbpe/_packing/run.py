"""One pass over a source, from a place."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing

from fastbpe._packing.batch_spec import Batch, BatchSpec
from fastbpe._packing.checkpoint import PackerPosition
from fastbpe._packing.pieces import PieceTable


class Run:
    def __init__(self, place: PackerPosition) -> None:
        self.place = place  # moves only as a batch goes out, so an error leaves it where it was

    def batches(
        self, stretches: Generator[PieceTable, None, None], layout: BatchSpec, steps: int | None
    ) -> Iterator[Batch]:
        """`stretches` starts at the place's cursor."""
        place, filler = self.place, layout.filler()
        stats = dict(place.stats)
        if place.finished or (steps is not None and stats["batches"] >= steps):
            return

        def take(pieces: PieceTable) -> Batch:
            arrays, bounds, padding, documents = filler.take()
            stats["batches"] += 1
            stats["documents"] += documents
            stats["tokens"] += layout.size - padding
            stats["padding"] += padding
            self.place = PackerPosition(
                place.epoch, dict(stats), pieces.cursor, filler.piece, filler.offset, pieces.checksum
            )
            return layout.batch(arrays, bounds)

        with closing(stretches):
            pieces = next(stretches, None)
            resumed = place.cursor is not None
            if resumed and (pieces is None or pieces.checksum != place.content):
                raise ValueError(
                    "the state belongs to another run: the source has other documents at its place"
                )
            last = pieces
            while pieces is not None:
                filler.load(
                    pieces.ids,
                    pieces.mask,
                    pieces.table,
                    *((place.piece, place.offset) if resumed else (0, 0)),
                )
                for name, count in () if resumed else pieces.losses.items():
                    stats[name] += count
                while filler.fill():
                    yield take(pieces)
                    if stats["batches"] == steps:
                        return
                last, pieces, resumed = pieces, next(stretches, None), False

        if last is not None and filler.filled and not layout.drop_last:
            yield take(last)
        if steps is None:
            stats["leftover_tokens"] += filler.filled - filler.padding
            self.place = PackerPosition(place.epoch, stats, finished=True)
        elif stats["batches"] < steps:
            raise ValueError(
                f"the source ran out after {stats['batches']} of {steps} steps: "
                "it has no usable documents, or cannot be read again"
            )

"""One pass over a source, from its start or from a checkpoint."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing

from fastbpe._packing.batch_spec import Batch, BatchSpec
from fastbpe._packing.checkpoint import PackerPosition
from fastbpe._packing.pieces import PieceTable


class Run:
    def __init__(self, position: PackerPosition) -> None:
        self.position = position  # advances only when a batch is given out, never on an error

    def batches(
        self, tables: Generator[PieceTable, None, None], spec: BatchSpec, steps: int | None
    ) -> Iterator[Batch]:
        """`tables` starts at the position's cursor."""
        position, filler = self.position, spec.filler()
        stats = dict(position.stats)
        if position.finished or (steps is not None and stats["batches"] >= steps):
            return

        def take(pieces: PieceTable) -> Batch:
            arrays, bounds, padding, documents = filler.take()
            stats["batches"] += 1
            stats["documents"] += documents
            stats["tokens"] += spec.size - padding
            stats["padding"] += padding
            self.position = PackerPosition(
                position.epoch, dict(stats), pieces.cursor, filler.piece, filler.offset, pieces.checksum
            )
            return spec.batch(arrays, bounds)

        with closing(tables):
            pieces = next(tables, None)
            resumed = position.cursor is not None
            if resumed and (pieces is None or pieces.checksum != position.content):
                raise ValueError(
                    "the state belongs to another run: the source has other documents at its place"
                )
            last = pieces
            while pieces is not None:
                filler.load(
                    pieces.ids,
                    pieces.mask,
                    pieces.table,
                    *((position.piece, position.offset) if resumed else (0, 0)),
                )
                for name, count in () if resumed else pieces.losses.items():
                    stats[name] += count
                while filler.fill():
                    yield take(pieces)
                    if stats["batches"] == steps:
                        return
                last, pieces, resumed = pieces, next(tables, None), False

        if last is not None and filler.filled and not spec.drop_last:
            yield take(last)
        if steps is None:
            stats["leftover_tokens"] += filler.filled - filler.padding
            self.position = PackerPosition(position.epoch, stats, finished=True)
        elif stats["batches"] < steps:
            raise ValueError(
                f"the source ran out after {stats['batches']} of {steps} steps: "
                "it has no usable documents, or cannot be read again"
            )

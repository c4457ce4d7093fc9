"""Decides which ids go into batches, and in what order."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from fastbpe._corpus.ordering import Cursor, epoch_of
from fastbpe._corpus.sharding import WorkerInfo
from fastbpe._documents.block import offsets_of
from fastbpe._documents.records import gather
from fastbpe._packing.batch_spec import BatchSpec
from fastbpe._packing.batches import fit_rows
from fastbpe._packing.chunk_encoder import EncodedChunk
from fastbpe._packing.record_encoder import unlabelled
from fastbpe._packing.sources import Chunk, Chunks
from fastbpe._util.lazy import cached_property

if TYPE_CHECKING:
    from numpy.typing import NDArray

Encode = Callable[[Chunk], tuple[Chunk, EncodedChunk]]
START, LENGTH, POSITION = range(3)  # the columns of a table of pieces
PADDING = -1  # as a start
# Best fit leaves about half a row empty in each look-ahead, so a look-ahead spans many rows.
LOOK_AHEAD_ROWS = 512
LEAST_LOOK_AHEAD = 1 << 21  # positions


@dataclass(eq=False)
class PieceTable:
    """A run of pieces. Reading from its cursor rebuilds it, so a checkpoint can point into it."""

    cursor: Cursor
    ids: NDArray[np.uint32]
    mask: NDArray[np.uint8] | None
    table: NDArray[np.int64]
    losses: Counter[str]

    @cached_property
    def positions(self) -> int:
        return int(self.table[:, LENGTH].sum())

    @cached_property
    def checksum(self) -> int:
        """Of the pieces' lengths and a sample of their ids."""
        sample = self.ids[:: len(self.ids) // 256 + 1]
        return zlib.crc32(sample.tobytes(), zlib.crc32(self.table[:, LENGTH].tobytes()))


def look_ahead(row: int) -> int:
    """How many positions best fit arranges at a time."""
    return max(min(LOOK_AHEAD_ROWS * row, 1 << 26), 32 * row, LEAST_LOOK_AHEAD)


def piece_tables(
    chunks: Chunks, encode: Encode, spec: BatchSpec, worker: WorkerInfo
) -> Generator[PieceTable, None, None]:
    tables = _chunk_tables(chunks, encode, spec, worker)
    if spec.strategy == "concat":
        yield from tables
        return
    wanted = look_ahead(spec.row)
    window: list[PieceTable] = []
    held = 0
    for pieces in tables:
        # Rows are reordered within a look-ahead, so one that spanned two epochs would mix them.
        if window and epoch_of(pieces.cursor) != epoch_of(window[0].cursor):
            yield _best_fit(window, spec)
            window, held = [], 0
        window.append(_compact(pieces, spec.shifted))
        held += max(pieces.positions, 64)
        if held >= wanted:
            yield _best_fit(window, spec)
            window, held = [], 0
    if window:
        yield _best_fit(window, spec)


def _chunk_tables(
    chunks: Chunks, encode: Encode, spec: BatchSpec, worker: WorkerInfo
) -> Iterator[PieceTable]:
    """A table of whole documents for each chunk. Stops if many epochs in a row give no positions."""
    empty_epochs = epoch = 0
    for cursor, chunk in chunks:
        pieces = _whole_documents(cursor, *encode(chunk), spec)
        empty_epochs = 0 if pieces.positions else empty_epochs + (epoch_of(cursor) != epoch)
        epoch = epoch_of(cursor)
        if empty_epochs > worker.max_empty_epochs:
            return
        yield pieces


def _whole_documents(cursor: Cursor, chunk: Chunk, tokens: EncodedChunk, spec: BatchSpec) -> PieceTable:
    table = np.zeros((len(chunk), 3), np.int64)
    table[:, START] = tokens.offsets[:-1]
    lengths = table[:, LENGTH] = np.diff(tokens.offsets) - spec.shifted
    useless = unlabelled(tokens, spec.row, spec.shifted)
    losses = count_losses(lengths, spec.row, spec.overlong, useless)
    losses["skipped_records"] = chunk.block.skipped
    table[:, LENGTH] = kept_lengths(lengths, spec.row, spec.overlong, chunk.name) * ~useless
    return PieceTable(cursor, tokens.ids, tokens.mask, table[table[:, LENGTH] > 0], losses)


def kept_lengths(
    lengths: NDArray[np.int64], row: int, overlong: str, name: Callable[[int], str]
) -> NDArray[np.int64]:
    """How many positions are left of documents of these lengths, by the Packer's option `overlong`."""
    if overlong == "raise" and len(found := np.flatnonzero(lengths > row)):
        raise ValueError(
            f"{name(int(found[0]))} needs {lengths[found[0]]} positions, "
            f'but a row has {row}: pass overlong="split", "truncate" or "drop"'
        )
    if overlong in ("truncate", "drop"):
        lengths = np.where(lengths > row, row if overlong == "truncate" else 0, lengths)
    return np.maximum(lengths, 0)


def count_losses(
    lengths: NDArray[np.int64], row: int, overlong: str, useless: NDArray[np.bool_]
) -> Counter[str]:
    """What documents of these lengths add to the Packer's stats. The `useless` have no label."""
    losses = Counter(empty_documents=int(np.count_nonzero(lengths <= 0)))
    if len(dropped := lengths[useless & (lengths > 0)]):
        losses.update(dropped_documents=len(dropped), dropped_tokens=int(dropped.sum()))
        lengths = lengths[~useless]
    too_long = lengths[lengths > row]
    if overlong == "split":
        losses["split_documents"] = len(too_long)
    elif len(too_long):
        loss, kept = ("truncated", row) if overlong == "truncate" else ("dropped", 0)
        losses[f"{loss}_documents"] += len(too_long)
        losses[f"{loss}_tokens"] += int((too_long - kept).sum())
    return losses


def prefetch_size(pieces: PieceTable) -> int:
    """What a table counts against the prefetch budget. Dropped ids and empty tables take memory too."""
    return max(pieces.positions, len(pieces.ids) // 2, 64)


def _compact(pieces: PieceTable, shift: int) -> PieceTable:
    """Frees the ids that were truncated or dropped, so that the look-ahead's memory stays bounded."""
    if 2 * pieces.positions >= len(pieces.ids):
        return pieces
    table = pieces.table.copy()
    starts, stops = table[:, START], table[:, START] + table[:, LENGTH] + shift
    mask = None if pieces.mask is None else gather(pieces.mask, starts, stops)[0]
    ids, offsets = gather(pieces.ids, starts, stops)
    table[:, START] = offsets[:-1]
    return replace(pieces, ids=ids, mask=mask, table=table)


def _best_fit(window: Sequence[PieceTable], spec: BatchSpec) -> PieceTable:
    bases = offsets_of(np.array([len(pieces.ids) for pieces in window]))
    table = np.concatenate(
        [pieces.table + np.array([base, 0, 0]) for pieces, base in zip(window, bases, strict=False)]
    )
    table = fitted(table, spec.row, spec.documents_per_row)
    masks = [pieces.mask for pieces in window if pieces.mask is not None]
    ids = np.concatenate([pieces.ids for pieces in window])
    losses = sum((pieces.losses for pieces in window), Counter[str]())
    return PieceTable(window[0].cursor, ids, np.concatenate(masks) if masks else None, table, losses)


def fitted(table: NDArray[np.int64], row: int, documents_per_row: int) -> NDArray[np.int64]:
    """Fits a table of documents into whole rows, and pads each row."""
    parts = -(-table[:, LENGTH] // row)
    table = table.repeat(parts, axis=0)
    earlier = (np.arange(len(table)) - offsets_of(parts)[:-1].repeat(parts)) * row
    table[:, POSITION] += earlier
    table[:, START] += earlier
    table[:, LENGTH] = np.minimum(table[:, LENGTH] - earlier, row)

    # Rows keep the source order of their longest pieces, so batches do not go from long to short.
    owners = fit_rows(table[:, LENGTH], row, documents_per_row)
    used = np.bincount(owners, table[:, LENGTH]).astype(np.int64)
    short = np.flatnonzero((used > 0) & (used < row))
    padding = np.stack([np.full_like(short, PADDING), row - used[short], np.zeros_like(short)], axis=1)
    pieces: NDArray[np.int64] = np.concatenate([table, padding])
    return pieces[np.argsort(np.concatenate([owners, short]), kind="stable")]

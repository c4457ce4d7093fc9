"""The shape of a batch, and its keys."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbpe._packing.batches import Filler
from fastbpe._util.checks import check_choice, check_integer

if TYPE_CHECKING:
    from numpy.typing import NDArray

Batch = dict[str, Any]
MAX_POSITIONS = 2**31 - 1  # cu_seqlens is int32


@dataclass
class BatchSpec:
    """The Packer's options of these names, checked."""

    batch_size: int | None
    seq_len: int | None
    max_tokens: int | None
    max_pieces: int | None
    mask_documents: bool
    flatten: bool
    labels: str
    strategy: str
    overlong: str
    drop_last: bool
    pad: int

    def __post_init__(self) -> None:
        for name in ("batch_size", "seq_len", "max_tokens", "max_pieces"):
            if (value := getattr(self, name)) is not None:
                setattr(self, name, check_integer(name, value, 1, MAX_POSITIONS))
        check_choice("labels", self.labels, ("shifted", "unshifted"))
        check_choice("strategy", self.strategy, ("concat", "best_fit"))
        check_choice("overlong", self.overlong, ("split", "truncate", "drop", "raise"))
        self.shifted = self.labels == "shifted"
        if self.flatten and self.shifted and not self.mask_documents:
            raise ValueError("flatten=True needs mask_documents=True")
        if not ((self.batch_size and self.seq_len) or (self.flatten and self.max_tokens)):
            raise ValueError("give both batch_size and seq_len, or else max_tokens with flatten=True")
        self.size = self.max_tokens or (self.batch_size or 0) * (self.seq_len or 0)
        check_integer("batch_size * seq_len", self.size, 1, MAX_POSITIONS)
        lines = 1 if self.flatten else self.batch_size or 1
        if self.size % lines:
            raise ValueError(f"max_tokens={self.size} is not a multiple of batch_size={lines}")
        self.shape = (lines, self.size // lines)
        # A document that is longer than a row is overlong.
        self.row = min(self.seq_len or self.size, self.size) if self.flatten else self.shape[1]
        if self.strategy == "best_fit" and self.size % self.row:
            raise ValueError(f"best_fit needs max_tokens={self.size} to be a multiple of seq_len={self.row}")
        # Only in the default layout does a piece run on into the next row.
        self.longest_piece = self.size if self.shifted and self.strategy == "concat" else self.row
        if self.max_pieces and not self.flatten:
            raise ValueError("max_pieces needs flatten=True")
        if self.max_pieces:  # room in each row for a document and for padding
            check_integer("max_pieces", self.max_pieces, 2 * -(-self.size // self.longest_piece))

    @property
    def documents_per_row(self) -> int:
        """The most documents that best fit may put into a row."""
        return self.max_pieces // (self.size // self.row) - 1 if self.max_pieces else self.row

    def filler(self) -> Filler:
        with_positions = self.mask_documents or not self.shifted
        return Filler(
            self.size, self.longest_piece, self.shifted, with_positions, self.pad, self.max_pieces or 0
        )

    def batch(self, arrays: list[NDArray[np.int64]], bounds: NDArray[np.int32]) -> Batch:
        """Names what a Filler gives, and adds what follows from the pieces' bounds."""
        batch: Batch = {"input_ids": arrays[0].reshape(self.shape), "labels": arrays[1].reshape(self.shape)}
        if len(arrays) == 2:
            return batch
        batch["position_ids"] = arrays[2].reshape(self.shape)
        lengths = bounds[1:] - bounds[:-1]
        if self.shifted or self.flatten:
            numbers = np.arange(len(lengths), dtype=np.int64 if self.shifted else np.int32)
            batch["document_ids" if self.shifted else "seq_idx"] = numbers.repeat(lengths).reshape(self.shape)
        if not self.flatten:
            return batch
        longest = int(lengths.max())
        if self.max_pieces:  # nothing that a compiler could specialize on may vary
            bounds = np.append(bounds, np.full(self.max_pieces - len(lengths), self.size, np.int32))
            longest = self.longest_piece
        if self.shifted:
            batch.update(cu_seqlens=bounds, max_seqlen=longest)
        else:
            batch.update(
                cu_seq_lens_q=bounds, cu_seq_lens_k=bounds, max_length_q=longest, max_length_k=longest
            )
        return batch

"""Turns a chunk of documents into ids, with their BOS, EOS and loss mask."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from fastbpe._documents.block import Block
from fastbpe._documents.records import gather
from fastbpe._encoding import encoding_internals
from fastbpe._encoding.internals import framed
from fastbpe._packing.sources import Chunk
from fastbpe._packing.span_masks import SpanMarker
from fastbpe._shards.delimiters import delimit
from fastbpe._util.checks import check_integer
from fastbpe._util.text import as_str

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from fastbpe._encoding import Encoding, FlatIds

MAX_ID = 2**32 - 1


class EncodedChunk(NamedTuple):
    ids: NDArray[np.uint32]
    offsets: NDArray[np.int64]
    mask: NDArray[np.uint8] | None  # beside the ids: 1 where the model is to predict one


def token_id(name: str, token: int | str | None, encoding: Encoding | None) -> int | None:
    if token is None:
        return None
    if encoding is not None:
        return encoding_internals(encoding).token_id(token, name)
    if isinstance(token, str):
        raise ValueError(f"{name}={token!r} is text, which needs an encoding: pass one, or an id")
    return check_integer(name, token, 0, MAX_ID)


@dataclass(frozen=True)
class ChunkEncoder:
    encoding: Encoding | None
    bos: int | None
    eos: int | None
    allowed_special: Literal["all"] | frozenset[str]
    add_special_tokens: bool
    num_threads: int | None

    def identity(self) -> dict[str, Any]:
        return {
            "vocabulary": None if self.encoding is None else encoding_internals(self.encoding).fingerprint,
            "bos": self.bos,
            "eos": self.eos,
            "allowed_special": "all" if self.allowed_special == "all" else sorted(self.allowed_special),
            "add_special_tokens": self.add_special_tokens,
        }

    def __call__(self, chunk: Chunk) -> EncodedChunk:
        block = chunk.block
        if not len(block):
            return EncodedChunk(
                np.zeros(0, np.uint32), block.offsets, None if block.masks is None else np.zeros(0, np.uint8)
            )
        flat = None
        if chunk.texts or not block.holds_ids:
            flat = self._encode(chunk, list(chunk.texts.values()) if block.holds_ids else block.texts())
        if flat is not None and len(flat) == len(block):
            ids, offsets = flat.ids, flat.offsets
        else:
            ids, offsets = self._delimit(chunk)
            if flat is not None:
                both = Block.join([Block(ids, offsets), Block(flat.ids, flat.offsets)])
                order = np.arange(len(block))
                order[list(chunk.texts)] = np.arange(len(block), len(both))
                ids, offsets = gather(both.data, both.offsets[order], both.offsets[order + 1])
        return EncodedChunk(
            ids, offsets, None if block.masks is None else self._mask(chunk, block.masks, offsets, flat)
        )

    def _encode(self, chunk: Chunk, texts: Any) -> FlatIds:
        if self.encoding is None:
            raise TypeError(f"{chunk.name(next(iter(chunk.texts), 0))} is text: give the Packer an encoding")
        try:
            return self.encoding.encode_flat(
                texts,
                num_threads=self.num_threads,
                bos=self.bos,
                eos=self.eos,
                allowed_special=self.allowed_special,
                add_special_tokens=self.add_special_tokens,
                spans=chunk.block.masks is not None,
            )
        except ValueError:  # the encoder numbers documents within the chunk
            for index, text in chunk.texts.items():
                as_str(text, chunk.name(index))
            raise

    def _delimit(self, chunk: Chunk) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
        data, offsets = chunk.block.data, chunk.block.offsets
        limit = MAX_ID if self.encoding is None else self.encoding.max_token_value
        unchecked = len(data) and (data.dtype.kind == "i" or np.iinfo(data.dtype).max > limit)
        if unchecked and not 0 <= int(data.min()) <= int(data.max()) <= limit:
            wide = data.astype(np.int64)
            at = np.flatnonzero((wide < 0) | (wide > limit))[0]
            name = chunk.name(int(np.searchsorted(offsets, at, "right")) - 1)
            raise ValueError(f"{name}: id {data[at]} is not between 0 and {limit}")
        ids = np.require(data, np.uint32, ["C", "A"])
        if self.bos is None and self.eos is None:
            return ids, offsets
        bos, eos = ([] if token is None else [token] for token in (self.bos, self.eos))
        # Some shards store the delimiter at a document's other end, where it would meet its neighbour's.
        stored = [(bos, eos), (eos, []), ([], bos)] if chunk.delimited else []
        return delimit(ids, offsets, (bos, eos), stored)

    def _mask(
        self, chunk: Chunk, masks: Sequence[Any], offsets: NDArray[np.int64], flat: FlatIds | None
    ) -> NDArray[np.uint8]:
        """The loss mask. A BOS is never trained on; an EOS is if the document's last id is.

        `flat` has the documents that were texts, with their spans.
        """
        block, mask = chunk.block, np.zeros(offsets[-1], np.uint8)
        firsts: dict[int, int] = {}  # where each text's ids start in `flat`
        if flat is not None and flat.spans is not None:
            marker = SpanMarker(mask, flat.spans)
            indexes = chunk.texts if block.holds_ids else range(len(block))
            firsts = dict(zip(indexes, flat.offsets[:-1].tolist(), strict=True))
        frames = self._frame(False), self._frame(True)
        for index, (given, (start, end)) in enumerate(zip(masks, pairwise(offsets.tolist()), strict=True)):
            is_text = index in firsts
            before, after = frames[is_text]
            start, count = start + before, end - start - before - after
            if is_text and marker.mark(given, firsts[index] + before, start, count, after):
                continue
            try:
                given = np.asarray(given)
                if is_text and (given.shape[1:] == (2,) or given.shape == (0,)):
                    length = _characters(chunk, index)
                    if not marker.mark(given.tolist(), firsts[index] + before, start, count, after, length):
                        raise ValueError(f"spans must be integers, with 0 <= start <= end <= {length}")
                else:
                    mask[start : start + count] = _checked_flags(given, count, is_text)
                    mask[start + count : end] = mask[start + count - 1] if count else 0
            except ValueError as error:
                raise ValueError(f"{chunk.name(index)}: bad mask: {error}") from None
        return mask

    def _frame(self, is_text: bool) -> tuple[int, int]:
        """How many ids go before a document's own, and how many after."""
        template = (
            encoding_internals(self.encoding).template(self.add_special_tokens)
            if self.encoding and is_text
            else ((), ())
        )
        before, after = framed(template, self.bos, self.eos)
        return len(before), len(after)


def _characters(chunk: Chunk, index: int) -> int:
    block = chunk.block
    if block.holds_ids:
        return len(as_str(chunk.texts[index], index))
    return len(as_str(block.data.data[block.offsets[index] : block.offsets[index + 1]], index))


def _checked_flags(given: NDArray[Any], count: int, is_text: bool) -> NDArray[Any]:
    if given.shape != (count,) or given.dtype.kind not in "biuf" or ((given != 0) & (given != 1)).any():
        other = ", or a list of [start, end] spans" if is_text else ""
        raise ValueError(f"expected a 0 or 1 for each of its {count} ids{other}")
    return given

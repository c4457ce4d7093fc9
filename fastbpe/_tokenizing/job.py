"""All that decides a job's output: its units of text, how they are encoded, and where shards end."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbpe._corpus.corpus import corpus_internals
from fastbpe._corpus.sharding import describe
from fastbpe._documents.block import Block, scattered
from fastbpe._encoding import encoding_internals
from fastbpe._encoding.internals import framed
from fastbpe._shards.delimiters import delimit
from fastbpe._shards.shard_formats import SHARD_FORMATS, ShardFormat
from fastbpe._shards.writer import ShardWriter

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from fastbpe._corpus.corpus import Corpus
    from fastbpe._documents.reader import Unit
    from fastbpe._encoding import Encoding

SPLITS = ("train", "val")
_HUGE_BLOCK = 8 << 20  # such a block is one long document, which the encoder splits among threads


@dataclass(frozen=True)
class Settings:
    """As the manifest records them."""

    format: str
    dtype: str
    shard_size: int | None
    validation: float
    bos: int | None
    eos: int
    allowed_special: list[str]
    add_special_tokens: bool
    field: str
    input_format: str | None
    separator: str | int | None

    @property
    def shard_format(self) -> ShardFormat:
        return SHARD_FORMATS[self.format]

    @property
    def splits(self) -> tuple[str, ...]:
        return SPLITS if self.validation else SPLITS[:1]

    def shard_name(self, split: str, number: int) -> str:
        return split if self.shard_size is None else f"{split}_{number:06d}"

    def writer(self, stem: str, documents: int = 0, tokens: int = 0) -> ShardWriter:
        return ShardWriter(self.shard_format, self.dtype, stem, documents, tokens)

    def members(self, split: str, first: int, count: int) -> NDArray[np.int64]:
        """Which of `count` documents, from the corpus's number `first` on, belong to a split."""
        held_out = scattered(first + 1, count) < np.uint64(int(self.validation * 2**64))
        return np.flatnonzero(held_out == (split == "val"))

    def select(self, split: str, first: int, block: Block) -> Block:
        return block.take(self.members(split, first, len(block))) if self.validation else block

    def fitting(self, offsets: NDArray[np.int64], start: int, tokens: int) -> int:
        """The end of the run of documents from `start` that fits a shard which has `tokens` ids already.

        A document that is longer than a whole shard gets one to itself.
        """
        if self.shard_size is None:
            return len(offsets) - 1
        stop = int(np.searchsorted(offsets, int(offsets[start]) + self.shard_size - tokens, "right")) - 1
        return max(stop, start if tokens else start + 1)


class BlockEncoder:
    """Turns blocks of text into blocks of ids as they are stored, delimiters included."""

    def __init__(self, encoding: Encoding, settings: Settings) -> None:
        self._encoding, self._dtype, self._eos = encoding, settings.dtype, settings.eos
        self._selection = encoding_internals(encoding).select(settings.allowed_special)
        before, after = framed(
            encoding_internals(encoding).template(settings.add_special_tokens), settings.bos, settings.eos
        )
        if settings.shard_format.delimiter_first:
            before, after = framed((before, after[:-1]), settings.eos, None)
        self._before, self._after = before, after

    def __call__(self, block: Block, threads: int) -> Block:
        if not len(block):
            ids, offsets = block.data, block.offsets
        elif block.holds_ids:
            ids, offsets = self._delimit(block)
        else:
            threads = threads if len(block.data) > _HUGE_BLOCK else 1
            ids, offsets = encoding_internals(self._encoding).router.encode_flat(
                block.texts(), self._selection, threads, self._before, self._after
            )
        return Block(ids.astype(self._dtype, copy=False), offsets, block.skipped)

    def _delimit(self, block: Block) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """Documents from other shards lose the delimiters that they have, and get ours."""
        if (largest := int(block.data.max(initial=0))) > self._encoding.max_token_value:
            raise ValueError(f"the input shards hold the id {largest}, which {self._encoding.name} has not")
        stored = (self._eos, *self._before), (*self._after, self._eos)
        ids = block.data.astype(self._dtype, copy=False)
        return delimit(ids, block.offsets, (self._before, self._after), [stored])


class Job:
    """Saved progress counts units and parts, so a change to their sizes needs a new folder.VERSION."""

    def __init__(self, encoding: Encoding, corpus: Corpus, settings: Settings, threads: int) -> None:
        self.encoding, self.settings, self.threads = encoding, settings, threads
        self.encoder = BlockEncoder(encoding, settings)
        self._corpus = corpus
        self._files = [reader.file for reader in corpus_internals(corpus).readers]
        self.size = sum(file.size for file in self._files)
        # Enough parts for a cluster, whatever its size. Each unit of a remote file is a request.
        self._part_bytes = min(max(self.size >> 8, 1 << 16), 1 << 28)
        remote = any(file.remote for file in self._files)
        self._unit_bytes = min(self._part_bytes, 1 << 25 if remote else 1 << 22)

    def units(self) -> Iterator[Unit]:
        return corpus_internals(self._corpus).units(self._unit_bytes)

    def parts(self) -> Iterator[list[Unit]]:
        units, size = [], 0
        for unit in self.units():
            units.append(unit)
            size += unit.size
            if 2 * size > 2 * self._part_bytes - self._unit_bytes:
                yield units
                units, size = [], 0
        if units:
            yield units

    def head(self) -> dict[str, Any]:
        """The part of the manifest that is known beforehand. It holds no path and no time."""
        encoding = self.encoding
        return {
            "vocabulary": {"name": encoding.name, "fingerprint": encoding_internals(encoding).fingerprint},
            "settings": vars(self.settings),
            "inputs": {
                "files": [{"name": file.name, "bytes": file.size} for file in self._files],
                "sample": describe(corpus_internals(self._corpus).readers)["checksum of sampled content"],
            },
        }

    def times(self) -> list[int]:
        """When each input was last written; 0 for a remote one."""
        return [0 if file.remote else os.stat(file.path).st_mtime_ns for file in self._files]

    def touched_after(self, nanoseconds: int) -> bool:
        """Whether an input changed after this time. Unlike mtime, ctime also shows `mv` and `cp -p`."""
        return any(os.stat(file.path).st_ctime_ns >= nanoseconds for file in self._files if not file.remote)

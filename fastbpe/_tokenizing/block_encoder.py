"""Turns blocks of documents into the ids that shards store."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from fastbpe._core.pages import Pages
from fastbpe._documents.block import BLOCK_BYTES, FILE, POSITION, Block
from fastbpe._documents.reader import Options, Reader
from fastbpe._documents.refusals import without_refused
from fastbpe._encoding import Encoding, encoding_internals
from fastbpe._encoding.internals import framed
from fastbpe._shards.delimiters import delimit
from fastbpe._shards.origins import origin_lines
from fastbpe._tokenizing.job import Settings

if TYPE_CHECKING:
    from numpy.typing import NDArray

_HUGE_BLOCK = 8 << 20  # such a block is one long document, which the encoder splits among threads


@dataclass(frozen=True, eq=False)
class TokenBlock:
    """Encoded documents, with what the job has to remember of each. What it need not is None."""

    ids: Block  # delimiters included; it also counts the records that were left out
    origins: Block | None = None  # each document's line for the shard's origins
    held_out: NDArray[np.bool_] | None = None  # if the document's position does not tell
    keys: NDArray[np.uint64] | None = None  # a shuffle sorts by them

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def weight(self) -> int:
        return self.ids.weight + (self.origins.weight if self.origins else 0)


class BlockEncoder:
    """Encodes the blocks of some readers, which are given by their numbers in the corpus.

    Args:
        inputs: Each reader's number among the manifest's inputs.
    """

    def __init__(
        self,
        encoding: Encoding,
        settings: Settings,
        readers: Mapping[int, Reader],
        options: Options,
        inputs: Mapping[int, int],
    ) -> None:
        self._encoding, self._settings = encoding, settings
        self._readers, self._options, self._inputs = readers, options, inputs
        self._selection = encoding_internals(encoding).select(settings.allowed_special)
        before, after = framed(
            encoding_internals(encoding).template(settings.add_special_tokens), settings.bos, settings.eos
        )
        if settings.shard_format.delimiter_first:
            before, after = framed((before, after[:-1]), settings.eos, None)
        self._before, self._after = before, after
        self._local = threading.local()

    def __call__(self, block: Block, threads: int) -> TokenBlock:
        try:
            ids, offsets = self._encode(block, threads)
        except ValueError:
            block = without_refused(block, self._encode, self._readers, self._options)
            ids, offsets = self._encode(block, threads)
        settings = self._settings
        ids = ids.astype(settings.dtype, copy=not block.holds_ids)  # the next block overwrites the room
        return TokenBlock(
            Block(ids, offsets, block.skipped, filtered=block.filtered),
            self._origins(block) if settings.origins else None,
            None if settings.validation_by == "position" else settings.held_out(self._hashes(block)),
        )

    def _encode(self, block: Block, threads: int = 1) -> tuple[NDArray[Any], NDArray[np.int64]]:
        if not len(block):
            return block.data, block.offsets
        if block.holds_ids:
            return self._delimit(block)
        threads = threads if len(block.data) > _HUGE_BLOCK else 1
        return encoding_internals(self._encoding).router.encode_flat(
            block.texts(), self._selection, threads, self._before, self._after, self._room()
        )

    def _room(self) -> Pages:
        """This thread's buffer for the encoder's ids. Only the pages that they reach cost memory."""
        if not hasattr(self._local, "room"):
            self._local.room = Pages(16 * BLOCK_BYTES, True)
        room: Pages = self._local.room
        return room

    def _delimit(self, block: Block) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """Documents that are ids already lose the delimiters that they have, and get ours."""
        if (largest := int(block.data.max(initial=0))) > self._encoding.max_token_value:
            raise ValueError(f"the input holds the id {largest}, which {self._encoding.name} has not")
        eos = self._settings.eos
        stored = (eos, *self._before), (*self._after, eos)
        ids = block.data.astype(self._settings.dtype, copy=False)
        return delimit(ids, block.offsets, (self._before, self._after), [stored])

    def _origins(self, block: Block) -> Block:
        if not len(block):
            return Block.of([])
        assert block.origins is not None
        changes = np.flatnonzero(np.diff(block.origins[:, FILE])) + 1
        lines = []
        for start, stop in pairwise([0, *changes.tolist(), len(block)]):
            reader = self._readers[int(block.origins[start, FILE])]
            records = reader.records(block.origins[start:stop, POSITION]).tolist()
            ids = block.document_ids and block.document_ids[start:stop]
            lines += origin_lines(self._inputs[reader.number], reader.file.name, records, ids)
        return Block.of(lines)

    def _hashes(self, block: Block) -> NDArray[np.uint64]:
        """Of each document's id or content. Nothing else enters, so no other document can change one."""
        keys: Iterator[Any]
        if self._settings.validation_by == "id":
            keys = (str(id).encode("utf-8", "surrogatepass") for id in block.document_ids or ())
        else:
            data = (block.data.astype("<u4") if block.holds_ids else block.data).data
            keys = (data[start:stop] for start, stop in pairwise(block.offsets.tolist()))
        return np.fromiter(map(xxhash.xxh3_64_intdigest, keys), np.uint64, len(block))

"""Gives Corpus the documents of a shard. Ranges of a shard are counted in ids."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from fastbpe._documents.block import BLOCK_BYTES, Block
from fastbpe._documents.files import File
from fastbpe._documents.reader import Options, Reader, even_cuts
from fastbpe._documents.urls import shown
from fastbpe._shards.detection import detect
from fastbpe._shards.indexed import EndsShard, MegatronShard
from fastbpe._shards.manifest import Manifest, Record
from fastbpe._shards.origins import Origin, stored_origins
from fastbpe._shards.shard import Shard
from fastbpe._shards.shard_formats import SHARD_FORMATS
from fastbpe._util.lazy import cached_property

if TYPE_CHECKING:
    from numpy.typing import NDArray


class ShardReader(Reader):
    """It opens nothing until it is read, so that a rank touches only its own shards."""

    holds_ids = True
    cheap_cuts = True
    split: str | None = None  # "train" or "val", if there is a manifest

    @abstractmethod
    def _open(self) -> Shard: ...

    @cached_property
    def shard(self) -> Shard:
        return self._open()

    def prepare(self, options: Options) -> None:
        """Shards are never compressed, so there is no decompressor to import."""

    @property
    def tokens(self) -> int:
        return self.shard.tokens

    @property
    def documents(self) -> int | None:
        """Their number, if there is an index."""
        return self.shard.documents

    def text_origins(self, start: int, stop: int) -> list[Origin] | None:
        """The input file, record and id of documents `start` to `stop`, if `tokenize` kept them."""
        return None

    def cuts(self, unit_bytes: int) -> NDArray[np.int64]:
        # The extra position is for empty documents after the last id.
        return even_cuts(self._tokens_to_cut() + 1, -(-self.file.size // unit_bytes))

    def bounds(self, start: int, stop: int, options: Options) -> Iterator[NDArray[np.int64]]:
        """Offsets of the documents that start in this range of ids, in runs. Each run includes its end."""
        with self.shard.open(stop) as data:
            for run in self.shard.runs(data, start, stop, options.delimiter):
                yield run.bounds

    def read(self, start: int, stop: int, options: Options) -> Iterator[Block]:
        """In `Block.origins`, a document has its number in the shard, or with no index its first id's."""
        shard = self.shard
        # This changes the range only if `cuts` went by a guess, and the guess was wrong.
        start, stop = (edge * (shard.tokens + 1) // (self._tokens_to_cut() + 1) for edge in (start, stop))
        dtype = shard.dtype if shard.dtype in ("uint16", "int32") else "uint32"
        with shard.open(stop) as data:
            for first, bounds in shard.runs(data, start, stop, options.delimiter):
                blocks = (bounds[:-1] - bounds[0]) * shard.width // BLOCK_BYTES
                cuts = [0, *(np.flatnonzero(np.diff(blocks)) + 1).tolist(), len(blocks)]
                for low, high in pairwise(cuts):
                    ids = shard.ids(data, int(bounds[low]), int(bounds[high])).astype(dtype)
                    records = bounds[low:high] if first is None else np.arange(first + low, first + high)
                    offsets = bounds[low : high + 1] - bounds[low]
                    yield Block(ids, offsets, origins=self.origins(records, options))

    def place(self, position: int) -> str:
        return f"id {position}" if self.documents is None else f"document {position}"

    def _tokens_to_cut(self) -> int:
        return self.tokens


class ListedReader(ShardReader):
    """A shard that our manifest describes."""

    def __init__(self, file: File, manifest: Manifest, record: Record) -> None:
        super().__init__(as_listed(file, file.folder, record["files"][0]))
        self._record, self._origins = record, stored_origins(file, manifest, record)
        self._format, self._dtype = manifest["settings"]["format"], manifest["settings"]["dtype"]
        self.vocabulary_record = manifest["vocabulary"]
        self.vocabulary, self.split = self.vocabulary_record["fingerprint"], record["split"]
        if not file.remote:  # here it costs no request to tell of a missing index at the start
            self._find_index()

    @property
    def tokens(self) -> int:
        return int(self._record["tokens"])

    @property
    def documents(self) -> int:
        return int(self._record["documents"])

    def text_origins(self, start: int, stop: int) -> list[Origin] | None:
        return None if self._origins is None else self._origins.read(start, stop)

    def _find_index(self) -> File:
        entry = self._record["files"][1]
        return as_listed(self.file.sibling(entry["name"]), self.file.folder, entry)

    def _open(self) -> Shard:
        shard: Shard
        if self._format == "megatron":
            shard = MegatronShard(self.file, self._find_index())
        else:
            header_bytes = SHARD_FORMATS[self._format].header_bytes
            shard = EndsShard(self.file, self._find_index(), self._dtype, header_bytes)
        if (shard.tokens, shard.documents) != (self.tokens, self.documents):
            raise ValueError(f"{self.file} is damaged: its index and its manifest have different counts")
        return shard


class DetectingReader(ShardReader):
    """A shard with no manifest, whose format shows only once it is opened.

    Args:
        neighbour: Another shard of its folder, which most likely has the same format.
    """

    def __init__(self, file: File, format: str | None, neighbour: DetectingReader | None) -> None:
        super().__init__(file)
        self._format, self._neighbour = format, neighbour
        self._delimiter: int | None = None
        self._trusting = False

    def prepare(self, options: Options) -> None:
        self._delimiter = options.delimiter

    def trust_name(self) -> None:
        self._trusting = True

    def is_as_named(self) -> bool:
        return self._guessed_tokens() == self.tokens

    def _open(self) -> Shard:
        return detect(self.file, self._format, self._delimiter)

    def _tokens_to_cut(self) -> int:
        return self._guessed_tokens() if self._trusting else self.tokens

    def _guessed_tokens(self) -> int:
        like = (self._neighbour or self).shard
        return max(self.file.size - like.header_bytes, 0) // like.width


def as_listed(file: File | None, folder: str, entry: Record) -> File:
    """The file that was found for a manifest's entry, if it has the size given there."""
    if file is None:
        raise FileNotFoundError(f"{entry['name']} is in the manifest of {shown(folder)}, but it is missing")
    if file.size != entry["bytes"]:
        raise ValueError(f"{file} is damaged: {file.size:,} bytes instead of {entry['bytes']:,}")
    return file

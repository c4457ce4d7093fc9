"""All that decides a job's output: its inputs, how they are encoded, and where shards end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import MISSING, dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbpe._documents.block import scattered
from fastbpe._encoding import encoding_internals
from fastbpe._encoding.internals import framed
from fastbpe._shards.shard_formats import SHARD_FORMATS, ShardFormat

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from fastbpe._encoding import Encoding
    from fastbpe._shards.manifest import Manifest
    from fastbpe._tokenizing.inputs import Inputs

SPLITS = ("train", "val")


@dataclass(frozen=True)
class Settings:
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
    validation_by: str = "position"
    shuffle_seed: int | None = None
    origins: int | None = None  # the version of their format, if they are kept

    def recorded(self) -> dict[str, Any]:
        """For the manifest. A setting at its default is left out, so adding one changes no manifest."""
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return {f.name: value for f, value in values if f.default is MISSING or value != f.default}

    @property
    def shard_format(self) -> ShardFormat:
        return SHARD_FORMATS[self.format]

    @property
    def splits(self) -> tuple[str, ...]:
        return SPLITS if self.validation else SPLITS[:1]

    def shard_name(self, split: str, number: int) -> str:
        return split if self.shard_size is None else f"{split}_{number:06d}"

    def held_out(self, hashes: NDArray[np.uint64]) -> NDArray[np.bool_]:
        """Which documents are for validation, given a 64-bit hash of each."""
        return hashes < np.uint64(int(self.validation * 2**64))

    def held_out_by_position(self, first: int, count: int) -> NDArray[np.bool_]:
        """The same for `count` documents from the corpus's number `first` on."""
        return self.held_out(scattered(first + 1, count))

    def fitting(self, offsets: NDArray[np.int64], start: int, tokens: int) -> int:
        """The end of the run of documents from `start` that fits a shard which has `tokens` ids already.

        A document that is longer than a whole shard gets one to itself.
        """
        if self.shard_size is None:
            return len(offsets) - 1
        stop = int(np.searchsorted(offsets, int(offsets[start]) + self.shard_size - tokens, "right")) - 1
        return max(stop, start if tokens else start + 1)


def members(held_out: NDArray[np.bool_], split: str) -> NDArray[np.int64]:
    """The indexes of the documents that belong to a split."""
    return np.flatnonzero(held_out == (split == "val"))


@dataclass(frozen=True)
class Job:
    encoding: Encoding
    inputs: Inputs
    settings: Settings
    threads: int
    listed_inputs: dict[str, Any]  # the manifest's "inputs"
    base: Manifest | None = None  # that of the finished folder which the job appends to

    @property
    def first_document(self) -> int:
        return int(self.base["documents"]) if self.base else 0

    @property
    def first_shards(self) -> Counter[str]:
        """The number of each split's first shard."""
        return Counter(shard["split"] for shard in self.base["shards"]) if self.base else Counter()

    @property
    def input_numbers(self) -> dict[int, int]:
        """From each reader's number in the corpus to its number among the manifest's inputs."""
        first = len(self.base["inputs"]["files"]) if self.base else 0
        return {reader.number: first + index for index, reader in enumerate(self.inputs.readers)}

    def head(self) -> dict[str, Any]:
        """The part of the manifest that is known beforehand. It holds no path and no time."""
        record = encoding_internals(self.encoding).record(self._special_ids())
        return {
            "vocabulary": {"name": self.encoding.name, **record},
            "settings": {**self.settings.recorded(), **self.inputs.options.description(code=True)},
            "inputs": self.listed_inputs,
        }

    def _special_ids(self) -> Iterable[int]:
        """Those that the shards may hold. Documents that are ids already may have any."""
        internals, settings, inputs = encoding_internals(self.encoding), self.settings, self.inputs
        if inputs.options.field_holds_ids or any(reader.holds_ids for reader in inputs.readers):
            return internals.special_ids
        before, after = framed(internals.template(settings.add_special_tokens), settings.bos, settings.eos)
        return (*before, *after, *(internals.special_tokens[text] for text in settings.allowed_special))

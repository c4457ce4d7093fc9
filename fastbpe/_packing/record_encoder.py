"""What a Packer needs of a Chat, which lies above this package: whole records to ids and masks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbpe._encoding import Encoding
from fastbpe._packing.chunk_encoder import ChunkEncoder, EncodedChunk
from fastbpe._packing.document_source import Chunk
from fastbpe._util.lazy import cached_property

if TYPE_CHECKING:
    from numpy.typing import NDArray


class RecordEncoder(ABC):
    encoding: Encoding
    _record_fields: tuple[str, ...]  # the keys of a record that it reads unless it is given a field
    _option_fields: tuple[str, ...]  # those that it always reads

    @abstractmethod
    def _identity(self) -> dict[str, Any]:
        """What decides the ids and masks besides the vocabulary. A checkpoint must match it."""

    @abstractmethod
    def _prepare(self, record: Any, field: str | None) -> Any:
        """All the work on one record that can fail, which is a ValueError."""

    @abstractmethod
    def _encode_prepared(self, prepared: Sequence[Any], num_threads: int | None) -> EncodedChunk: ...


@dataclass(frozen=True)
class PreparedChunk(Chunk):
    """Its block only counts and places the records."""

    prepared: Sequence[Any] = field(default=())


class LabelledChunk(EncodedChunk):
    """Documents that are of no use without a label: a batch of such would have a loss of NaN."""

    @cached_property
    def first_labels(self) -> NDArray[np.int64]:
        """The index in each document of its first label, or one beyond it. Nothing predicts a first id."""
        assert self.mask is not None
        starts, mask = self.offsets[:-1], np.append(self.mask, np.zeros(2, np.uint8))
        rises = np.append(np.flatnonzero(mask[1:] > mask[:-1]) + 1, len(mask))
        return np.where(mask[starts + 1], 1, rises[rises.searchsorted(starts, "right")] - starts)


def unlabelled(encoded: EncodedChunk, row: int, shifted: bool) -> NDArray[np.bool_]:
    """The documents to drop because they have no label, or would have none once they are cut to a row."""
    if not isinstance(encoded, LabelledChunk):
        return np.zeros(len(encoded.offsets) - 1, np.bool_)
    return encoded.first_labels >= np.minimum(np.diff(encoded.offsets), row + shifted)


@dataclass(frozen=True)
class RecordChunkEncoder(ChunkEncoder):
    """Takes prepared records, or those that were tokenized ahead of time."""

    records: RecordEncoder

    def identity(self) -> dict[str, Any]:
        return super().identity() | self.records._identity()

    def __call__(self, chunk: Chunk) -> EncodedChunk:
        if isinstance(chunk, PreparedChunk):
            encoded = self.records._encode_prepared(chunk.prepared, self.num_threads)
        else:
            encoded = super().__call__(chunk)
        return LabelledChunk(*encoded)

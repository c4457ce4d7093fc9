"""What every source of a Packer provides: chunks of documents, each with the cursor that leads back to it."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fastbpe._corpus.ordering import Cursor
from fastbpe._corpus.sharding import WorkerInfo
from fastbpe._documents.block import Block
from fastbpe._util.ranks import Ranks


@dataclass(frozen=True)
class Chunk:
    """A run of documents as the source gave them, not yet encoded."""

    block: Block
    name: Callable[[int], str]  # names the document at an index, for error messages
    texts: dict[int, str | bytes] = field(default_factory=dict)  # by index; `block` has no ids for these
    delimited: bool = False  # its ids come from shards, and may have their BOS and EOS already
    first: int | None = None  # in an iterable or a table, the index of its first document

    def __len__(self) -> int:
        return len(self.block)


Chunks = Iterator[tuple[Cursor, Chunk]]
Encoded = TypeVar("Encoded")


class DocumentSource(ABC):
    whole_for: Ranks | None = None  # the ranks of a Packer that reads every document, and splits its rows
    sniffs = False  # files are cut by their content and not their names, as released checkpoints need

    def __init__(self, documents: Any, field: str, mask_field: str | None) -> None:
        self.documents, self.field, self.mask_field = documents, field, mask_field

    @property
    def length(self) -> int | None:
        """The number of documents, if it is known without reading them."""
        return None

    @property
    def epoch(self) -> int:
        """The epoch that the user has set on the source itself."""
        return 0

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Cheap facts about the source, which a checkpoint must match."""

    @abstractmethod
    def chunks(self, worker: WorkerInfo, epoch: int, cursor: Cursor | None, endless: bool) -> Chunks:
        """The worker's share of an epoch, from a cursor; if `endless`, of all later epochs too."""

    def encode(self, chunk: Chunk, encoder: Callable[[Chunk], Encoded]) -> tuple[Chunk, Encoded]:
        """The chunk, without any bad records that only encoding shows, and its ids."""
        return chunk, encoder(chunk)


def is_a(value: object, module: str, *classes: str) -> bool:
    """isinstance, without importing a library that nobody has used."""
    loaded = sys.modules.get(module)
    return any(isinstance(value, getattr(loaded, name, ())) for name in classes)


def numbered(first: int, step: int, index: int) -> str:
    return f"document {first + index * step}"

"""What other packages may use of a Corpus beyond its public methods. `corpus_internals` gives it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fastbpe._corpus.ordering import BlockStream, Cursor, ShareReader, epochs, mix
from fastbpe._corpus.sharding import UnitTable, WorkerInfo, describe, units_of
from fastbpe._documents.reader import Options, Reader, Unit
from fastbpe._util.lazy import cached_property


@dataclass(eq=False)
class CorpusInternals:
    """A corpus's files and checked options, and the ways to read them in bulk."""

    sources: list[list[Reader]]  # one for each weight
    options: Options
    format: str | None
    shuffle: bool
    seed: int
    weights: list[float] | None
    ranks: tuple[int, int] | None
    inherited_ranks: tuple[int, int] | None = None  # those of the process that pickled it
    epoch: int = 0

    def __post_init__(self) -> None:
        self.readers = [reader for source in self.sources for reader in source]
        kinds = {reader.holds_ids: reader.file for reader in self.readers}
        if len(kinds) > 1:
            raise ValueError(
                f"a corpus holds text or ids, but {kinds[False]} is text and {kinds[True]} is ids"
            )
        self.holds_ids = True in kinds
        if (self.options.separator if self.holds_ids else self.options.delimiter) is not None:
            raise ValueError("the separator is an id for token shards, and a str for text")
        for number, reader in enumerate(self.readers):
            reader.number = number
            reader.prepare(self.options)

    def read_options(self, epoch: int = 0, mask_field: str | None = None, origins: bool = False) -> Options:
        """The options for `Reader.blocks`. `mask_field` and `origins` ask for those parts of a Block."""
        return replace(self.options, epoch=epoch, mask_field=mask_field, origins=origins)

    def units(self, unit_bytes: int, origins: bool = False) -> Iterator[Unit]:
        """Every file once and in order, whatever the shuffle, weights and rank."""
        return units_of(self.readers, unit_bytes, self.read_options(origins=origins))

    def worker_info(self) -> WorkerInfo:
        return WorkerInfo.find(self.ranks, self.inherited_ranks)

    @cached_property
    def _unit_tables(self) -> list[UnitTable]:
        return [UnitTable.to_deal(readers, self.shuffle) for readers in self.sources]

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that decides the stream, except the worker and the epoch. Checkpoints store it."""
        return {
            **describe(self.readers),
            "field": self.options.field,
            "separator": self.options.separator or self.options.delimiter,
            "format": self.format,
            "shuffle": self.shuffle,
            "seed": self.seed if self.shuffle else None,
            "weights": self.weights,
            "files per source": [len(readers) for readers in self.sources],
        }

    def stream(
        self,
        worker: WorkerInfo,
        epoch: int,
        cursor: Cursor | None = None,
        endless: bool = False,
        mask_field: str | None = None,
        origins: bool = False,
    ) -> BlockStream:
        """One worker's blocks. In an endless stream each source goes on into its later epochs on its own."""
        options = self.read_options(epoch, mask_field, origins)
        starts = []
        for number, plan in enumerate(self._unit_tables):
            source = ShareReader(plan, options, worker, (self.seed, number) if self.shuffle else None)
            starts.append(partial(epochs, source.read, worker, epoch, endless=endless))
        return mix(starts, self.weights, cursor) if self.weights and len(starts) > 1 else starts[0](cursor)

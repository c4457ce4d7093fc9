"""What other packages may use of a Corpus beyond its public methods. `corpus_internals` gives it."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

from fastbpe._corpus.ordering import (
    SHUFFLE_BYTES,
    SHUFFLE_LANES,
    BlockStream,
    Cursor,
    ShareReader,
    epochs,
    mix,
)
from fastbpe._corpus.sharding import UnitTable, WorkerInfo, describe, trust_names, units_of
from fastbpe._corpus.unopened import unopened
from fastbpe._documents.block import Block
from fastbpe._documents.reader import Options, Reader, Unit
from fastbpe._documents.storage import DEFAULT_STORAGE, Storage
from fastbpe._util.lazy import cached_property

_MANY_SOURCES = 32  # they can keep open 256 files, which is a process's limit on macOS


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
    shuffle_bytes: int | None = None
    storage: Storage = DEFAULT_STORAGE
    epoch_mirrors: list[Any] = field(default_factory=list)  # shared memory, for persistent workers

    def __post_init__(self) -> None:
        self.readers = [reader for source in self.sources for reader in source]
        kinds = {reader.holds_ids: reader.file for reader in self.readers}
        if len(kinds) > 1:
            raise ValueError(
                f"a corpus holds text or ids, but {kinds[False]} is text and {kinds[True]} is ids"
            )
        self.from_shards = True in kinds
        if (self.options.separator if self.from_shards else self.options.delimiter) is not None:
            raise ValueError("the separator is an id for token shards, and a str for text")
        if self.from_shards and self.options.id_field is not None:
            raise ValueError(f"{kinds[True]} is a token shard, which has no field {self.options.id_field!r}")
        for number, reader in enumerate(self.readers):
            reader.number = number
            reader.prepare(self.options)

    @cached_property
    def _field_holds_ids(self) -> bool:
        """The first records decide. A field named "text" is taken at its word, so that no file is opened."""
        if self.from_shards or self.options.field == "text" or self.options.whole_records:
            return False
        verdicts = (reader.field_holds_ids(self.options) for reader in self.readers if reader.file.size)
        return next((verdict for verdict in islice(verdicts, 8) if verdict is not None), False)

    @property
    def holds_ids(self) -> bool:
        """Whether the documents are ids, from token shards or from a field."""
        return self.from_shards or self._field_holds_ids

    def of_records(self) -> CorpusInternals:
        """The same corpus, with each whole record as a document, in JSON. `records_of` reads its blocks."""
        return replace(self, options=replace(self.options, whole_records=True, id_field=None))

    def records_of(self, block: Block) -> Iterator[tuple[dict[str, Any], Callable[[], str]]]:
        """Each record of a block that has its origins, with a slow function that names its file and line."""
        assert block.origins is not None or not len(block)
        origins = [] if block.origins is None else block.origins.tolist()
        for text, (file, position) in zip(block.documents(), origins, strict=True):
            yield json.loads(text), partial(self.readers[file].name, position)

    def read_options(self, epoch: int = 0, mask_field: str | None = None, origins: bool = False) -> Options:
        """The options for `Reader.blocks`. `mask_field` and `origins` ask for those parts of a Block."""
        ids = self._field_holds_ids
        return replace(self.options, epoch=epoch, mask_field=mask_field, origins=origins, field_holds_ids=ids)

    def units(self, unit_bytes: int, origins: bool = False) -> Iterator[Unit]:
        """Every file once and in order, whatever the shuffle, weights and rank."""
        return units_of(self.readers, unit_bytes, self.read_options(origins=origins))

    def warn_if_many_sources(self) -> None:
        """In `stream`, each source has a shuffle of its own, whose size checkpoints depend on."""
        if self.shuffle and (count := len(self.sources)) > _MANY_SOURCES:
            warnings.warn(
                f"a shuffled Corpus with {count} weights keeps up to {count * SHUFFLE_LANES} files open and "
                f"{count * (self.shuffle_bytes or SHUFFLE_BYTES) >> 20} MiB of documents in each process: "
                "use fastbpe.Mix, whose sources share one budget, or raise the limit with `ulimit -n`",
                stacklevel=2,
            )

    def worker_info(self) -> WorkerInfo:
        return WorkerInfo.find(self.ranks, self.inherited_ranks)

    @cached_property
    def _unit_tables(self) -> list[UnitTable]:
        return [UnitTable.to_deal(unopened(trust_names(readers)), self.shuffle) for readers in self.sources]

    @cached_property
    def _sniffed_unit_tables(self) -> list[UnitTable]:
        """As the first release cut them, by opening every file."""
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
            # Options are named only when they are in use, as released checkpoints lack them.
            **self.options.description(),
            **({"shuffle_bytes": self.shuffle_bytes} if self.shuffle and self.shuffle_bytes else {}),
        }

    def stream(
        self,
        worker: WorkerInfo,
        epoch: int,
        cursor: Cursor | None = None,
        endless: bool = False,
        mask_field: str | None = None,
        origins: bool = False,
        sniff: bool = False,
    ) -> BlockStream:
        """One worker's blocks. In an endless stream each source goes on into its later epochs on its own."""
        options = self.read_options(epoch, mask_field, origins)
        starts = []
        for number, plan in enumerate(self._sniffed_unit_tables if sniff else self._unit_tables):
            seed = (self.seed, number) if self.shuffle else None
            source = ShareReader(plan, options, worker, seed, self.shuffle_bytes)
            starts.append(partial(epochs, source.read, worker, epoch, endless=endless))
        return mix(starts, self.weights, cursor) if self.weights and len(starts) > 1 else starts[0](cursor)

"""The Corpus class."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, astuple, replace
from functools import partial
from itertools import starmap
from typing import Any, Literal

from fastbpe._corpus.listing import FORMATS, readers_for, readers_of
from fastbpe._corpus.ordering import BlockStream, Cursor, ShareReader, epochs, mix
from fastbpe._corpus.sharding import UnitTable, WorkerInfo, describe, group_ranks, units_of
from fastbpe._documents.block import Block
from fastbpe._documents.files import File
from fastbpe._documents.reader import Options, Reader, Unit
from fastbpe._util.checks import check_choice, check_integer, check_ranks
from fastbpe._util.lazy import cached_property
from fastbpe._util.pickles import added_attributes, check_format

Path = str | os.PathLike[str]
_FORMAT = 1


class Corpus:
    """Documents from files, folders, globs and fsspec URLs, read in bounded memory.

    Iterating gives this process's share of one epoch: a `str` for each document, or a uint32 array from
    token shards. A Packer reads the same documents in bulk.

    Args:
        paths: One path or several. With `weights`, each is a source, and may itself be a list of paths.
        field: The key or column that holds the text.
        shuffle: Read in an order that follows from `seed` and the epoch.
        weights: Each source's share of the documents.
        on_error: "skip" passes over bad records, and counts them in `skipped`.
        rank, world_size: This process's place among those that share the corpus. By default they come
            from torch.distributed, or from RANK and WORLD_SIZE in the environment.
        format: The files' format, if their suffixes do not tell.
        separator: What stands between the documents of a plain text file, or the cells of a table;
            or the id that does so in shards with no index.
    """

    __module__ = "fastbpe"  # the name that pickles store

    skipped: int
    _options: Options
    _format: str | None
    _shuffle: bool
    _seed: int
    _epoch: int
    _ranks: tuple[int, int] | None
    _inherited_ranks: tuple[int, int] | None  # those of the process that pickled it
    _weights: list[float] | None
    _sources: list[list[Reader]]  # one for each weight
    _readers: list[Reader]
    _holds_ids: bool

    def __init__(
        self,
        paths: Path | Iterable[Path | Iterable[Path]],
        *,
        field: str = "text",
        shuffle: bool = False,
        seed: int = 0,
        weights: Iterable[float] | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        rank: int | None = None,
        world_size: int | None = None,
        format: str | None = None,
        separator: str | int | None = None,
    ) -> None:
        if not isinstance(field, str):
            raise TypeError(f"field must be a str, not {type(field).__name__}")
        delimiter = None
        if separator is not None and not isinstance(separator, (str, bytes)):
            delimiter, separator = check_integer("separator", separator, 0), None
        if separator is not None and not (isinstance(separator, str) and separator):
            raise ValueError(f"separator must be a str that is not empty, not {separator!r}")
        check_choice("on_error", on_error, ("raise", "skip"))
        check_choice("format", format, (None, *FORMATS))
        self._options = Options(field, on_error == "skip", separator, delimiter=delimiter)
        self._format = format
        self._shuffle, self._seed = bool(shuffle), check_integer("seed", seed, None)
        self._ranks = check_ranks(rank, world_size)
        self._inherited_ranks = None
        self._epoch = 0
        self.skipped = 0

        groups = [[os.fsdecode(path) for path in listed_paths(entry)] for entry in listed_paths(paths)]
        if weights is None:
            self._weights, groups = None, [[path for group in groups for path in group]]
        else:
            shares = _check_weights(weights, len(groups))
            self._weights = [share for share in shares if share]
            groups = [group for group, share in zip(groups, shares, strict=True) if share]
        self._take([readers_for(group, format) for group in groups])

    def _take(self, sources: list[list[Reader]]) -> None:
        self._sources = sources
        self._readers = [reader for source in sources for reader in source]
        kinds = {reader.holds_ids: reader.file for reader in self._readers}
        if len(kinds) > 1:
            raise ValueError(
                f"a corpus holds text or ids, but {kinds[False]} is text and {kinds[True]} is ids"
            )
        self._holds_ids = True in kinds
        if (self._options.separator if self._holds_ids else self._options.delimiter) is not None:
            raise ValueError("the separator is an id for token shards, and a str for text")
        for reader in self._readers:
            reader.prepare(self._options)

    def __repr__(self) -> str:
        size = sum(reader.file.size for reader in self._readers)
        return f"<Corpus of {len(self._readers)} files, {size:,} bytes>"

    def __getstate__(self) -> dict[str, Any]:
        """It holds the files as they were listed, so that every copy reads the same ones."""
        return {
            "format": _FORMAT,
            "files": [[astuple(reader.file) for reader in source] for source in self._sources],
            "file_format": self._format,
            "options": asdict(self._options),
            "shuffle": self._shuffle,
            "seed": self._seed,
            "weights": self._weights,
            "epoch": self._epoch,
            "skipped": self.skipped,
            "ranks": self._ranks,
            # A spawned data-loader worker has no process group to ask.
            "inherited_ranks": group_ranks() or self._inherited_ranks,
            "attributes": added_attributes(self, Corpus),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format("Corpus", state.get("format"), _FORMAT)
        vars(self).update(state["attributes"])
        self._format, self._options = state["file_format"], Options(**state["options"])
        self._shuffle, self._seed, self._weights = state["shuffle"], state["seed"], state["weights"]
        self._epoch, self.skipped = state["epoch"], state["skipped"]
        self._ranks, self._inherited_ranks = state["ranks"], state["inherited_ranks"]
        self._take([readers_of(starmap(File, files), self._format) for files in state["files"]])

    def __iter__(self) -> Iterator[Any]:
        for block in self._blocks():
            yield from block.documents()

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch that iteration reads."""
        self._epoch = check_integer("epoch", epoch, 0)

    def _blocks(self) -> Iterator[Block]:
        """This process's share of the epoch."""
        self.skipped = 0
        for _, block in self._stream(self._seat(), self._epoch):
            self.skipped += block.skipped
            yield block

    def _units(self, unit_bytes: int) -> Iterator[Unit]:
        """Every file once and in order, whatever the shuffle, weights and rank."""
        return units_of(self._readers, unit_bytes, self._options)

    def _seat(self) -> WorkerInfo:
        return WorkerInfo.find(self._ranks or group_ranks() or self._inherited_ranks)

    @cached_property
    def _plans(self) -> list[UnitTable]:
        return [UnitTable(readers, self._shuffle) for readers in self._sources]

    @cached_property
    def _identity(self) -> dict[str, Any]:
        """All that decides the stream, but for the seat and the epoch."""
        return {
            **describe(self._readers),
            "field": self._options.field,
            "separator": self._options.separator or self._options.delimiter,
            "format": self._format,
            "shuffle": self._shuffle,
            "seed": self._seed if self._shuffle else None,
            "weights": self._weights,
            "files per source": [len(readers) for readers in self._sources],
        }

    def _stream(
        self,
        seat: WorkerInfo,
        epoch: int,
        cursor: Cursor | None = None,
        endless: bool = False,
        mask_field: str | None = None,
    ) -> BlockStream:
        """The seat's blocks. In an endless stream each source goes on into its later epochs on its own."""
        options = replace(self._options, mask_field=mask_field)
        starts = []
        for number, plan in enumerate(self._plans):
            source = ShareReader(plan, options, seat, (self._seed, number) if self._shuffle else None)
            starts.append(partial(epochs, source.read, seat, epoch, endless=endless))
        return mix(starts, self._weights, cursor) if self._weights and len(starts) > 1 else starts[0](cursor)


def listed_paths(paths: Any) -> list[Any]:
    if isinstance(paths, (str, bytes, os.PathLike)):
        return [paths]
    if not isinstance(paths, Iterable):
        raise TypeError(f"expected a path or a list of paths, not {type(paths).__name__}")
    # A set's order differs from process to process.
    listed = sorted(paths, key=str) if isinstance(paths, (set, frozenset)) else list(paths)
    if not listed:
        raise ValueError("the list of paths is empty")
    return listed


def _check_weights(weights: Iterable[float], count: int) -> list[float]:
    try:
        shares = [float(weight) for weight in weights]
    except (TypeError, ValueError):
        raise TypeError(f"weights must be a list of numbers, not {weights!r}") from None
    if len(shares) != count:
        raise ValueError(f"there are {len(shares)} weights for {count} paths")
    if not all(0 <= share < math.inf for share in shares) or not any(shares):
        raise ValueError(f"weights must be finite, not negative and not all zero: {shares}")
    return [share / max(shares) for share in shares]

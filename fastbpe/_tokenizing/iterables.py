"""An iterable of documents as a job's input, and how it is told from a list of paths."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, count, islice, repeat
from typing import Any

import numpy as np

from fastbpe._documents.block import BLOCK_BYTES, Block
from fastbpe._documents.fields import extract, is_id_list, lookup
from fastbpe._documents.files import File
from fastbpe._documents.reader import Options, Reader, Unit
from fastbpe._documents.selection import kept
from fastbpe._tokenizing.inputs import Inputs

HEAD = 64  # the items that decide what an iterable holds
_PATH = re.compile(
    r"(\w+://|\.{0,2}/|~/).*|\S*[/*]\S*|.*/\*.*"
    r"|.*\.(jsonl?|ndjson|txt|md|[ct]sv|parquet|arrow|bin|ds|gz|zstd?|bz2|xz)"
)


def peeked(source: Any) -> tuple[list[Any], Iterator[Any]]:
    """The first items, and all of them. A table's items are its rows."""
    if isinstance(source, Mapping) or not (isinstance(source, Iterable) or hasattr(source, "__getitem__")):
        raise TypeError(f"expected paths, a Corpus or an iterable of documents, not {type(source).__name__}")
    if hasattr(source, "to_batches"):  # pyarrow's tables and datasets
        source = (row for batch in source.to_batches() for row in _arrow_rows(batch))
    elif hasattr(source, "itertuples"):  # pandas
        names = list(source.columns)
        source = (dict(zip(names, row, strict=True)) for row in source.itertuples(index=False, name=None))
    elif hasattr(source, "iter_rows"):  # Polars and Ray Data
        source = source.iter_rows(named=True) if hasattr(source, "to_arrow") else source.iter_rows()
    elif isinstance(source, (set, frozenset)):  # its order differs from process to process
        source = sorted(source, key=str)
    items = iter(source)
    head = [dict(item) if isinstance(item, dict) else item for item in islice(items, HEAD)]
    return head, chain(head, items)


def _arrow_rows(batch: Any) -> Iterator[dict[str, Any]]:
    for start in range(0, len(batch), 1024):
        yield from batch.slice(start, 1024).to_pylist()


def are_paths(head: Sequence[Any], listed: bool) -> bool:
    """Whether an iterable with these first items holds paths. In doubt it does, so a typo is an error.

    Args:
        listed: It is a list or the like, in which a single word is taken for a path too.
    """
    items = [inner for item in head for inner in (item if isinstance(item, (list, tuple, set)) else [item])]
    if any(isinstance(item, (os.PathLike, bytes)) for item in items):
        return True
    if not all(isinstance(item, str) for item in items):
        return False
    if any(item.strip("./") and os.path.exists(item) for item in items):
        return True
    if not items:
        return listed
    return all(_PATH.fullmatch(item[:4096]) or (listed and item.split() == [item]) for item in items)


class IterableReader(Reader):
    """A document's position is its item's number. It can be read once."""

    has_fields = True

    def __init__(self, items: Iterator[Any]) -> None:
        super().__init__(File("the iterable", 0))
        self._items = items

    def place(self, position: int) -> str:
        return f"item {position}"

    def read(self, start: int, stop: int, options: Options) -> Iterator[Block]:
        documents, positions, size, skipped, filtered = [], [], 0, 0, 0
        for position, record, wanted in self._records(options):
            if not wanted:
                filtered += 1
                continue
            try:
                documents.append(extract(record, options))
            except ValueError as error:
                skipped += self.reject(options, partial(self.place, position), str(error))
                continue
            positions.append(position)
            if (size := size + len(documents[-1].content) + 64) >= BLOCK_BYTES:
                yield self.block_of(documents, positions, 0, options)
                documents, positions, size = [], [], 0
        yield replace(self.block_of(documents, positions, skipped, options), filtered=filtered)

    def _records(self, options: Options) -> Iterator[tuple[int, Mapping[str, Any], bool]]:
        """Each item's position, the item as a record, and whether `where` keeps it."""
        # A record is copied, since a generator may reuse its dict.
        records = (dict(item) if isinstance(item, Mapping) else {options.field: item} for item in self._items)
        first = 0
        while batch := list(islice(records, HEAD)):
            flags: Iterable[bool] = repeat(True)
            if options.where is not None:
                flags = kept(options.where, batch, lambda index: self.name(first + index))  # noqa: B023
            yield from zip(count(first), batch, flags)
            first += len(batch)


class IterableInputs(Inputs):
    """Nothing shows whether it gives the same documents as before, so each run encodes all of it."""

    repeatable = False

    def __init__(self, head: Sequence[Any], items: Iterator[Any], options: Options) -> None:
        values = [lookup(item, options.field) if isinstance(item, Mapping) else item for item in head]
        holds_ids = not any(isinstance(value, str) for value in values) and any(
            isinstance(value, np.ndarray) or is_id_list(value) for value in values
        )
        super().__init__([IterableReader(items)], replace(options, field_holds_ids=holds_ids))
        self._files = []

    def parts(self, uploaded: bool = False) -> Iterator[list[Unit]]:
        yield [Unit(self.readers[0], 0, 0, self.options, 0)]

    def listed(self) -> dict[str, Any]:
        return {"files": [], "sample": 0}

    def touched_after(self, nanoseconds: int | None) -> bool:
        return True

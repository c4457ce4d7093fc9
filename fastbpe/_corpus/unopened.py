"""Deals out Parquet and Arrow files without opening them, where there are too many to read every footer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fastbpe._documents.block import Block
from fastbpe._documents.columns import ColumnReader
from fastbpe._documents.options import Options
from fastbpe._documents.reader import Reader

_MOST_FOOTERS = 32  # checkpoints depend on it


def unopened(readers: Sequence[Reader]) -> Sequence[Reader]:
    """The readers of a source, such that cutting them into units opens few files."""
    # An empty file would have no unit, so nobody would report that it is damaged.
    with_footers = {reader for reader in readers if isinstance(reader, ColumnReader) and reader.file.size}
    if len(with_footers) <= _MOST_FOOTERS:
        return readers
    return [_ByBytes(reader) if reader in with_footers else reader for reader in readers]


class _ByBytes(Reader):
    """A file as one unit. A range of its bytes stands for the same fraction of its rows."""

    def __init__(self, reader: Reader) -> None:
        super().__init__(reader.file)
        self._reader = reader

    def read(self, start: int, stop: int, options: Options) -> Iterator[Block]:
        return self._reader.read(*self._range(start, stop), options)

    def blocks(self, start: int, stop: int, options: Options) -> Iterator[Block]:
        start, stop = self._range(start, stop)
        return self._reader.blocks(start, stop, options) if start < stop else iter(())

    def _range(self, start: int, stop: int) -> tuple[int, int]:
        end = int(self._reader.cuts(self.file.size)[-1])
        return start * end // self.file.size, stop * end // self.file.size

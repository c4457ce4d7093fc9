"""Parquet. Positions are rows, and a unit is one or more row groups."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbpe._documents.block import BLOCK_BYTES, Block, offsets_of
from fastbpe._documents.columns import ColumnReader
from fastbpe._documents.options import Options
from fastbpe._documents.reader import even_cuts

if TYPE_CHECKING:
    from numpy.typing import NDArray

_MOST_ROWS = 2048  # of a batch. Saved positions count blocks, so they depend on it.
_MOST_EXPANSION = 64 << 20  # beyond this a dictionary is read as one, which takes a quarter longer
# pyarrow does not tell a dictionary's length. In Thrift, its page starts with three or four varints (the
# page's type, its sizes and a checksum), and then a struct whose first varint is twice the length.
_DICTIONARY_HEADER = re.compile(rb"(?:\x15[\x80-\xff]*[\0-\x7f]){3,4}[\x3c\x4c]\x15([\x80-\xff]*[\0-\x7f])")


class ParquetReader(ColumnReader):
    _groups: NDArray[np.int64] | None = None

    @property
    def groups(self) -> NDArray[np.int64]:
        """The first row of each row group, and the end."""
        if self._groups is None:
            footer = _footer(self)
            rows = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
            if sum(rows) != footer.num_rows:
                raise ValueError(f"{self.file} is damaged: it lists {footer.num_rows} rows, and {sum(rows)}")
            self._groups = offsets_of(np.array(rows, np.int64))
        return self._groups

    def schema(self) -> Any:
        with self.open() as source:
            return self._file(source).schema_arrow

    def _file(self, source: Any, dictionaries: list[str] | None = None) -> Any:
        return self.require("pyarrow.parquet").ParquetFile(
            source,
            metadata=_footer(self),
            read_dictionary=dictionaries,
            buffer_size=BLOCK_BYTES,  # so that a row group is read page by page, and not whole
            pre_buffer=False,
            page_checksum_verification=True,
        )

    def cuts(self, unit_bytes: int) -> NDArray[np.int64]:
        # A unit in a process of its own parses the footer again, which must stay a small part of its work.
        return self.finest_cuts(max(unit_bytes, 64 * _footer(self).serialized_size))

    def finest_cuts(self, unit_bytes: int) -> NDArray[np.int64]:
        wanted = even_cuts(int(self.groups[-1]), -(-self.file.size // unit_bytes))
        return np.array(sorted(set(self.groups[np.searchsorted(self.groups, wanted)].tolist())), np.int64)

    def extent(self, start: int, stop: int) -> tuple[int, int]:
        return start, stop

    def read(self, start: int, stop: int, options: Options) -> Iterator[Block]:
        resumed = max(start, min(options.resume_at, stop))
        first, last = np.searchsorted(self.groups, [resumed + 1, stop]).tolist()
        with self.open() as source:
            file = self._file(source)
            columns = self.columns(file.schema_arrow, options)
            paths = [file.schema.column(index).path for index in range(len(file.schema))]
            encoded: Any = None  # the same file, giving the text as a dictionary and indexes into it
            for group in range(first - 1, last):
                details = file.metadata.row_group(group)
                chunks = [details.column(i) for i, path in enumerate(paths) if _within(path, options.field)]
                rows = _batch_rows(file, group, chunks, options)
                is_text = len(chunks) == 1 and not options.field_holds_ids
                if repeats := is_text and _may_expand(chunks[0], source):
                    encoded = encoded or self._file(source, [chunks[0].path_in_schema])
                chosen = encoded if repeats else file
                batches = chosen.iter_batches(rows, [group], columns, use_threads=False)
                yield from self._group(batches, group, start, stop, options)

    def _group(self, batches: Any, group: int, start: int, stop: int, options: Options) -> Iterator[Block]:
        row, end = self.groups[group : group + 2].tolist()
        try:
            for batch in batches:
                low, high = max(row, start), min(row + len(batch), stop)
                if low < high:
                    yield from self.batch_blocks(
                        batch.slice(low - row, high - low), partial(int, low), options
                    )
                row += len(batch)
                if stop <= row < end:
                    return
        except OSError as error:
            if "CRC checksum" not in str(error):
                raise
            # pyarrow cannot go on after the page, so the rest of the row group is lost with it.
            problem = f"a page from here on fails its checksum, so the rows up to {end} cannot be read"
            self.reject(options, partial(self.place, row), problem)
            yield replace(Block.of([]), skipped=max(min(end, stop) - max(row, start), 0))
            return
        if row != end:
            raise ValueError(f"{self.file} is damaged: a row group ends after row {row}, and not after {end}")


@lru_cache(128)
def _footer(reader: ParquetReader) -> Any:
    """Footers can be megabytes, so only the latest are kept, and none is pickled with its reader."""
    file, pa = reader.file, reader.require("pyarrow")
    with reader.naming_damage(), file.ranges() as ranges:
        # pyarrow would fetch 64 KiB in any case, which every rank pays for every file.
        tail = ranges.read(file.size - 8, file.size)
        size = int.from_bytes(tail[:4], "little") if tail.endswith(b"PAR1") else 0
        footer = ranges.read(file.size - 8 - size, file.size - 8)
        return reader.require("pyarrow.parquet").read_metadata(pa.BufferReader(b"PAR1" + footer + tail))


def _within(path: str, field: str) -> bool:
    return path == field or path.startswith(f"{field}.")


def _batch_rows(file: Any, group: int, chunks: list[Any], options: Options) -> int:
    """How many of a row group's rows make about a block. `chunks` are the field's columns in it."""
    details = file.metadata.row_group(group)
    size = max(details.total_byte_size, 1)
    if options.field_holds_ids:  # runs of ids take up next to nothing in the file
        size = max(size, 4 * sum(chunk.num_values for chunk in chunks))
    elif any("DELTA_BYTE_ARRAY" in chunk.encodings for chunk in chunks):  # nor do shared prefixes
        for first in islice(file.iter_batches(8, [group], [options.field], use_threads=False), 1):
            if first.nbytes > max(size, _MOST_EXPANSION * 8 // _MOST_ROWS):
                size = first.nbytes * details.num_rows // len(first)
    return int(min(max(BLOCK_BYTES * details.num_rows // size, 1), _MOST_ROWS))


def _may_expand(chunk: Any, source: Any) -> bool:
    """Whether a column holds just indexes into its dictionary, and repeats enough of them to be huge."""
    if not chunk.has_dictionary_page or chunk.physical_type != "BYTE_ARRAY":
        return False
    pages = chunk.total_compressed_size - (chunk.data_page_offset - chunk.dictionary_page_offset)
    if pages > 4 * chunk.num_values + 16384:  # the extra is for the statistics in the pages' headers
        return False
    source.seek(chunk.dictionary_page_offset)
    header = _DICTIONARY_HEADER.match(source.read(32))
    distinct = sum((byte & 0x7F) << 7 * i for i, byte in enumerate(header[1])) >> 1 if header else 0
    return bool((chunk.num_values - distinct) * chunk.total_uncompressed_size > _MOST_EXPANSION)

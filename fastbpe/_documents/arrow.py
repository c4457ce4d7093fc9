"""Both Arrow IPC formats: the file, which can seek to a batch, and the stream, which `datasets` saves."""

from __future__ import annotations

import struct
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbpe._documents.block import Block
from fastbpe._documents.columns import ColumnReader
from fastbpe._documents.files import File, Ranges
from fastbpe._documents.options import Options
from fastbpe._documents.reader import even_cuts
from fastbpe._util.lazy import cached_property

if TYPE_CHECKING:
    from numpy.typing import NDArray

_MAGIC = b"ARROW1"
_BATCH_POSITIONS = 1 << 20  # a file's footer does not list its batches' lengths, so each gets this many


class ArrowReader(ColumnReader):
    def __init__(self, file: File) -> None:
        super().__init__(file)
        self._first_rows = {0: 0}  # of the batches, as far as they have been needed

    @cached_property
    def _is_stream(self) -> bool:
        return self.file.read(0, len(_MAGIC)) != _MAGIC

    def _batches(self, source: Any, columns: Sequence[int] = ()) -> Any:
        """pyarrow's reader of some columns, or of all."""
        ipc = self.require("pyarrow").ipc
        chosen = ipc.IpcReadOptions(included_fields=list(columns), use_threads=False)
        return (ipc.open_stream if self._is_stream else ipc.open_file)(source, options=chosen)

    def schema(self) -> Any:
        with self.open() as source:
            return self._batches(source).schema

    def cuts(self, unit_bytes: int) -> NDArray[np.int64]:
        if self._is_stream:
            return even_cuts(max(self.file.size, 1), 1)
        count = len(self._headers)
        cuts = even_cuts(count, -(-self.file.size // unit_bytes)) * _BATCH_POSITIONS
        cuts[-1] -= (_BATCH_POSITIONS - self._last_span) if count else 0
        return cuts

    def extent(self, start: int, stop: int) -> tuple[int, int]:
        if not self._is_stream:
            return self._row(start // _BATCH_POSITIONS), self._row(-(-stop // _BATCH_POSITIONS))
        with self.open() as source:
            first = next(iter(self._batches(source)), ())
            return 0, len(first) * self.file.size // source.tell()

    def read(self, start: int, stop: int, options: Options) -> Iterator[Block]:
        with self.open(None if self._is_stream else 0) as source:
            schema = self._batches(source).schema
            wanted = {
                name for path in self.columns(schema, options) for name in (path, path.partition(".")[0])
            }
            source.seek(0)
            batches = self._batches(source, [i for i, name in enumerate(schema.names) if name in wanted])
            if self._is_stream:
                yield from self.share(self._stream(batches, source, options), start, stop, options)
                return
            for number in range(start // _BATCH_POSITIONS, -(-stop // _BATCH_POSITIONS)):
                batch, base = batches.get_batch(number), number * _BATCH_POSITIONS
                batch.validate()
                span = self._last_span if number == batches.num_record_batches - 1 else _BATCH_POSITIONS
                low, high = (min(max(edge - base, 0), span) * len(batch) // span for edge in (start, stop))
                yield from self.batch_blocks(
                    batch.slice(low, high - low), partial(self._row, number, low), options
                )

    def _stream(self, batches: Any, source: Any, options: Options) -> Iterator[Block]:
        row, end = 0, source.tell()
        for batch in batches:
            batch.validate()
            end = source.tell()
            yield from self.batch_blocks(batch, partial(int, row), options)
            row += len(batch)
        if (unread := self.file.size - source.tell()) > 0:
            raise ValueError(f"{self.file} has {unread:,} bytes after the end of its Arrow stream")
        if source.tell() == end:  # the format allows this, and a writer that was never closed leaves it
            problem = f"may be cut short: it has no end marker after its {row:,} rows"
            warnings.warn(f"{self.file} {problem}", stacklevel=1)

    @cached_property
    def _headers(self) -> list[tuple[int, int]]:
        """The offset and size of each batch's header.

        Short of mapping the file, pyarrow tells a batch's length only by reading all of it.
        """
        self.schema()  # lets pyarrow check the footer
        with self.file.ranges() as ranges:
            end = self.file.size - len(_MAGIC) - 4
            footer = ranges.read(end - _number("<i", ranges.read(end, end + 4), 0), end)
        if (blocks := _field(footer, _follow(footer, 0), 3)) is None:  # Footer.recordBatches
            return []
        blocks = _follow(footer, blocks)
        return list(struct.iter_unpack("<qi12x", footer[blocks + 4 :][: 24 * _number("<I", footer, blocks)]))

    def _length(self, ranges: Ranges, batch: int) -> int:
        offset, size = self._headers[batch]
        header = ranges.read(offset, offset + size).removeprefix(b"\xff" * 4)[4:]
        try:
            table = _follow(header, _field(header, _follow(header, 0), 2) or 0)  # Message.header
            length = _field(header, table, 0)  # RecordBatch.length
            return 0 if length is None else _number("<I", header, length)
        except struct.error:
            raise ValueError(f"{self.file} is damaged at byte {offset:,}") from None

    def _row(self, batch: int, within: int = 0) -> int:
        """The number in the file of a batch's row."""
        if batch not in self._first_rows:
            with self.file.ranges() as ranges:
                for number in range(len(self._first_rows) - 1, batch):
                    self._first_rows[number + 1] = self._first_rows[number] + self._length(ranges, number)
        return self._first_rows[batch] + within

    @cached_property
    def _last_span(self) -> int:
        """The last batch is usually short, and gets fewer positions to keep shares even."""
        with self.file.ranges() as ranges:
            first, last = self._length(ranges, 0), self._length(ranges, len(self._headers) - 1)
        return _BATCH_POSITIONS * min(last + 1, first + 1) // (first + 1) or 1


# Arrow's headers are FlatBuffers. A table starts with the distance back to its list of field offsets.


def _number(kind: str, buffer: bytes, offset: int) -> int:
    return int(struct.unpack_from(kind, buffer, offset)[0])


def _follow(buffer: bytes, pointer: int) -> int:
    return pointer + _number("<I", buffer, pointer)


def _field(buffer: bytes, table: int, index: int) -> int | None:
    """The offset of a table's field, or None if it has its default."""
    fields, entry = table - _number("<i", buffer, table), 4 + 2 * index
    offset = _number("<H", buffer, fields + entry) if entry < _number("<H", buffer, fields) else 0
    return table + offset if offset else None

"""What every format provides: a file cut into units of work, each read as blocks."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from fastbpe._documents.block import BLOCK_BYTES, FILE, POSITION, Block, scattered
from fastbpe._documents.compression import expanded_size, import_decompressor
from fastbpe._documents.fields import Extracted, missing_field
from fastbpe._documents.files import File
from fastbpe._documents.options import Options
from fastbpe._documents.selection import kept, transformed
from fastbpe._documents.streams import open_text

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

__all__ = ["MAX_DOCUMENT_BYTES", "Options", "Reader", "Unit", "even_cuts", "missing_field", "not_utf8"]

MAX_DOCUMENT_BYTES = 1 << 30  # a document is held whole
_MANY_BAD_RECORDS = 20  # a range of a sound file may hold a few of them and nothing else


class Reader(ABC):
    """One file, addressed by positions from 0: bytes, rows or ids, as suits the format.

    Every document has one position, so ranges that cover the file once give each document once.
    A reader is picklable and cheap to make, and holds nothing open outside `read`.
    """

    holds_ids = False  # it is a token shard
    has_fields = False  # its records may have named fields beside the document
    cheap_cuts = False  # a part of a unit can be read without reading the rest
    vocabulary: str | None = None  # with ids: the fingerprint of their vocabulary, if it is known
    number = 0  # of its file in the corpus

    def __init__(self, file: File) -> None:
        self.file = file

    def prepare(self, options: Options) -> None:
        """Called on the user's thread: imports what reading needs, and notes the options that affect cuts."""
        import_decompressor(self.file)

    def trust_name(self) -> None:  # noqa: B027
        """Lets `cuts` go by the suffix and open nothing. A misnamed file still reads right, but slowly."""

    def is_as_named(self) -> bool:
        """Whether `trust_name` would leave the cuts as they are. It may open the file."""
        return True

    def field_holds_ids(self, options: Options) -> bool | None:
        """Whether the first records have lists of ids under the field, or text. None if neither shows."""
        return False

    def cuts(self, unit_bytes: int) -> NDArray[np.int64]:
        """The rising positions, from 0 to the end, that cut the file into units of about this size."""
        units = -(-self.file.size // unit_bytes)
        return even_cuts(self.file.size, units if units > 1 and self.cheap_cuts else 1)

    def finest_cuts(self, unit_bytes: int) -> NDArray[np.int64]:
        """As `cuts`, for one process that reads all the units, and so can share work between them."""
        return self.cuts(unit_bytes)

    def extent(self, start: int, stop: int) -> tuple[int, int]:
        """The range that the origins of a unit's documents lie in; an estimate if it is compressed."""
        whole = (start, stop) == (0, self.file.size) and not self.cheap_cuts
        return start, expanded_size(self.file) if whole else stop

    @abstractmethod
    def read(self, start: int, stop: int, options: Options) -> Iterator[Block]:
        """The documents at start <= position < stop, in the same blocks every time.

        It applies `where`, unless the file is a token shard.
        """

    def blocks(self, start: int, stop: int, options: Options) -> Iterator[Block]:
        """What `read` gives, with the user's `where` and `transform` applied."""
        if options.where is None and options.transform is None:
            yield from self._watched(start, stop, options)
            return
        for block in self._watched(start, stop, replace(options, origins=True)):
            if self.holds_ids:
                block = self.select(block, options)
            block = transformed(block, options, partial(self._name, block))
            yield block if options.origins else replace(block, origins=None)

    def _watched(self, start: int, stop: int, options: Options) -> Iterator[Block]:
        """`read`, with a warning if it skips everything, as it does with a wrong field."""
        sound = skipped = 0
        for block in self.read(start, stop, options):
            sound, skipped = sound + len(block) + block.filtered, skipped + block.skipped
            yield block
        if not sound and skipped >= _MANY_BAD_RECORDS:
            warnings.warn(
                f"{self.file} gives only bad records, in whole or in part, and they are skipped. Is "
                f'{options.field!r} its field? With on_error="raise", the error tells what is wrong',
                stacklevel=2,
            )

    def select(self, block: Block, options: Options) -> Block:
        """Applies `where` in a format without fields: a record is the document, under the field."""
        if options.where is None:
            return block
        records = [{options.field: document} for document in block.documents()]
        chosen = np.flatnonzero(kept(options.where, records, partial(self._name, block)))
        return block.take(chosen, block.skipped, len(block) - len(chosen))

    def _name(self, block: Block, index: int) -> str:
        assert block.origins is not None
        return self.name(int(block.origins[index, POSITION]))

    def block_of(
        self, records: Sequence[Extracted], positions: Sequence[int], skipped: int, options: Options
    ) -> Block:
        """A block of records that were parsed in Python."""
        return replace(
            Block.of([record.content for record in records], skipped, holds_ids=options.field_holds_ids),
            masks=None if options.mask_field is None else [record.mask for record in records],
            origins=self.origins(positions, options),
            document_ids=None if options.id_field is None else [record.id for record in records],
        )

    def origins(self, positions: ArrayLike, options: Options) -> NDArray[np.int64] | None:
        """Block.origins for documents at these places, which must not depend on how the file is cut."""
        if not options.origins:
            return None
        origins = np.empty((np.size(positions), 2), np.int64)
        origins[:, FILE], origins[:, POSITION] = self.number, positions
        return origins

    def records(self, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        """The places in Block.origins as users see them: a byte offset in text, or a row from 0."""
        return positions

    def place(self, position: int) -> str:
        """Names a place in Block.origins for a message. It may be slow."""
        return self.line_at(position)

    def name(self, position: int) -> str:
        return f"{self.file}, {self.place(position)}"

    def reject(self, options: Options, place: Callable[[], str], problem: str) -> int:
        """Raises for a bad record, or counts it. `place` may be slow."""
        if not options.skip:
            raise ValueError(f"{self.file}, {place()}: {problem}") from None
        return 1

    def share(self, blocks: Iterable[Block], start: int, stop: int, options: Options) -> Iterator[Block]:
        """A range of a file that cannot seek, given all its blocks: each document is hashed to a position."""
        if (start, stop) == (0, self.file.size):
            yield from blocks
            return
        count = 0
        for block in blocks:
            keys = scattered(count, len(block))
            if options.where is not None and block.origins is not None:
                # A filter that samples at random keeps other records in each process, so counts would differ.
                keys = scattered(1, 1) * block.origins[:, POSITION].astype(np.uint64)
                keys = scattered(1, 1) * (keys ^ keys >> np.uint64(32))
            positions = (keys >> np.uint64(32)) / 2**32 * self.file.size
            chosen = np.flatnonzero((start <= positions) & (positions < stop))
            yield block.take(chosen) if start else block.take(chosen, block.skipped, block.filtered)
            count += len(block)

    def line_at(self, position: int, later: int = 0) -> str:
        """Names the line at a byte of the text. Slow: a unit does not know how many lines precede it."""
        line = 1 + later
        with open_text(self.file) as stream:
            while position and (piece := stream.read(min(position, BLOCK_BYTES))):
                line += piece.count(b"\n")
                position -= len(piece)
        return f"line {line}"

    def read_line(self, stream: IO[bytes], place: Callable[[], str]) -> bytes:
        """The rest of the line, within the limit on a document."""
        line = stream.readline(MAX_DOCUMENT_BYTES + 1)
        if len(line) > MAX_DOCUMENT_BYTES:
            raise ValueError(f"{self.file}, {place()}: longer than the limit of {MAX_DOCUMENT_BYTES} bytes")
        return line


class SniffingReader(Reader):
    """A format in which one can seek only if the file's first bytes allow it."""

    _trusting = False
    _seekable: bool | None = None

    @abstractmethod
    def _sniff_seekable(self) -> bool: ...

    def _may_seek(self) -> bool:
        """Whether an uncompressed UTF-8 file of this name can be cut."""
        return True

    @property
    def _seekable_by_name(self) -> bool:
        return self._may_seek() and not self.file.compressed

    @property
    def seekable(self) -> bool:
        if self._seekable is None:
            self._seekable = self._sniff_seekable()
        return self._seekable

    @property
    def cheap_cuts(self) -> bool:  # type: ignore[override]
        return self._seekable_by_name if self._trusting else self.seekable

    def trust_name(self) -> None:
        self._trusting = True

    def is_as_named(self) -> bool:
        return self.seekable == self._seekable_by_name


class Unit(NamedTuple):
    """A piece of work that needs no other: a range of one file."""

    reader: Reader
    start: int
    stop: int
    options: Options
    size: int  # about how many stored bytes it covers

    def blocks(self) -> Iterator[Block]:
        return self.reader.blocks(self.start, self.stop, self.options)


def even_cuts(end: int, units: int) -> NDArray[np.int64]:
    """Cuts the positions up to `end` into so many units, or fewer if there are not enough."""
    units = min(max(units, 1), end)
    if units <= 1:
        return np.array((0, end)[: units + 1], np.int64)
    steps = np.arange(units + 1, dtype=np.int64)
    cuts: NDArray[np.int64] = steps * (end // units) + np.minimum(steps, end % units)
    return cuts


def not_utf8(error: UnicodeDecodeError) -> str:
    return f"not valid Unicode text (byte 0x{error.object[error.start]:02x}); save the file as UTF-8"

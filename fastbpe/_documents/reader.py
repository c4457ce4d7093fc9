"""What every format provides: a file cut into units of work, each read as blocks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from fastbpe._documents.block import BLOCK_BYTES, Block, scattered
from fastbpe._documents.files import File
from fastbpe._documents.streams import import_decoders, open_text

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

MAX_DOCUMENT_BYTES = 1 << 30  # a document is held whole


@dataclass(frozen=True)
class Options:
    field: str = "text"
    skip: bool = False  # count bad records instead of raising
    separator: str | None = None
    mask_field: str | None = None
    delimiter: int | None = None  # the id between the documents of shards that have no index
    origins: bool = False  # fill in Block.origins
    epoch: int = 0


class Reader(ABC):
    """One file, addressed by positions from 0: bytes, rows or ids, as suits the format.

    Every document has one position, so ranges that cover the file once give each document once.
    A reader is picklable and cheap to make, and holds nothing open outside `read`.
    """

    holds_ids = False
    has_fields = False  # a record can hold a mask beside its text
    cheap_cuts = False  # a part of a unit can be read without reading the rest
    vocabulary: str | None = None  # with ids: the fingerprint of their vocabulary, if it is known
    number = 0  # of its file in the corpus

    def __init__(self, file: File) -> None:
        self.file = file

    def prepare(self, options: Options) -> None:
        """Called on the user's thread: imports what reading needs, and notes the options that affect cuts."""
        import_decoders(self.file)

    def cuts(self, unit_bytes: int) -> NDArray[np.int64]:
        """The rising positions, from 0 to the end, that cut the file into units of about this size."""
        units = -(-self.file.size // unit_bytes)
        return even_cuts(self.file.size, units if units > 1 and self.cheap_cuts else 1)

    @abstractmethod
    def read(self, start: int, stop: int, options: Options) -> Iterator[Block]:
        """The documents at start <= position < stop, in the same blocks every time."""

    def blocks(self, start: int, stop: int, options: Options) -> Iterator[Block]:
        """What `read` gives, as the corpus yields it."""
        return self.read(start, stop, options)

    def origins(self, positions: ArrayLike, options: Options) -> NDArray[np.int64] | None:
        """Block.origins for documents at these places, which must not depend on how the file is cut."""
        if not options.origins:
            return None
        positions = np.asarray(positions, np.int64)
        return np.stack([np.full_like(positions, self.number), positions], axis=1)

    def records(self, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        """The places in Block.origins as users see them: a byte offset in text, or a row from 0."""
        return positions

    def place(self, position: int) -> str:
        """Names a place in Block.origins for a message. It may be slow."""
        return self.line_at(position)

    def reject(self, options: Options, place: Callable[[], str], problem: str) -> int:
        """Raises for a bad record, or counts it. `place` may be slow."""
        if not options.skip:
            raise ValueError(f"{self.file}, {place()}: {problem}") from None
        return 1

    def share(self, blocks: Iterable[Block], start: int, stop: int) -> Iterator[Block]:
        """A range of a file that cannot seek, given all its blocks: each document is hashed to a position."""
        if (start, stop) == (0, self.file.size):
            yield from blocks
            return
        count = 0
        for block in blocks:
            positions = (scattered(count, len(block)) >> np.uint64(32)) / 2**32 * self.file.size
            chosen = np.flatnonzero((start <= positions) & (positions < stop))
            yield block.take(chosen, 0 if start else block.skipped)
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
    if not units:
        return np.zeros(1, np.int64)
    steps = np.arange(units + 1, dtype=np.int64)
    cuts: NDArray[np.int64] = steps * (end // units) + np.minimum(steps, end % units)
    return cuts


def missing_field(field: str, fields: Iterable[object]) -> str:
    names = [repr(name)[:60] for name in fields]
    listed = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    return f"no field {field!r}; the fields are {listed}" if names else f"no field {field!r}, nor any other"


def not_utf8(error: UnicodeDecodeError) -> str:
    return f"not valid Unicode text (byte 0x{error.object[error.start]:02x}); save the file as UTF-8"

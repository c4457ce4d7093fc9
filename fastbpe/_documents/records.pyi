from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

_Item = TypeVar("_Item", bound=np.generic)

OUTPUT_SLACK: int

def extract_field(
    lines: bytes | bytearray,
    position: int,
    field: bytes,
    text: NDArray[np.uint8],
    offsets: NDArray[np.int64],
    count: int,
    others: Sequence[bytes],
    marks: NDArray[np.int64],
) -> tuple[int, int]:
    """Appends the field of each JSON line from `position` on to the `count` documents of text and offsets.

    A document's row of `marks` gets the start of its line, then the start and end of the JSON value of each
    of the `others`. Fields may be dotted paths.

    Stops at the end, at a line that it leaves to the json module, or when `offsets` is full, and returns
    the new position and count. `text` needs room for the rest of `lines`, plus OUTPUT_SLACK. No other
    thread may change `lines`.
    """

class ValueSplitter:
    """Turns JSON arrays of records, or indented objects, into JSON Lines, and moves no byte.

    The array's brackets and commas become line feeds, and line feeds within a record become spaces.
    """

    @property
    def within_value(self) -> bool:
        """Whether the text so far ends within a record or an array."""

    def split(self, chunk: bytes) -> bytes:
        """The next chunk of the text, rewritten."""

def find_invalid(text: NDArray[np.uint8], offsets: NDArray[np.int64]) -> list[int]:
    """The indexes of the documents that are not UTF-8."""

def gather(
    data: NDArray[_Item], starts: NDArray[np.int64], stops: NDArray[np.int64], before: int = 0, after: int = 0
) -> tuple[NDArray[_Item], NDArray[np.int64]]:
    """Each data[starts[i]:stops[i]] end to end, with unwritten gaps around it, and the new offsets."""

from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from fastbpe._vocabulary.model import Prefix

# The marks of a byte.
INSIDE: int
START: int
DROP: int
# The kinds of safe cut.
WITHIN_A_WORD: int
BETWEEN_WORDS: int

BARRIER_BYTE: int
SEPARATOR_BYTE: int
OUTPUT_BITS: int  # of a table's cell

@final
class Splits:
    """A compiled chain of splits, which an Engine takes in place of a scanner's name."""

    def __init__(
        self,
        by_point: NDArray[Any],
        by_byte: NDArray[Any],
        backward: NDArray[Any],
        forward: NDArray[Any],
        cuts: NDArray[Any],
        tail: int,
        drops: bool,
        then: Splits | None,
        prefix: Prefix,
    ) -> None: ...
    @property
    def keeps_text(self) -> bool:
        """Whether its words, end to end, are sure to be the text."""

    @property
    def staged(self) -> bool:
        """Whether a later stage splits the words further, perhaps after giving them a leading space."""

    @property
    def joins_words(self) -> bool:
        """Whether its words run across spaces, and so are seldom in the cache."""

    def marks(self, data: bytes) -> NDArray[np.uint8]:
        """The first stage's mark for each byte of UTF-8, in which BARRIER_BYTE may separate texts."""

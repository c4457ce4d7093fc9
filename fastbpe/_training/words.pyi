from typing import final

import numpy as np
from numpy.typing import NDArray

from fastbpe._core.automaton import Splits
from fastbpe._core.rules import Rules
from fastbpe._core.texts import Texts

class BadText(Exception):
    """The document with the index args[0] is not UTF-8."""

@final
class WordCounter:
    """Numbers and counts distinct words, for one thread at a time. A place is a document and a unit in it."""

    def __init__(self, scanner: str | Splits, space_mark: str | None, trails: bool) -> None: ...
    def __len__(self) -> int: ...
    def next_place(self, texts: Texts, rules: Rules, start: tuple[int, int], units: int) -> tuple[int, int]:
        """A safe cut about `units` after `start`, or the end. Any thread may ask."""

    def add(
        self, texts: Texts, rules: Rules, start: tuple[int, int], end: tuple[int, int]
    ) -> NDArray[np.uint32]:
        """Counts the words between two places. With `trails`, returns their numbers in order.

        A number above every word's stands for the end of a document, or for an added token.
        """

    def absorb(
        self, other: WordCounter, counts: NDArray[np.uint64], start: int, end: int
    ) -> NDArray[np.uint32]:
        """Adds a range of another counter's words. With `trails`, returns their numbers here."""

    def number_of(self, word: bytes) -> int | None: ...
    def counts(self) -> NDArray[np.uint64]: ...
    def words(self) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """The words end to end, and their offsets."""

from typing import final

import numpy as np
from numpy.typing import NDArray

WAITING: int  # with a word's number, an id that stands for a word that is not yet one token

@final
class Learner:
    """Counts the runs of 2 to `width` tokens inside weighted pieces. After an exception it is of no use.

    Ids are below `vocab_size`, or WAITING plus a number below `words`.
    """

    def __init__(
        self,
        ids: NDArray[np.uint32],
        offsets: NDArray[np.int64],
        weights: NDArray[np.uint64],
        *,
        vocab_size: int,
        width: int = 2,
        min_frequency: int = 1,
        words: int = 0,
    ) -> None: ...
    def best(self) -> tuple[int, tuple[int, ...]]:
        """The highest (length - 1) x count and the smallest run that has it, or 0 if none is left."""

    def pass_over(self) -> None:
        """Drops the run that `best` gave, for good."""

    def merge(self, token: int) -> None:
        """Replaces the run that `best` gave with a token that is new."""

    def wake(self, word: int, token: int) -> None:
        """A waiting word has become this new token."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

class FairQueue:
    """A queue of documents' lengths for each source, for one thread.

    `tokens` is what each source has given by `time`. Source number `first`, unless that is -1, goes first
    whatever its share, until it has given a document that is not empty.
    """

    def __init__(self, tokens: Sequence[int], time: int, first: int) -> None: ...
    @property
    def time(self) -> int: ...
    @property
    def first(self) -> int: ...
    def set_share(self, number: int, share: float, credit: float) -> None:
        """At time t, this source should have given `credit + share * t` tokens."""

    def offer(self, number: int, lengths: NDArray[np.int64]) -> None:
        """Replaces a source's queue."""

    def take_drawn(self, number: int) -> int:
        """How many documents were drawn from a source since this was last asked."""

    def draw(self, until: int) -> tuple[NDArray[np.int32], int]:
        """Draws until that time, or until a queue is empty at its turn.

        Gives the source of each document, and the number of the empty queue or -1.
        """

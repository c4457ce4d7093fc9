from typing import final

import numpy as np
from numpy.typing import NDArray

from fastbpe._core.rules import Rules
from fastbpe._core.texts import Texts
from fastbpe._vocabulary.vocabulary import Vocabulary

@final
class Walker:
    """Gives spans for the ids that the engine made of a text under `rules`, or None if they do not add up.

    `reported` spans are as the vocabulary's library has them. Others cover all that a token has a byte of.
    """

    def __new__(cls, vocabulary: Vocabulary) -> Walker: ...
    @property
    def usable(self) -> bool:
        """False if a walk could succeed with wrong spans."""

    def spans(
        self,
        text: str,
        ids: NDArray[np.uint32],
        rules: Rules,
        reported: bool,
        sources: NDArray[np.int64] | None = None,
    ) -> NDArray[np.int64] | None:
        """`sources` has the span of each character in an earlier text, to which the result then refers."""

    def listed(
        self,
        text: str,
        ids: list[int],
        rules: Rules,
        before: tuple[int, ...],
        after: tuple[int, ...],
    ) -> tuple[list[int], NDArray[np.int64]] | None:
        """The result of `encode_with_offsets`. The list is the one given, which no other thread may hold."""

    def fill(
        self,
        spans: NDArray[np.int64],
        texts: Texts,
        ids: NDArray[np.uint32],
        offsets: NDArray[np.int64],
        rules: Rules,
        reported: bool,
        before: int,
        after: int,
        first: int,
        last: int,
    ) -> list[int]:
        """Writes the spans of the documents from `first` to `last`, and returns those that failed.

        Each document's ids start with `before` and end with `after` ids that are not from its text.
        """

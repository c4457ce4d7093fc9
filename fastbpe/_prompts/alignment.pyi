import numpy as np
from numpy.typing import NDArray
from typing_extensions import final

PLAIN: int
ADDED: int
SPECIAL: int
OPAQUE: int
NO_ID: int

@final
class Aligner:
    """`lengths` and `kinds` have each id's bytes of text and its kind."""

    def __new__(cls, lengths: NDArray[np.int64], kinds: NDArray[np.uint8]) -> Aligner: ...
    def first_unknown(self, ids: NDArray[np.uint32]) -> int | None:
        """The index of the first number that is no id."""

    def last_cut(
        self, own: NDArray[np.uint32], prompt: int, fresh: NDArray[np.uint32], text: bytes, limit: int
    ) -> tuple[int, int, int, int] | None:
        """The last place after `own[:prompt]` up to which `own` may replace `fresh`, which spells `text`.

        Both spell the same first `limit` bytes. Gives (count, place, offset, skip): `own[:count]` spells
        `offset` bytes, of which the last `skip` belong to `fresh[place]`.
        """

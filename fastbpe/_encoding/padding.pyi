from typing import Literal, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

# "attention" is 0 on padding. "special" is 1 on padding and on the template.
_Kind: TypeAlias = Literal["ids", "attention", "special", "zeros"]

@final
class IdRows:
    """Documents as rows. Without `offsets`, the ids are one document.

    `max_length` counts `before` and `after`; -1 is no limit. With a `pad` of -1 each row keeps its length.
    Otherwise all are as wide as the longest or `min_width`, rounded up to `multiple_of`.
    """

    def __new__(
        cls,
        ids: NDArray[np.uint32],
        offsets: NDArray[np.int64] | None,
        *,
        before: tuple[int, ...] = (),
        after: tuple[int, ...] = (),
        max_length: int = -1,
        cut_left: bool = False,
        pad: int = -1,
        pad_left: bool = False,
        min_width: int = 0,
        multiple_of: int = 1,
    ) -> IdRows: ...
    @property
    def ragged(self) -> bool:
        """Whether the rows differ in width, and so make no array."""

    def lengths(self) -> list[int]:
        """Of the rows without their padding."""

    def array(self, kind: _Kind) -> NDArray[np.int64]: ...
    def lists(self, kind: _Kind) -> list[list[int]]: ...
    def span_array(self, spans: NDArray[np.int64]) -> NDArray[np.int64]:
        """Lays out a start and an end for each id in the same way. The template and padding get (0, 0)."""

    def span_lists(self, spans: NDArray[np.int64]) -> list[list[tuple[int, int]]]: ...

from typing import final

import numpy as np
from numpy.typing import NDArray

@final
class SpanMarker:
    """Writes into `mask`, given the span of each token in its own document. For one thread."""

    def __new__(cls, mask: NDArray[np.uint8], tokens: NDArray[np.int64]) -> SpanMarker: ...
    def mark(self, spans: object, source: int, target: int, count: int, after: int, length: int = -1) -> bool:
        """Marks `count` tokens from `source` on, at `target`, and then `after` more as it did the last.

        False, with nothing written, unless `spans` is a list of pairs of ints within the text. If its
        `length` is not given, they must lie within the tokens.
        """

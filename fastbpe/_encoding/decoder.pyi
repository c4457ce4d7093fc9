from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from typing_extensions import final

@final
class DecodeTable:
    """The bytes of every id. `overrides` add to or replace the tokens, and may be empty."""

    def __new__(
        cls, data: bytes, offsets: NDArray[np.uint32], overrides: dict[int, bytes]
    ) -> DecodeTable: ...
    def knows(self, token_id: int) -> bool: ...
    def token(self, token_id: int) -> bytes: ...
    def join(self, ids: Sequence[int] | NDArray[np.integer]) -> bytes: ...

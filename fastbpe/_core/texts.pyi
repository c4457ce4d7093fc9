from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Buffer

class Texts:
    """Documents as the kernel reads them: where they lie, and kept alive."""

    units: int  # the sum of the lengths

    def __init__(self, texts: Iterable[str | Buffer] = ()) -> None: ...
    def add_buffer(self, data: Buffer, offsets: NDArray[np.int64]) -> None:
        """Appends the UTF-8 documents data[offsets[i]:offsets[i + 1]]."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int) -> str | bytes: ...
    def __setitem__(self, index: int, text: str | Buffer) -> None: ...
    def copy(self) -> Texts: ...

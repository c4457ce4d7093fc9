import numpy as np
from numpy.typing import NDArray

def rise_to(values: NDArray[np.int64], most: int) -> bool:
    """Whether they lie from 0 to `most`, and never fall."""

def marked_offsets(
    marks: NDArray[np.int64], low: int, pointers: NDArray[np.int64], lengths: NDArray[np.int32], width: int
) -> NDArray[np.int64] | None:
    """The offset in ids of each marked sequence, given Megatron's entries of those from number `low` on.

    The number after the last stands for its end. None unless the sequences lie end to end.
    """

import numpy as np
from numpy.typing import NDArray

from fastbpe._core.sequences import SequenceTable

def replay(
    merges: SequenceTable, ids: NDArray[np.uint32], offsets: NDArray[np.int64]
) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
    """The pieces ids[offsets[i]:offsets[i + 1]] after the merges, which make no id that they hold."""

import numpy as np
from numpy.typing import NDArray

def permuted(index: int, size: int, width: int, height: int, keys: NDArray[np.uint64]) -> int:
    """Where an index below `size` goes. Each key makes one round, and they come in pairs."""

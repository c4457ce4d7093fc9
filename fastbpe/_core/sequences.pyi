from typing import final

import numpy as np
from numpy.typing import NDArray

@final
class SequenceTable:
    """Merges in the layout of `Model.sequences`. Each makes a token of its own, from earlier ones."""

    def __init__(self, merges: NDArray[np.uint32]) -> None: ...

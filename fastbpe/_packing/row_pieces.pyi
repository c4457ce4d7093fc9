import numpy as np
from numpy.typing import NDArray

def keep_apart(row: dict[str, NDArray[np.int64]], documents: dict[int, bool], shifted: bool) -> None:
    """Masks a row's labels, and adds its `position_ids` and, if shifted, its `document_ids`.

    `documents` is what `JoinedShards.document_starts` gives for the row.
    """

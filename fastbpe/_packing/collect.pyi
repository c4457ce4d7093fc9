from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

class Collector: ...

class BadDocument(Exception):
    """Its arguments are the document's index within the call, and a TypeError or ValueError."""

def collect(
    documents: Iterator[Any], field: str, mask_field: str | None, size: int
) -> tuple[NDArray[np.uint32], NDArray[np.int64], dict[int, str | bytes], list[Any]]:
    """Takes documents until they come to `size` bytes. Gives ids, offsets, texts by index, and masks.

    A text has no ids. Ids are copied at once, so the iterator may reuse its buffer.
    """

"""Arrow arrays of strings, read without importing pyarrow."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray


def is_arrow(value: object) -> bool:
    arrow = sys.modules.get("pyarrow")  # there is no Arrow array unless pyarrow is imported
    return arrow is not None and isinstance(value, (arrow.Array, arrow.ChunkedArray))


def without_dictionary(array: Any) -> Any:
    return array.dictionary_decode() if hasattr(array, "dictionary_decode") else array


def arrow_buffers(array: Any) -> tuple[Any, NDArray[np.int64]] | None:
    """The data and offsets of an Arrow array of strings, not checked for nulls or UTF-8; else None."""
    array = without_dictionary(array)
    if str(array.type) in ("string_view", "binary_view", "null"):
        array = array.cast("large_binary")
    kind = str(array.type)
    if kind not in ("string", "binary", "large_string", "large_binary"):
        return None
    if not len(array):
        return b"", np.zeros(1, np.int64)
    _, offsets, data = array.buffers()
    ends = np.frombuffer(offsets, np.int64 if "large" in kind else np.int32, array.offset + len(array) + 1)
    return data or b"", ends[array.offset :].astype(np.int64)

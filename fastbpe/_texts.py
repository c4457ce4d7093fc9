"""Hands the caller's documents to the kernel without copying them."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastbpe._core.texts import Texts


def as_texts(texts: Iterable[str | bytes] | Texts) -> Texts:
    """Takes an iterable of str or UTF-8 bytes, or an Arrow array of strings."""
    if isinstance(texts, Texts):
        return texts
    if isinstance(texts, (str, bytes, bytearray)):
        raise TypeError(f"expected an iterable of texts, not one {type(texts).__name__}: put it in a list")
    arrow = sys.modules.get("pyarrow")  # whoever holds an Arrow array has imported it
    if arrow is None or not isinstance(texts, (arrow.Array, arrow.ChunkedArray)):
        return Texts(texts)
    found = Texts()
    for chunk in texts.chunks if isinstance(texts, arrow.ChunkedArray) else [texts]:
        _add_arrow(found, chunk, arrow)
    return found


def _add_arrow(found: Texts, chunk: Any, arrow: Any) -> None:
    if arrow.types.is_dictionary(chunk.type):
        chunk = chunk.dictionary_decode()
    if str(chunk.type) in ("string_view", "binary_view"):
        chunk = chunk.cast(arrow.large_binary())
    kind = str(chunk.type)
    if kind not in ("string", "binary", "large_string", "large_binary"):
        raise TypeError(f"expected an Arrow array of strings, not of {kind}")
    if chunk.null_count:
        raise ValueError(f"document {len(found) + chunk.is_null().index(True).as_py()} is null")
    if len(chunk):
        _, offsets, data = chunk.buffers()
        ends = np.frombuffer(
            offsets, np.int64 if "large" in kind else np.int32, chunk.offset + len(chunk) + 1
        )
        found.add_buffer(b"" if data is None else data, ends[chunk.offset :].astype(np.int64))

"""The forms that a batch of texts comes in: str, UTF-8 bytes and Arrow arrays."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sized
from typing import Any

from fastbpe._core.texts import Texts
from fastbpe._util.arrow import arrow_buffers, is_arrow, without_dictionary


def as_texts(texts: Iterable[str | bytes] | Texts) -> Texts:
    """Hands an iterable of str or UTF-8 bytes, or an Arrow array of strings, to the kernel without a copy."""
    if isinstance(texts, Texts):
        return texts
    if isinstance(texts, (str, bytes, bytearray)):
        raise TypeError(f"expected an iterable of texts, not one {type(texts).__name__}: put it in a list")
    refuse_columns(texts)
    if not is_arrow(texts):
        return Texts(texts)
    found = Texts()
    for chunk in getattr(texts, "chunks", [texts]):
        _add_arrow(found, chunk)
    return found


def refuse_columns(texts: object) -> None:
    """A DataFrame or a dict of columns iterates over its names. The keys of a Counter are texts, though."""
    if type(texts) is list:
        return
    is_frame = any(base.__name__ == "DataFrame" for base in type(texts).__mro__)
    if is_frame or (isinstance(texts, Mapping) and any(isinstance(value, Sized) for value in texts.values())):
        raise TypeError(
            f"expected an iterable of texts, but a {type(texts).__name__} gives the names of its fields: "
            'pass the one that holds the texts, as in batch["text"]'
        )


def _add_arrow(found: Texts, chunk: Any) -> None:
    chunk = without_dictionary(chunk)
    if (buffers := arrow_buffers(chunk)) is None:
        raise TypeError(f"expected an Arrow array of strings, not of {chunk.type}")
    if chunk.null_count:
        raise ValueError(f"document {len(found) + chunk.is_null().index(True).as_py()} is null")
    if len(chunk):
        found.add_buffer(*buffers)

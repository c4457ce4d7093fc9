"""The forms that the caller's documents come in: str, UTF-8 bytes and Arrow arrays."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbpe._core.texts import Texts

if TYPE_CHECKING:
    from numpy.typing import NDArray

CONTINUATIONS = bytes(range(0x80, 0xC0))  # in UTF-8, the bytes of a character after its first


def as_texts(texts: Iterable[str | bytes] | Texts) -> Texts:
    """Hands an iterable of str or UTF-8 bytes, or an Arrow array of strings, to the kernel without a copy."""
    if isinstance(texts, Texts):
        return texts
    if isinstance(texts, (str, bytes, bytearray)):
        raise TypeError(f"expected an iterable of texts, not one {type(texts).__name__}: put it in a list")
    if not is_arrow(texts):
        return Texts(texts)
    found = Texts()
    for chunk in getattr(texts, "chunks", [texts]):
        _add_arrow(found, chunk)
    return found


def is_arrow(value: object) -> bool:
    arrow = sys.modules.get("pyarrow")  # whoever holds an Arrow array has imported it
    return arrow is not None and isinstance(value, (arrow.Array, arrow.ChunkedArray))


def _add_arrow(found: Texts, chunk: Any) -> None:
    chunk = _plain(chunk)
    if (buffers := arrow_buffers(chunk)) is None:
        raise TypeError(f"expected an Arrow array of strings, not of {chunk.type}")
    if chunk.null_count:
        raise ValueError(f"document {len(found) + chunk.is_null().index(True).as_py()} is null")
    if len(chunk):
        found.add_buffer(*buffers)


def _plain(array: Any) -> Any:
    return array.dictionary_decode() if hasattr(array, "dictionary_decode") else array


def arrow_buffers(array: Any) -> tuple[Any, NDArray[np.int64]] | None:
    """The data and offsets of an Arrow array of strings, not checked for nulls or UTF-8; else None."""
    array = _plain(array)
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


def as_str(text: object, document: int | str) -> str:
    """One document's text. An error names it by its number, or by the words given."""
    if isinstance(text, str):
        return text
    name = document if isinstance(document, str) else f"document {document}"
    if not isinstance(text, (bytes, bytearray, memoryview)):
        raise TypeError(f"{name}: expected str or UTF-8 bytes, not {type(text).__name__}")
    try:
        return str(text, "utf-8")
    except UnicodeDecodeError as error:
        raise ValueError(f"{name} is not valid UTF-8 at byte offset {error.start}") from None


def repaired(text: str) -> str:
    """Joins surrogate pairs, and puts U+FFFD for lone ones."""
    if text.isascii():
        return text
    try:
        text.encode("utf-32")
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def inside_character(data: bytes, offset: int) -> bool:
    """Whether a cut at this offset would part the bytes of a character."""
    return offset < len(data) and data[offset] in CONTINUATIONS

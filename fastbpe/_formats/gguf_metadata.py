"""Reads the metadata of a GGUF file with the gguf package, and none of its weights."""

from __future__ import annotations

import struct
from typing import Any

from fastbpe._formats.files import MAX_BYTES
from fastbpe._util.errors import VocabularyError
from fastbpe._util.lazy import require
from fastbpe._vocabulary.fields import Fields

_STRING, _ARRAY = 8, 9  # GGUFValueType


def read(path: str) -> Fields:
    """The values of the keys that begin with "tokenizer." or "general."."""
    gguf = require("gguf", "gguf", "reading a GGUF file")
    reader = type("MetadataReader", (_Shortcuts, gguf.GGUFReader), {})
    try:
        fields = reader(path).fields
        return {key: fields[key].contents() for key in fields if key.startswith(("tokenizer.", "general."))}
    except (IndexError, struct.error):
        raise VocabularyError(
            "the GGUF file is cut short or damaged: its metadata runs past its end"
        ) from None
    except (ValueError, KeyError, OverflowError) as error:
        raise VocabularyError(f"the GGUF file is damaged: {error}") from None


class _Shortcuts:
    """Overrides GGUFReader, which makes several arrays for each token, and trusts every count in the file."""

    data: Any
    byte_order: Any
    gguf_scalar_to_np: Any

    def _get_field_parts(self, start: int, kind: int) -> tuple[int, list[Any], list[int], list[int]]:
        """A value's size, its parts, the indexes of those that are its content, and its types."""
        if kind != _ARRAY:
            return super()._get_field_parts(start, kind)  # type: ignore[misc, no-any-return]
        data, order = memoryview(self.data[:MAX_BYTES]), "<" if self.byte_order == "I" else ">"
        inner, count = struct.unpack_from(f"{order}IQ", data, start)
        if count > len(data):
            raise IndexError
        end, parts = start + 12, []
        if inner == _STRING:
            length = struct.Struct(f"{order}Q").unpack_from
            for _ in range(count):
                first = end + 8
                end = first + length(data, end)[0]
                parts.append(data[first:end])
        elif inner in self.gguf_scalar_to_np:
            parts.append(self._get(end, self.gguf_scalar_to_np[inner], count))  # type: ignore[attr-defined]
            end += count * parts[0].itemsize
        else:
            raise ValueError(f"an array has values of type {inner}")
        if end > len(data):
            raise IndexError
        return end - start, parts, list(range(len(parts))), [_ARRAY, inner]

    def _build_tensor_info(self, start: int, count: int) -> tuple[int, list[Any]]:
        return start, []  # so the weights may be of any type, or not downloaded yet

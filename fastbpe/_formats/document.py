"""A JSON file with its bulky parts left to the compiled parser, and checked access to the rest."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from fastbpe._formats.json_parser import locate
from fastbpe._util.errors import VocabularyError

_BULKY = {b"model": {b"vocab": "model.vocab", b"merges": "model.merges"}, b"vocab": "vocab"}


class Document(NamedTuple):
    data: bytes
    fields: dict[str, Any]  # each bulky part is an empty object or list here
    starts: dict[str, int]  # where the bulky parts lie in `data`, by dotted path


def parse(data: bytes) -> Document:
    """Reads a JSON object in UTF-8."""
    spans = locate(data, _BULKY)
    parts, position = [], 0
    for start, end in sorted(spans.values()):
        parts.append(data[position : start + 1])
        position = end - 1
    parts.append(data[position:])
    try:
        fields = loads(b"".join(parts))
    except VocabularyError:
        loads(data)  # fails too, and names the place in the whole file
        raise
    return Document(data, fields, {path: start for path, (start, _) in spans.items()})


def loads(data: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(data.decode())
    except (ValueError, RecursionError) as error:
        raise VocabularyError(f"the JSON is damaged: {error}") from None
    if not isinstance(fields, dict):
        raise VocabularyError("the JSON is not an object")
    return fields

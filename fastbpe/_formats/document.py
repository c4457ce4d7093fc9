"""A JSON file with its bulky parts left to the compiled parser, and checked access to the rest."""

from __future__ import annotations

import json
import reprlib
from typing import Any, NamedTuple, TypeVar

from fastbpe._formats.json_parser import locate
from fastbpe._util.errors import VocabularyError

T = TypeVar("T")

_BULKY = {b"model": {b"vocab": "model.vocab", b"merges": "model.merges"}, b"vocab": "vocab"}
_KINDS = {bool: "true or false", int: "a whole number", str: "a string", list: "a list", dict: "an object"}
_REQUIRED: Any = object()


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


def checked(value: object, kind: type[T], what: str) -> T:
    if type(value) is not kind:
        raise VocabularyError(f"{what} must be {_KINDS[kind]}, not {reprlib.repr(value)}")
    if kind is str:
        try:
            str(value).encode()
        except UnicodeEncodeError:
            raise VocabularyError(f"{what} holds half of a surrogate pair: {value!r}") from None
    return value


def field(owner: object, key: str, kind: type[T], where: str, default: T = _REQUIRED) -> T:
    """A member of the object at `where`. A null counts as absent."""
    value = checked(owner, dict, where).get(key)
    if value is not None:
        return checked(value, kind, f"{key!r} of {where}")
    if default is _REQUIRED:
        raise VocabularyError(f"{where} has no {key!r}")
    return default

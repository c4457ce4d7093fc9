"""Takes the document, its mask and its id out of a record that is a dict. Bad ones raise ValueError."""

from __future__ import annotations

import json
from array import array
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastbpe._documents.options import Options
from fastbpe._util.text import repaired

ABSENT = object()
_KINDS: dict[type, str] = {dict: "an object", list: "an array", str: "a string", bool: "a boolean"}
_KINDS |= {int: "a number", float: "a number", type(None): "null"}
NOT_IDS = "holds a value that is not an id from 0 to 4294967295"


class Extracted(NamedTuple):
    content: bytes  # UTF-8, or uint32 ids
    mask: Any
    id: str | int | None


def extract(record: Any, options: Options) -> Extracted:
    if not isinstance(record, Mapping):
        raise ValueError(not_an_object(record))
    if options.whole_records:
        return Extracted(record_text(record), None, None)
    document = _required(record, options.field)
    mask = None if options.mask_field is None else _required(record, options.mask_field)
    id = None if options.id_field is None else as_id(_required(record, options.id_field))
    if id is None and options.id_field is not None:
        raise ValueError(f"field {options.id_field!r} is null")
    try:
        return Extracted(content_of(document, options.field_holds_ids), mask, id)
    except ValueError as error:
        raise ValueError(f"field {options.field!r} {error}") from None


def lookup(record: Mapping[str, Any], field: str) -> Any:
    """The value of a key or, failing that, at a dotted path; or ABSENT."""
    if field in record:
        return record[field]
    value: Any = record
    for key in field.split("."):
        if not isinstance(value, Mapping) or key not in value:
            return ABSENT
        value = value[key]
    return value


def _required(record: Mapping[str, Any], field: str) -> Any:
    if (value := lookup(record, field)) is ABSENT:
        raise ValueError(missing_field(field, _names_near(record, field)))
    return value


def _names_near(record: Mapping[str, Any], field: str) -> Iterable[str]:
    """The record's keys, with the object that a dotted path enters spelt out."""
    first, dot, rest = field.partition(".")
    for key, value in record.items():
        if dot and key == first and isinstance(value, Mapping) and value:
            yield from (f"{key}.{name}" for name in _names_near(value, rest))
        else:
            yield key


def content_of(document: Any, holds_ids: bool) -> bytes:
    """A document as a Block stores it."""
    if not holds_ids:
        if not isinstance(document, str):
            raise ValueError(f"is {_kind(document)}, not a string")
        try:
            return document.encode()
        except UnicodeEncodeError:  # a lone surrogate becomes U+FFFD, as it does in the encoder
            return repaired(document).encode()
    ids = document.tolist() if isinstance(document, np.ndarray) else document
    if not isinstance(ids, (list, tuple)):
        raise ValueError(f"is {_kind(ids)}, not a list of ids")
    try:
        if bool not in set(map(type, ids)):
            return array("I", ids).tobytes()
    except (TypeError, OverflowError):
        pass
    raise ValueError(NOT_IDS)


def record_text(record: Mapping[str, Any]) -> bytes:
    """A whole record as a document. Values that JSON lacks, such as dates, become strings."""
    return json.dumps(record, default=str).encode()


def is_id_list(value: Any) -> bool:
    return isinstance(value, list) and set(map(type, value)) == {int}


def as_id(value: Any) -> str | int | None:
    """An id field's value as one that can be stored as JSON. None stays None."""
    if value is None or type(value) is int:
        return value
    return value.hex() if isinstance(value, bytes) else repaired(str(value))


def _kind(value: object) -> str:
    return _KINDS.get(type(value)) or f"of type {type(value).__name__}"


def not_an_object(record: object) -> str:
    return f"the record is {_kind(record)}, not an object"


def missing_field(field: str, fields: Iterable[object]) -> str:
    names = [repr(name)[:60] for name in fields]
    listed = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    return f"no field {field!r}; the fields are {listed}" if names else f"no field {field!r}, nor any other"

"""Access to parsed JSON that checks each value's type, and names the place of a wrong one."""

from __future__ import annotations

import reprlib
from typing import Any, TypeVar

from fastbpe._util.errors import VocabularyError

T = TypeVar("T")

_KINDS = {bool: "true or false", int: "a whole number", str: "a string", list: "a list", dict: "an object"}
_REQUIRED: Any = object()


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

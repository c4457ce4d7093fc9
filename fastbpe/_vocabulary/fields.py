"""Access to parsed JSON that checks each value's type, and names the place of a wrong one."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from typing import Any, TypeVar, cast

from fastbpe._util.errors import UnsupportedError, VocabularyError

T = TypeVar("T")
Fields = dict[str, Any]  # a JSON object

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


def character_field(owner: object, key: str, where: str) -> str:
    text = field(owner, key, str, where)
    if len(text) != 1:
        raise VocabularyError(f"{key!r} of {where} must be one character, not {text!r}")
    return text


def count_field(owner: object, key: str, where: str) -> int:
    count = field(owner, key, int, where)
    if not 0 <= count < 2**31:
        raise VocabularyError(f"{key!r} of {where} is out of range: {count}")
    return count


def choice_field(owner: object, key: str, choices: Sequence[T], where: str, default: T = _REQUIRED) -> T:
    """A string among `choices`. Any other may be sound in a later version of the format."""
    choice = cast(T, field(owner, key, str, where, cast(str, default)))
    if choice not in choices:
        raise UnsupportedError(f"the {key} {choice!r} of {where} is not supported")
    return choice

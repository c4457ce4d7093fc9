"""What a reader is asked for."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import CodeType
from typing import Any


@dataclass(frozen=True)
class Options:
    # The user's choices.
    field: str = "text"
    skip: bool = False  # count bad records instead of raising
    separator: str | None = None
    mask_field: str | None = None
    delimiter: int | None = None  # the id between the documents of shards that have no index
    dialect: str | None = None
    id_field: str | None = None
    where: Any = None  # a callable or a pyarrow expression
    transform: Callable[[Any, Any], Any] | None = None
    seed: int = 0
    # Set for one pass over the corpus.
    epoch: int = 0
    field_holds_ids: bool = False
    origins: bool = False  # fill in Block.origins
    block_bytes: int | None = None  # of JSON Lines, if not the default; it moves the block boundaries
    whole_records: bool = False  # each document is its whole record, as JSON text
    resume_at: int = 0  # a reader may leave out, uncounted, the blocks whose origins all lie before this

    @property
    def fields(self) -> list[str]:
        """The fields that each record must have."""
        return [field for field in (self.field, self.mask_field, self.id_field) if field is not None]

    def description(self, code: bool = False) -> dict[str, Any]:
        """For a checkpoint's or a job's identity: the optional choices that are in use, as JSON values.

        A callable is known by its name. With `code`, editing it changes the description too, but so does
        another version of Python.
        """
        described = {
            "dialect": self.dialect,
            "id_field": self.id_field,
            "where": _describe(self.where, code),
            "transform": _describe(self.transform, code),
            "transform seed": None if self.transform is None else self.seed,
        }
        return {key: value for key, value in described.items() if value is not None}


def _describe(function: Any, code: bool) -> str | None:
    if not callable(function):
        return None if function is None else str(function)
    inner = function.func if isinstance(function, partial) else function
    name = getattr(inner, "__qualname__", type(inner).__qualname__)
    return f"{name} {hashlib.sha256(_spelt(function).encode()).hexdigest()[:16]}" if code else name


def _spelt(value: Any, depth: int = 0) -> str:
    """A callable's code and the constants that it can see, spelt alike in every process.

    Lists and dicts that it closes over are left out: they are often counters or caches.
    """
    if value is None or isinstance(value, (str, bytes, int, float)):
        return ascii(value)
    if depth > 8:
        return ""
    spelt = partial(_spelt, depth=depth + 1)
    if isinstance(value, (set, frozenset)):
        return str(sorted(map(spelt, value)))
    parts: Any
    if isinstance(value, tuple):
        parts = value
    elif isinstance(value, CodeType):
        parts = value.co_code, value.co_consts, value.co_names
    elif isinstance(value, partial):
        parts = value.func, value.args, *sorted(value.keywords.items())
    elif isinstance(code := getattr(value, "__code__", None), CodeType):
        cells = (cell.cell_contents for cell in value.__closure__ or ())
        names = (value.__globals__.get(name) for name in code.co_names)
        parts = code, value.__defaults__, *cells, *(item for item in names if not callable(item))
    elif callable(value) and not isinstance(value, type):
        parts = type(value).__call__, *sorted(getattr(value, "__dict__", {}).items())
        parts = parts if hasattr(parts[0], "__code__") else (getattr(value, "__name__", None),)
    else:
        return type(value).__name__
    return f"({','.join(map(spelt, parts))})"

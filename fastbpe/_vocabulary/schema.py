"""Which attributes of an object are stored in pickles and hashed in fingerprints, and in what order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from fastbpe._util.errors import UnsupportedError


class Schema:
    """Stores an object as a row of values, which holds no class name and no attribute name.

    Users' shards and checkpoints depend on `name` and on each value's position, so once released neither
    may change. An attribute may be renamed freely. A new option goes at the end of `later`, with the value
    under which the object behaves as before. Such values are left off the end of a row, so old rows stay
    as they are.
    """

    def __init__(self, name: str, *fields: str, later: Mapping[str, object] | None = None) -> None:
        self.name = name
        self._required = len(fields)
        self._later = dict(later or {})
        self.fields = (*fields, *self._later)

    def store(self, instance: object) -> tuple[Any, ...]:
        row = [getattr(instance, field) for field in self.fields]
        while len(row) > self._required and row[-1] == self._later[self.fields[len(row) - 1]]:
            row.pop()
        return tuple(row)

    def arguments(self, row: Sequence[Any]) -> dict[str, Any]:
        """The keyword arguments that make the object of a stored row again."""
        if len(row) > len(self.fields):
            raise from_later_release(f"an option of {self.name}")
        return self._later | dict(zip(self.fields, row, strict=False))


def from_later_release(what: str) -> UnsupportedError:
    return UnsupportedError(f"this pickled Encoding has {what} that only a later fastbpe knows")

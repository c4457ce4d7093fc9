"""What all pickles share. One holds a format number and plain values, so later releases can read it."""

from __future__ import annotations

from typing import Any

from fastbpe._util.errors import UnsupportedError


def check_format(kind: str, found: object, known: int) -> None:
    if found != known:
        raise UnsupportedError(
            f"this pickled {kind} has format {found}, and this fastbpe reads format {known}"
        )


def added_attributes(instance: object, base: type) -> dict[str, Any]:
    """The attributes that a user or a subclass has set: those that the body of `base` does not declare."""
    own = {*base.__annotations__, *vars(base)}
    return {name: value for name, value in vars(instance).items() if name not in own}

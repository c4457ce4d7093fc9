"""The checks on arguments that several parts share."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_integer(name: str, value: Any, least: int | None, most: int | None = None) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    number = operator.index(value)
    if least is not None and number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    if most is not None and number > most:
        raise ValueError(f"{name} must be at most {most}, not {number}")
    return number


def check_ranks(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None:
        raise ValueError("give both rank and world_size, or neither")
    size = check_integer("world_size", world_size, 1)
    return check_integer("rank", rank, 0, size - 1), size


def thread_count(num_threads: int | None) -> int:
    """Checks `num_threads`, and gives it as the engine takes it: 0 for the default."""
    return 0 if num_threads is None else min(check_integer("num_threads", num_threads, 1), 1 << 16)


def not_text(value: object) -> TypeError:
    return TypeError(f"expected a str, not {type(value).__name__}")

"""What waits for its first use: attributes, and optional dependencies."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["cached_property", "require"]

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property:
        """Takes no lock: before Python 3.12, a fork can leave that of functools locked for ever.

        Threads that race each compute the value, and any of theirs will do.
        """

        def __init__(self, compute: Callable[[Any], object]) -> None:
            self._compute = compute
            self.__doc__ = compute.__doc__

        def __get__(self, instance: object, owner: type | None = None) -> object:
            if instance is None:
                return self
            value = self._compute(instance)
            setattr(instance, self._compute.__name__, value)
            return value


def require(module: str, extra: str | None, purpose: str) -> Any:
    """Imports an optional dependency. `extra` is the one of ours that installs it, if any does."""
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        advice = f"pip install {package}" + (f", or fastbpe's {extra!r} extra" if extra else "")
        raise ImportError(f"{purpose} needs {package}: {advice}") from error

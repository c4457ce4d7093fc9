"""Attributes that are computed on first use, and libraries that are imported on first use."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["cached_property", "deferred", "require"]

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property:
        """As in functools, but with no lock: before Python 3.12, a fork can leave its lock held for ever.

        Threads that race each compute the value, so it must not matter whose is kept.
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


class _Deferred:
    def __init__(self, module: str) -> None:
        self.__module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # doctest and inspect probe a module's globals for such names
            raise AttributeError(name)
        return getattr(import_module(self.__module), name)


def deferred(module: str) -> Any:
    """Stands for a module that most programs never need, and imports it when one of its names is read.

    As with `require`, that must happen while something is loaded, made or saved, not while it is used.

    >>> from fastbpe._util.lazy import deferred
    >>> deferred("hashlib").sha256(b"").hexdigest()[:8]
    'e3b0c442'
    """
    return _Deferred(module)


def require(module: str, extra: str | None, purpose: str) -> Any:
    """Imports an optional or heavy library, or raises an ImportError that says how to install it.

    Call it first on the user's thread, when an object is made: a child that is forked while a background
    thread imports a module would hang on that module's lock.

    Args:
        extra: The extra of fastbpe that installs the library, if any does.
        purpose: What needs it, as the start of the error message.
    """
    try:
        return import_module(module)
    except ImportError as error:
        package = module if module.startswith("backports.") else module.partition(".")[0]
        advice = f"pip install {package}" + (f", or fastbpe's {extra!r} extra" if extra else "")
        if package in sys.stdlib_module_names:
            package, advice = module, "this Python was built without it"
        raise ImportError(f"{purpose} needs {package}: {advice}") from error

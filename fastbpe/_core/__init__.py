"""Compiled modules for the baseline CPU: they own memory, talk to Python and pick a kernel."""

from importlib import import_module

try:
    import_module(f"{__name__}.runtime")  # every compiled module needs it
except ModuleNotFoundError:
    raise ImportError(
        f"{__path__[0]} is not compiled for this Python. If that is in a clone, it hides any installed "
        "fastbpe: run Python from another folder, or build it in place with `pip install -e .`"
    ) from None

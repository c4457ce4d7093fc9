"""Puts fastbpe behind the names of tiktoken's modules."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from fastbpe._dropin import tiktoken_load
from fastbpe._encoding import Encoding
from fastbpe._loading import models, registry

VERSION = "0.14.0"  # of the tiktoken whose behaviour the tests hold fastbpe to

_BY_NAME = {"get_encoding": registry.get_encoding, "list_encoding_names": registry.list_encoding_names}
_BY_MODEL = {
    "encoding_for_model": registry.encoding_for_model,
    "encoding_name_for_model": models.encoding_name_for_model,
}
_MODULES: dict[str, dict[str, object]] = {
    "tiktoken": {"__version__": VERSION, "Encoding": Encoding, **_BY_NAME, **_BY_MODEL},
    "tiktoken.core": {"Encoding": Encoding},
    "tiktoken.load": {name: getattr(tiktoken_load, name) for name in tiktoken_load.__all__},
    "tiktoken.model": {
        "MODEL_TO_ENCODING": models.BY_MODEL,
        "MODEL_PREFIX_TO_ENCODING": models.BY_PREFIX,
        "Encoding": Encoding,
        "get_encoding": registry.get_encoding,
        **_BY_MODEL,
    },
    "tiktoken.registry": {"ENCODINGS": registry._encodings, "Encoding": Encoding, **_BY_NAME},
}

# For each patched module, what it held before; None if the patch made the module.
_originals: dict[str, dict[str, object] | None] = {}


def patch_tiktoken(*, undo: bool = False) -> None:
    """Makes `import tiktoken` give fastbpe, in other people's code too. tiktoken need not be installed.

    Call it early: encodings that already exist, and names bound by `from tiktoken import ...`, stay
    tiktoken's.

    Args:
        undo: Whether to put tiktoken back instead.

    Example:
        >>> fastbpe.patch_tiktoken()
        >>> import tiktoken
        >>> tiktoken.get_encoding("gpt2") is fastbpe.get_encoding("gpt2")
        True
        >>> fastbpe.patch_tiktoken(undo=True)
    """
    if undo:
        while _originals:
            name, original = _originals.popitem()
            if original is None:
                del sys.modules[name]
            else:
                vars(sys.modules[name]).update(original)
    elif not _originals:
        for name, members in _MODULES.items():
            _replace(name, members)


def _replace(name: str, members: dict[str, object]) -> None:
    """A module that is already imported is changed in place, since other modules hold it."""
    if (module := sys.modules.get(name)) is not None:
        _originals[name] = {key: value for key, value in vars(module).items() if key in members}
    else:
        _originals[name] = None
        module = sys.modules[name] = ModuleType(name, "fastbpe, standing in for tiktoken.")
        parent, _, child = name.rpartition(".")
        module.__spec__ = ModuleSpec(name, None, is_package=not parent)  # for importlib.util.find_spec
        if parent:
            setattr(sys.modules[parent], child, module)
        else:
            module.__path__ = []
    vars(module).update(members)

"""megatron-core and datatrove, out of their pinned wheels: installed, they would pin half the environment."""

import functools
import importlib
import sys
import tempfile
import types
from pathlib import Path

from filelock import FileLock

from tests.support.wheels import CACHE, wheel


def _unpacked(requirement, wanted):
    """A folder with the wheel's Python files whose names start so."""
    folder = CACHE / requirement.replace("==", "-")
    with wheel(requirement) as archive, FileLock(f"{folder}.lock"):
        if not folder.exists():
            draft = tempfile.mkdtemp(dir=CACHE)
            names = [name for name in archive.namelist() if name.startswith(wanted) and name.endswith(".py")]
            archive.extractall(draft, names)
            Path(draft).rename(folder)
    return folder


def _package(name, folder):
    """Stands for a package whose own __init__ imports far more than we need."""
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [str(folder.joinpath(*name.split(".")))]


@functools.cache
def megatron():
    """Its module indexed_dataset."""
    folder = _unpacked("megatron-core==0.19.2", ("megatron/core/datasets/", "megatron/core/msc_utils"))
    for name in ("megatron", "megatron.core", "megatron.core.datasets", "megatron.core.utils"):
        _package(name, folder)
    sys.modules["megatron.core.utils"].log_single_rank = lambda *arguments: None
    return importlib.import_module("megatron.core.datasets.indexed_dataset")


def datatrove(module):
    folder = str(_unpacked("datatrove==0.10.1", "datatrove/"))
    if folder not in sys.path:
        sys.path.append(folder)
    return importlib.import_module(f"datatrove.{module}")

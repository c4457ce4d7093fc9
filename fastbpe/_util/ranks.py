"""Finds this process's rank and data-loader worker, without importing torch."""

from __future__ import annotations

import os
import sys
from typing import Any

Ranks = tuple[int, int]  # a rank and the world size
_Variables = tuple[str | None, str | None]

_handed_down: dict[int, _Variables] = {}  # by the id of the process that got them from its parent


def _variables() -> _Variables:
    return os.environ.get("RANK"), os.environ.get("WORLD_SIZE")


def _receive(variables: _Variables) -> None:
    _handed_down[os.getpid()] = variables


class _ParentVariables:
    def __reduce__(self) -> tuple[object, ...]:
        return _receive, (_variables(),)


def for_a_new_process() -> dict[str, object]:
    """Adds to a pickled state, if that is for a process that is being started, what tells it our RANK.

    A fork server's children have the environment from when the server began, which may have changed since.
    """
    context = sys.modules.get("multiprocessing.context")
    return {"variables": _ParentVariables()} if context and context.get_spawning_popen() else {}


def find_ranks(given: Ranks | None = None, inherited: Ranks | None = None) -> Ranks:
    """The first of: those given, the process group's, the parent process's, and the environment's."""
    if ranks := given or group_ranks() or inherited:
        return ranks
    rank, size = (loader_worker() and _handed_down.get(os.getpid())) or _variables()
    if not rank or not size:
        return 0, 1
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        raise ValueError(f"the environment has RANK={rank!r} and WORLD_SIZE={size!r}, which is no valid rank")
    return int(rank), int(size)


def group_ranks() -> Ranks | None:
    """Those of torch's process group. Pickles carry them, since a spawned worker has no group to ask."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def loader_worker() -> Any:
    """torch's `get_worker_info()`: None unless this process is a data loader's worker."""
    data = sys.modules.get("torch.utils.data")
    return data.get_worker_info() if data else None

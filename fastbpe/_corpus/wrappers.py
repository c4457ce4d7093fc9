"""Finds out whether the code that iterates over our data also splits it among processes.

Data must be split once, by the outermost layer: the layers inside it must give everything. Our own layers
say so with `splitting`. accelerate and `datasets` cannot, so they are recognized on the call stack, which
a forked data-loader worker inherits.
"""

from __future__ import annotations

import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from fastbpe._util.ranks import Ranks, find_ranks, for_a_new_process, group_ranks


class Split(NamedTuple):
    """What an outer layer splits its input among."""

    ranks: Ranks | None = None  # its rank and world size, if it splits among ranks
    workers: bool = False


_declared: ContextVar[Split | None] = ContextVar("fastbpe_split", default=None)


@contextmanager
def splitting(split: Split) -> Iterator[None]:
    """Tells whatever is read in this block, on this thread, that its output will be split."""
    module: Any = sys.modules.get("torch.utils.data._utils.worker")
    worker = getattr(module, "_worker_info", None)
    if split.workers and worker and not isinstance(worker, _WorkerView):
        module._worker_info = _WorkerView(worker)
    token = _declared.set(split)
    try:
        yield
    finally:
        _declared.reset(token)


class _WorkerView:
    """Stands in for torch's `get_worker_info()`, by which other libraries' iterables split themselves.

    Within a block that splits among workers, it describes the only worker. Elsewhere it is the original.
    """

    def __init__(self, worker: Any) -> None:
        self._worker = worker

    def __getattr__(self, name: str) -> Any:
        if name in ("id", "num_workers") and (split := _declared.get()) and split.workers:
            return 0 if name == "id" else 1
        return getattr(self._worker, name)


def _callers(module: str) -> list[Any]:
    """The `self` of each call on the stack that is a method of this module, innermost first."""
    if module not in sys.modules:
        return []
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    found = (frame.f_locals.get("self") for frame in frames if frame.f_globals.get("__name__") == module)
    return [caller for caller in found if caller is not None]


def prepared_loader() -> Any:
    """The result of `accelerator.prepare(loader)` that is reading from the caller, or None."""
    for caller in _callers("accelerate.data_loader"):
        if type(caller).__name__ in ("DataLoaderDispatcher", "DataLoaderShard"):
            return caller
    return None


def accelerate_ranks() -> Ranks | None:
    """This process's ranks, if accelerate is reading from the caller and splits the data among several."""
    if (loader := prepared_loader()) is None or (ranks := find_ranks())[1] == 1:
        return None
    # It either reads on one process and sends out slices, or has replaced the dataset with a share of it.
    dispatches = type(loader).__name__ == "DataLoaderDispatcher"
    replaced = type(loader.dataset).__module__.startswith(("accelerate.", "datasets."))
    return ranks if dispatches or replaced else None


def outer_split() -> Split:
    """What the layers around the caller split its output among."""
    declared, streams = _declared.get() or Split(), _callers("datasets.iterable_dataset")
    nodes = filter(None, (getattr(stream, "_distributed", None) for stream in streams))
    by_node = next(((node.rank, node.world_size) for node in nodes), None)
    return Split(declared.ranks or by_node or accelerate_ranks(), declared.workers or bool(streams))


def ranks_within(outer: Split, given: Ranks | None, inherited: Ranks | None) -> Ranks:
    """The ranks that the caller should split among. `given` and `inherited` are as for `find_ranks`."""
    if outer.ranks is not None:
        if given not in (None, (0, 1), outer.ranks):
            raise ValueError(
                f"the data would be split twice: as (rank, world_size) = {given}, and by the loader or "
                f"dataset around it as {outer.ranks}. Leave out the inner rank and world_size"
            )
        return 0, 1
    ranks = find_ranks(given, inherited)
    if given is None and ranks[1] > 1:
        if _callers("datasets.builder"):  # all ranks use the one cache file that it writes
            _warn_of_datasets("all documents")
            return 0, 1
        if _callers("datasets.iterable_dataset"):
            _warn_of_datasets("only this rank's share")
    return ranks


def _warn_of_datasets(given: str) -> None:
    warnings.warn(
        f"fastbpe gives {given} to the `datasets` generator around it, but cannot know whether that dataset "
        "is split among ranks later. If it is, pass rank=0, world_size=1 to the Corpus; if not, pass this "
        "process's rank and world_size",
        stacklevel=2,
    )


def ranks_to_pickle(given: Ranks | None, inherited: Ranks | None) -> dict[str, object]:
    """What a copy needs to find its share. A spawned worker has neither our process group nor our stack."""
    if ranks := accelerate_ranks():
        given = ranks_within(Split(ranks), given, inherited)
    return {"ranks": given, "inherited_ranks": group_ranks() or inherited, **for_a_new_process()}

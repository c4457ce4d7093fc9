"""The Packer as a PyTorch dataset."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from fastbpe._corpus.corpus import Corpus, corpus_internals
from fastbpe._corpus.wrappers import accelerate_ranks
from fastbpe._packing.label_check import warn_if_trainer_shifts
from fastbpe._packing.packer import Packer, packer_order
from fastbpe._packing.prepared import Handover, find_handover, items_of, packer_for_all_ranks
from fastbpe._packing.sources import is_presharded
from fastbpe._util.checks import check_choice, check_integer, check_ranks
from fastbpe._util.pickles import added_attributes, check_format
from fastbpe._util.ranks import Ranks, find_ranks, group_ranks, loader_worker

try:
    import torch
    from torch.utils.data import IterableDataset
except ModuleNotFoundError as error:
    raise ImportError("fastbpe.torch needs torch: pip install torch, or fastbpe's 'torch' extra") from error

__all__ = ["PackedDataset"]
_FORMAT = 1
_EPOCH, _READER = range(2)  # the entries of PackedDataset._shared
_THIS_PROCESS, _WORKERS, _PREPARED_LOADER = range(3)  # who does the reading


class PackedDataset(IterableDataset[dict[str, Any]]):
    """A Packer's batches as tensors, for `DataLoader(dataset, batch_size=None)`, accelerate or Trainer.

    It splits the data among ranks and workers, so all must be given the same source.

    Args:
        source: As for Packer.
        rank, world_size: The data-parallel rank and size. By default they come from torch.distributed,
            or from RANK and WORLD_SIZE in the environment.
        presharded: True if the source holds only this rank's share, which is then split among workers
            alone. False if it is the same on all ranks. By default a source that could be either is taken
            to be the same, with a warning.
        **options: Those of Packer, such as `order="global"`.

    Example:
        >>> dataset = PackedDataset([[1, 2, 3], [4, 5, 6]], batch_size=1, seq_len=4)
        >>> [batch["input_ids"] for batch in DataLoader(dataset, batch_size=None)]
        [tensor([[1, 2, 4, 5]])]
    """

    _packer: Packer
    _source: Any
    _presharded: bool | None
    # Persistent workers hold a copy of the dataset, so only shared memory gets through to them.
    _shared: torch.Tensor  # the chosen epoch or -1, and who does the reading
    _corpus_epoch: torch.Tensor | None
    _worker_handover: Handover | None  # what the loader that spawned this worker expects
    _for_all_ranks: Packer | None  # the copy that last fed a prepared loader

    def __init__(
        self,
        source: Iterable[Any],
        *,
        rank: int | None = None,
        world_size: int | None = None,
        presharded: bool | None = None,
        **options: Any,
    ) -> None:
        check_choice("presharded", presharded, (None, True, False))
        if presharded and options.get("order") == "global":
            raise ValueError('with order="global" every rank reads the whole source: it cannot be presharded')
        ranks = check_ranks(rank, world_size)
        self._packer, self._source = Packer(source, **options), source
        self._presharded = is_presharded(source) if presharded is None else presharded
        self._shared = _shared_integers(-1, _THIS_PROCESS)
        self._worker_handover = None
        self._attach((0, 1) if presharded else ranks, None, None)
        self._warn_if_unsure()

    def __getstate__(self) -> dict[str, Any]:
        order, handover = packer_order(self._packer), self._handover()
        return {
            "format": _FORMAT,
            "packer": self._packer.__getstate__(),
            "ranks": order.ranks,
            "inherited_ranks": group_ranks() or order.inherited_ranks,
            "presharded": self._presharded,
            "shared": self._shared,
            "corpus_epoch": self._corpus_epoch,
            "handover": handover and tuple(handover),
            "attributes": added_attributes(self, PackedDataset),
        }

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        check_format("PackedDataset", pickled.get("format"), _FORMAT)
        vars(self).update(pickled["attributes"])
        self._packer, self._source = Packer.__new__(Packer), pickled["packer"]["source"]
        self._packer.__setstate__(pickled["packer"])
        self._presharded = pickled.get("presharded", is_presharded(self._source))
        self._shared = pickled["shared"].share_memory_()  # only multiprocessing's pickles keep it shared
        self._worker_handover = Handover(*pickled["handover"]) if pickled.get("handover") else None
        self._attach(pickled["ranks"], pickled["inherited_ranks"], pickled.get("corpus_epoch"))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self._warn_if_unsure()
        epoch, in_worker = int(self._shared[_EPOCH]), loader_worker() is not None
        if in_worker and self._corpus_epoch is not None:
            corpus_internals(self._source).epoch = int(self._corpus_epoch[0])
        if epoch >= 0 and not packer_order(self._packer).resuming:
            self._packer.set_epoch(epoch)
        handover = self._handover()
        if packer_order(self._packer).spec.shifted:
            warn_if_trainer_shifts("PackedDataset")
        if handover is None:
            self._shared[_READER] = _WORKERS if in_worker else _THIS_PROCESS
            self._for_all_ranks = None
            return map(_tensors, self._packer)
        self._shared[_READER] = _PREPARED_LOADER
        if self._for_all_ranks is None or not isinstance(self._source, Iterator):
            self._for_all_ranks = packer_for_all_ranks(self._packer, handover)
        return map(_tensors, items_of(self._for_all_ranks, handover))

    def __len__(self) -> int:
        """The number of steps. Without `steps` it is unknown, which is a TypeError."""
        if (steps := packer_order(self._packer).steps) is None:
            raise TypeError("a PackedDataset has a length only with steps=N")
        return steps * handover.items if (handover := self._handover()) else steps

    def __bool__(self) -> bool:
        return True

    @property
    def stats(self) -> dict[str, int]:
        """The Packer's counts, in the process that does the reading."""
        return (self._for_all_ranks or self._local_packer()).stats

    @property
    def source_stats(self) -> dict[str, dict[str, Any]]:
        """The Packer's counts for each source of a Mix, in the process that does the reading."""
        return (self._for_all_ranks or self._local_packer()).source_stats

    def skip(self, batches: int) -> None:
        """Makes the next iteration start so many steps further on, as `Packer.skip` does."""
        self._packer.skip(batches)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next iteration, for persistent workers too."""
        self._shared[_EPOCH] = check_integer("epoch", epoch, 0, 2**63 - 1)
        self._packer.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """This process's checkpoint. With workers, ask torchdata's StatefulDataLoader for theirs."""
        if self._shared[_READER] == _PREPARED_LOADER:
            raise RuntimeError(
                "a loader that accelerate has prepared reads ahead, and on one rank for all, so this "
                "dataset's position is not that of the training. Resume with accelerator.skip_first_batches, "
                "as Trainer does, and leave use_stateful_dataloader off; or do not prepare the loader"
            )
        return self._local_packer().state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration resume from a checkpoint.

        With `order="global"` that may be a StatefulDataLoader's state, from any number of workers.
        """
        self._packer.load_state_dict(_first_workers_state(state))

    def _attach(self, given: Ranks | None, inherited: Ranks | None, corpus_epoch: Any) -> None:
        """Tells the Packer its ranks, and has a Corpus write its epoch where workers can read it."""
        order = packer_order(self._packer)
        order.ranks, order.inherited_ranks, order.splits_any_source = given, inherited, True
        self._for_all_ranks = self._corpus_epoch = None
        if isinstance(self._source, Corpus):
            corpus = corpus_internals(self._source)
            if corpus_epoch is not None:
                corpus.epoch_mirrors.append(corpus_epoch.share_memory_())
            elif not corpus.epoch_mirrors:
                corpus.epoch_mirrors.append(_shared_integers(corpus.epoch))
            self._corpus_epoch = corpus.epoch_mirrors[-1]

    def _given_ranks(self) -> Ranks | None:
        of_corpus = corpus_internals(self._source).ranks if isinstance(self._source, Corpus) else None
        return packer_order(self._packer).ranks or of_corpus

    def _handover(self) -> Handover | None:
        if self._worker_handover:
            return self._worker_handover
        if self._presharded and accelerate_ranks():
            raise ValueError(
                "accelerate splits the data among ranks, but the source is one rank's share already: "
                "give every rank the whole source, or do not prepare the loader"
            )
        return find_handover(self._packer, self._given_ranks())

    def _warn_if_unsure(self) -> None:
        order = packer_order(self._packer)
        if self._presharded is None and (size := find_ranks(order.ranks, order.inherited_ranks)[1]) > 1:
            self._presharded = False
            warnings.warn(
                f"PackedDataset splits its source among {size} ranks, and cannot tell whether this "
                f"{type(self._source).__name__} has been split already, which would lose documents. Pass "
                "presharded=True if each rank has its own share, as after shard(), or presharded=False if "
                "all ranks have the same source",
                stacklevel=3,
            )

    def _local_packer(self) -> Packer:
        if self._shared[_READER] != _THIS_PROCESS and loader_worker() is None:
            raise RuntimeError(
                "the data loader's workers read copies of this dataset, so it knows nothing of their "
                "positions and counts: use the state_dict() of torchdata's StatefulDataLoader"
            )
        return self._packer


def _first_workers_state(state: Any) -> Any:
    """The dataset's part of a StatefulDataLoader's state. Any other state is returned as it is."""
    if isinstance(state, Mapping) and "_snapshot" in state:
        if state["_steps_since_snapshot"]:
            raise ValueError(
                "this loader's state lies between two snapshots (snapshot_every_n_steps), so only a "
                "StatefulDataLoader can resume from it"
            )
        state = state["_snapshot"]["_worker_snapshots"]["worker_0"]
    return state.get("dataset_state", state) if isinstance(state, Mapping) else state


def _shared_integers(*values: int) -> torch.Tensor:
    shared: torch.Tensor = torch.tensor(values, device="cpu").share_memory_()  # type: ignore[no-untyped-call]
    return shared


def _tensors(batch: dict[str, Any]) -> dict[str, Any]:
    return {
        key: torch.from_numpy(value) if isinstance(value, np.ndarray) else value
        for key, value in batch.items()
    }

"""The Packer as a PyTorch dataset."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from fastbpe._corpus.sharding import WorkerInfo, group_ranks
from fastbpe._packing.packer import Packer
from fastbpe._util.checks import check_integer, check_ranks
from fastbpe._util.pickles import added_attributes, check_format

try:
    import torch
    from torch.utils.data import IterableDataset, get_worker_info
except ModuleNotFoundError as error:
    raise ImportError("fastbpe.torch needs torch: pip install torch, or fastbpe's 'torch' extra") from error

__all__ = ["PackedDataset"]
_FORMAT = 1


class _SharedPacker(Packer):
    """Shares any source between ranks and workers, as a Corpus shares itself."""

    ranks: tuple[int, int] | None = None
    inherited_ranks: tuple[int, int] | None = None

    def _worker_info(self) -> WorkerInfo:
        if self._corpus is not None and self.ranks is None:
            return super()._worker_info()
        return WorkerInfo.find(self.ranks or group_ranks() or self.inherited_ranks)


class PackedDataset(IterableDataset[dict[str, Any]]):
    """A Packer's batches as tensors, for `DataLoader(dataset, batch_size=None)`.

    It takes the Packer's options. Each rank and worker packs its own share of the source, so every one
    of them must be given the same source. `rank` and `world_size` override those of the process group.
    """

    _packer: _SharedPacker
    # The chosen epoch (or -1), and whether workers are doing the reading. Persistent workers hold a copy of
    # the dataset, so only shared memory gets through to them.
    _shared: torch.Tensor

    def __init__(
        self, source: Iterable[Any], *, rank: int | None = None, world_size: int | None = None, **options: Any
    ) -> None:
        self._packer = _SharedPacker(source, **options)
        self._packer.ranks = check_ranks(rank, world_size)
        self._shared = torch.tensor([-1, 0], device="cpu").share_memory_()  # type: ignore[no-untyped-call]

    def __getstate__(self) -> dict[str, Any]:
        packer = self._packer
        return {
            "format": _FORMAT,
            "packer": {**packer.__getstate__(), "attributes": {}},
            "ranks": packer.ranks,
            # A spawned worker has no process group to ask.
            "inherited_ranks": group_ranks() or packer.inherited_ranks,
            "shared": self._shared,
            "attributes": added_attributes(self, PackedDataset),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format("PackedDataset", state.get("format"), _FORMAT)
        vars(self).update(state["attributes"])
        self._packer = packer = _SharedPacker.__new__(_SharedPacker)
        packer.__setstate__(state["packer"])
        packer.ranks, packer.inherited_ranks = state["ranks"], state["inherited_ranks"]
        self._shared = state["shared"].share_memory_()  # only multiprocessing's pickles keep it shared

    def __iter__(self) -> Iterator[dict[str, Any]]:
        epoch, in_worker = int(self._shared[0]), get_worker_info() is not None
        if epoch >= 0 and not self._packer._loaded:
            self._packer.set_epoch(epoch)
        self._shared[1] = in_worker
        return map(_tensors, self._packer)

    def __len__(self) -> int:
        """The number of steps. Without `steps` it is unknown, which is a TypeError."""
        if self._packer._steps is None:
            raise TypeError("a PackedDataset has a length only with steps=N")
        return self._packer._steps

    def __bool__(self) -> bool:
        return True

    @property
    def stats(self) -> dict[str, int]:
        """The Packer's counts, in the process that does the reading."""
        return self._local_packer().stats

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next iteration, for persistent workers too."""
        self._shared[0] = check_integer("epoch", epoch, 0, 2**63 - 1)
        self._packer.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """This process's place. With workers, ask torchdata's StatefulDataLoader for theirs."""
        return self._local_packer().state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration go on from a saved place."""
        self._packer.load_state_dict(state)

    def _local_packer(self) -> Packer:
        if self._shared[1] and get_worker_info() is None:
            raise RuntimeError(
                "the data loader's workers read copies of this dataset, so it knows nothing of their places "
                "and counts: use the state_dict() of torchdata's StatefulDataLoader"
            )
        return self._packer


def _tensors(batch: dict[str, Any]) -> dict[str, Any]:
    return {
        key: torch.from_numpy(value) if isinstance(value, np.ndarray) else value
        for key, value in batch.items()
    }

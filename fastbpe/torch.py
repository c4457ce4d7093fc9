"""The Packer as a PyTorch dataset."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from fastbpe._packing.packer import Packer, packer_order
from fastbpe._util.checks import check_integer, check_ranks
from fastbpe._util.pickles import added_attributes, check_format
from fastbpe._util.ranks import Ranks, group_ranks, loader_worker

try:
    import torch
    from torch.utils.data import IterableDataset
except ModuleNotFoundError as error:
    raise ImportError("fastbpe.torch needs torch: pip install torch, or fastbpe's 'torch' extra") from error

__all__ = ["PackedDataset"]
_FORMAT = 1


class PackedDataset(IterableDataset[dict[str, Any]]):
    """A Packer's batches as tensors, for `DataLoader(dataset, batch_size=None)`.

    Each rank and worker packs its own share of the source, so all must be given the same source.

    Args:
        source: As for Packer.
        rank, world_size: The data-parallel rank and size. By default they come from torch.distributed,
            or from RANK and WORLD_SIZE in the environment.
        **options: Those of Packer.

    Example:
        >>> dataset = PackedDataset([[1, 2, 3], [4, 5, 6]], batch_size=1, seq_len=4)
        >>> [batch["input_ids"] for batch in DataLoader(dataset, batch_size=None)]
        [tensor([[1, 2, 4, 5]])]
    """

    _packer: Packer
    # The chosen epoch (or -1), and whether workers are doing the reading. Persistent workers hold a copy of
    # the dataset, so only shared memory gets through to them.
    _shared: torch.Tensor

    def __init__(
        self, source: Iterable[Any], *, rank: int | None = None, world_size: int | None = None, **options: Any
    ) -> None:
        self._packer = Packer(source, **options)
        self._set_ranks(check_ranks(rank, world_size), None)
        self._shared = torch.tensor([-1, 0], device="cpu").share_memory_()  # type: ignore[no-untyped-call]

    def __getstate__(self) -> dict[str, Any]:
        order = packer_order(self._packer)
        return {
            "format": _FORMAT,
            "packer": self._packer.__getstate__(),
            "ranks": order.ranks,
            "inherited_ranks": group_ranks() or order.inherited_ranks,
            "shared": self._shared,
            "attributes": added_attributes(self, PackedDataset),
        }

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        check_format("PackedDataset", pickled.get("format"), _FORMAT)
        vars(self).update(pickled["attributes"])
        self._packer = Packer.__new__(Packer)
        self._packer.__setstate__(pickled["packer"])
        self._set_ranks(pickled["ranks"], pickled["inherited_ranks"])
        self._shared = pickled["shared"].share_memory_()  # only multiprocessing's pickles keep it shared

    def __iter__(self) -> Iterator[dict[str, Any]]:
        epoch, in_worker = int(self._shared[0]), loader_worker() is not None
        if epoch >= 0 and not packer_order(self._packer).resuming:
            self._packer.set_epoch(epoch)
        self._shared[1] = in_worker
        return map(_tensors, self._packer)

    def __len__(self) -> int:
        """The number of steps. Without `steps` it is unknown, which is a TypeError."""
        if (steps := packer_order(self._packer).steps) is None:
            raise TypeError("a PackedDataset has a length only with steps=N")
        return steps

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
        """This process's checkpoint. With workers, ask torchdata's StatefulDataLoader for theirs."""
        return self._local_packer().state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration resume from a checkpoint."""
        self._packer.load_state_dict(state)

    def _set_ranks(self, given: Ranks | None, inherited: Ranks | None) -> None:
        order = packer_order(self._packer)
        order.ranks, order.inherited_ranks, order.splits_any_source = given, inherited, True

    def _local_packer(self) -> Packer:
        if self._shared[1] and loader_worker() is None:
            raise RuntimeError(
                "the data loader's workers read copies of this dataset, so it knows nothing of their "
                "positions and counts: use the state_dict() of torchdata's StatefulDataLoader"
            )
        return self._packer


def _tensors(batch: dict[str, Any]) -> dict[str, Any]:
    return {
        key: torch.from_numpy(value) if isinstance(value, np.ndarray) else value
        for key, value in batch.items()
    }

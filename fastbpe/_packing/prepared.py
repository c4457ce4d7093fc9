"""Feeds a loader that accelerate has prepared, as transformers' Trainer does with every dataset.

Such a loader wants the data of all ranks in one stream, and splits that itself. So one Packer makes each
step's rows for all ranks at once, and they are handed over in the portions that the loader expects.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from fastbpe._corpus.wrappers import Split, accelerate_ranks, prepared_loader, splitting
from fastbpe._packing.batch_spec import Batch
from fastbpe._packing.packer import Packer, packer_order
from fastbpe._util.ranks import Ranks, loader_worker

# transformers' collators that Trainer falls back on. They stack single rows.
_STACKING = ("default_data_collator", "DefaultDataCollator", "DataCollatorWithPadding")
_UNPREPARED = "use it in a DataLoader that is not prepared, where each rank reads for itself"


class Handover(NamedTuple):
    """What a prepared loader expects."""

    ranks: Ranks | None  # those that it splits among
    batches: int  # how many ranks' batches make one step
    items: int  # how many items it takes for one step
    single_rows: bool  # an item is a row, without a batch dimension


def find_handover(packer: Packer, given: Ranks | None) -> Handover | None:
    """None unless a prepared loader is reading from the caller, and needs other items than the Packer's."""
    if (loader := prepared_loader()) is None:
        return None
    collator = getattr(loader.collate_fn, "data_collator", loader.collate_fn)  # Trainer wraps it
    collator_name = getattr(collator, "__name__", type(collator).__name__)
    ranks, single_rows = accelerate_ranks(), collator_name in _STACKING
    if not single_rows and (ranks is None or given == (0, 1)):
        return None
    spec = packer_order(packer).spec
    if spec.flatten:
        raise ValueError(
            "accelerate and Trainer split batches by rows, which a flattened batch lacks: leave out "
            f"flatten=True, since position_ids keep the documents apart, or {_UNPREPARED}"
        )
    # Ranks that hold parts of one model get the same batch.
    batches = getattr(loader.dataset, "num_processes", ranks[1] if ranks else 1)
    batches = 1 if getattr(loader, "submesh_tp", None) else batches
    if not single_rows:
        return Handover(ranks, batches, batches, False)
    if spec.shifted:
        raise ValueError('a transformers model shifts the labels itself: pass labels="unshifted"')
    if collator_name == "DataCollatorWithPadding":
        warnings.warn(
            "Trainer's padding collator adds an attention_mask, so the documents in a row attend to each "
            "other: pass data_collator=transformers.default_data_collator",
            stacklevel=2,
        )
    if loader.batch_size != spec.shape[0] and not getattr(loader, "split_batches", False):
        warnings.warn(
            f"Trainer takes {loader.batch_size} rows for each device, but `steps` and `drop_last` count "
            f"batches of batch_size={spec.shape[0]}: make the two equal",
            stacklevel=2,
        )
    return Handover(ranks, batches, batches * spec.shape[0], True)


def packer_for_all_ranks(packer: Packer, handover: Handover) -> Packer:
    """A copy whose batches are whole steps, and which leaves the splitting to the loader."""
    pickled = packer.__getstate__()
    options = pickled["options"]
    if options.get("provenance"):
        raise ValueError(f"accelerate can send only tensors: leave out provenance=True, or {_UNPREPARED}")
    for name in ("batch_size", "max_tokens"):
        options[name] = options[name] and options[name] * handover.batches
    copy = Packer.__new__(Packer)
    copy.__setstate__(pickled)
    packer_order(copy).ranks = (0, 1)
    return copy


def items_of(packer: Packer, handover: Handover) -> Iterator[Batch]:
    """What the loader takes from a Packer for all ranks."""
    # The loader would join the items of different workers, and so tear the steps apart.
    if (worker := loader_worker()) and worker.id:
        return iter(())
    with splitting(Split(handover.ranks, workers=True)):
        steps = iter(packer)
    return (item for step in steps for item in _portions(step, handover))


def _portions(step: Batch, handover: Handover) -> Iterator[Batch]:
    rows = len(step["input_ids"]) // handover.items
    for number in range(handover.items):
        where: Any = number if handover.single_rows else slice(number * rows, (number + 1) * rows)
        item = {key: values[where] for key, values in step.items()}
        if "document_ids" in item:
            item["document_ids"] = item["document_ids"] - item["document_ids"].flat[0]
        yield item

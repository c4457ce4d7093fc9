"""Loss masks in the forms that tokenized datasets hold them, such as `labels` with -100."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from fastbpe._documents.block import Block

IGNORED = -100
# The fields in which transformers and TRL mark ids that are not to be trained on, and the mark.
MARKS = {"labels": IGNORED, "attention_mask": 0, "completion_mask": 0, "assistant_masks": 0}


def _has_marks(name: str, values: Any) -> bool:
    is_row = isinstance(values, (list, tuple)) or getattr(values, "ndim", 0) == 1
    return is_row and MARKS[name] in values


def warn_of_unused_mask(name: str) -> None:
    warnings.warn(
        f"the documents' {name!r} marks ids that are not to be trained on, but the Packer trains on them "
        f"all: pass mask_field={name!r}, or remove that field",
        stacklevel=2,
    )


def watch_for_masks(documents: Iterator[Any]) -> Iterator[Any]:
    """The same documents, with a warning at the first that marks ids as not to be trained on."""
    for first in documents:
        names = [name for name in MARKS if name in first] if isinstance(first, Mapping) else []
        documents = chain([first], documents)
        return _watched(documents, names) if names else documents
    return iter(())


def _watched(documents: Iterable[Any], names: list[str]) -> Iterator[Any]:
    for document in documents:
        for name in names if isinstance(document, Mapping) else ():
            if _has_marks(name, document.get(name)):
                warn_of_unused_mask(name)
                names = []
                break
        yield document


def labels_as_masks(block: Block, mask_field: str | None, name: Callable[[int], str]) -> Block:
    """Turns masks that are labels, a document's ids with -100 in place of some, into 0s and 1s."""
    if block.masks is None or not block.holds_ids:
        return block
    masks = list(block.masks)
    for index, mask in enumerate(masks):
        ids = block.data[block.offsets[index] : block.offsets[index + 1]]
        try:
            labels = np.asarray(mask)
        except ValueError:  # the encoder says what is wrong with a mask that is left as it is
            continue
        if labels.shape != ids.shape or labels.dtype.kind not in "iu":
            continue
        trained = labels != IGNORED
        are_flags = ((labels == 0) | (labels == 1)).all()
        if (labels == ids)[trained].all() and (mask_field == "labels" or not are_flags):
            masks[index] = trained
        elif not trained.all():
            raise ValueError(
                f"{name(index)}: bad mask: each label must be -100 or the id at the same position. "
                "Give labels that are not shifted"
            )
    return replace(block, masks=masks)

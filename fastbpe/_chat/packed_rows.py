"""Packed conversations as a `datasets.Dataset`, the one kind that both Trainer and SFTTrainer take."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

import datasets
import numpy as np
import pyarrow as pa

from fastbpe._corpus.wrappers import prepared_loader
from fastbpe._packing.batch_spec import Batch

_CHUNK_POSITIONS = 1 << 22


class PackedRows(datasets.Dataset):  # type: ignore[misc]
    stats: dict[str, int]

    def __getitems__(self, keys: list[int]) -> Any:
        """Trainer's choice of collator shows only here, on the call stack."""
        collator = getattr(prepared_loader(), "collate_fn", None)
        if type(getattr(collator, "data_collator", collator)).__name__ == "DataCollatorWithPadding":
            warnings.warn(
                "Trainer's padding collator adds an attention_mask, so the conversations in a row attend to "
                "each other: leave out processing_class, or pass data_collator=default_data_collator",
                stacklevel=2,
            )
        return super().__getitems__(keys)


def packed_rows(batches: Iterable[Batch]) -> PackedRows | None:
    """From batches of one row. None if there is none."""
    tables, pending = [], []
    for batch in batches:
        pending.append(batch)
        if len(pending) * batch["input_ids"].size >= _CHUNK_POSITIONS:
            tables.append(_table(pending))
            pending = []
    tables += [_table(pending)] if pending else []
    if not tables:
        return None
    # Without a fingerprint, `datasets` would hash every row.
    return PackedRows(
        pa.concat_tables(tables), fingerprint=datasets.fingerprint.generate_random_fingerprint()
    )


def _table(rows: list[Batch]) -> Any:
    width = rows[0]["input_ids"].size
    offsets = np.arange(len(rows) + 1, dtype=np.int32) * width
    flat = {
        name: np.concatenate([row[name][0] for row in rows], dtype=np.int32, casting="unsafe")
        for name in ("input_ids", "labels", "position_ids")
    }
    columns = {name: pa.ListArray.from_arrays(offsets, values) for name, values in flat.items()}
    # SFTTrainer drops position_ids, and makes them again from these.
    starts = np.flatnonzero(flat["position_ids"] == 0)
    lengths = np.diff(starts, append=offsets[-1]).astype(np.int32)
    columns["seq_lengths"] = pa.ListArray.from_arrays(starts.searchsorted(offsets).astype(np.int32), lengths)
    return pa.table(columns)

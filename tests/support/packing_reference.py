"""The Packer's layouts in plain Python, one position at a time."""

from itertools import accumulate, groupby

import numpy as np


def positions_of(documents, masks, shifted):
    """For each document, a list of (input, label, position)."""
    for ids, mask in zip(documents, masks or [[1] * len(ids) for ids in documents], strict=True):
        labels = [token if flag else -100 for token, flag in zip(ids, mask, strict=True)]
        yield [(ids[i], labels[i + shifted], i) for i in range(len(ids) - shifted)]


def pack(
    documents, *, masks=None, batch_size=None, seq_len=None, max_tokens=None, mask_documents=False,
    flatten=False, labels="shifted", overlong="split", drop_last=True, pad=0,
):  # fmt: skip
    shifted, size = labels == "shifted", max_tokens or batch_size * seq_len
    row = min(seq_len or size, size) if flatten else size // batch_size
    pool = []
    for number, cells in enumerate(positions_of(documents, masks, shifted)):
        kept = cells if len(cells) <= row else {"split": cells, "truncate": cells[:row], "drop": []}[overlong]
        pool += [(*cell, number) for cell in kept]
    if not drop_last:
        pool += [(pad, -100, i, None) for i in range(-len(pool) % size)]
    for start in range(0, len(pool) - size + 1, size):
        cells = enumerate(pool[start : start + size])
        groups = groupby(cells, lambda cell: (cell[1][3], shifted or cell[0] // row))
        pieces = [[cell for _, cell in group] for _, group in groups]
        yield batch_of(pieces, 1 if flatten else batch_size, shifted, mask_documents, flatten)


def batch_of(pieces, rows, shifted, mask_documents, flatten):
    def column(value, dtype=np.int64):
        values = [value(n, i, cell) for n, piece in enumerate(pieces) for i, cell in enumerate(piece)]
        return np.array(values, dtype).reshape(rows, -1)

    batch = {
        "input_ids": column(lambda n, i, cell: cell[0]),
        "labels": column(lambda n, i, cell: cell[1] if shifted or i else -100),
    }
    if mask_documents or not shifted:
        batch["position_ids"] = column(lambda n, i, cell: cell[2] if shifted else i)
    if mask_documents and shifted:
        batch["document_ids"] = column(lambda n, i, cell: n)
    bounds, longest = np.array([0, *accumulate(map(len, pieces))], np.int32), max(map(len, pieces))
    if flatten and shifted:
        batch.update(cu_seqlens=bounds, max_seqlen=longest)
    elif flatten:
        batch.update(cu_seq_lens_q=bounds, cu_seq_lens_k=bounds, max_length_q=longest, max_length_k=longest)
        batch["seq_idx"] = column(lambda n, i, cell: n, np.int32)
    return batch


def plain(batches):
    """Batches in a form that == compares, types included. Tensors count as their arrays."""

    def value_of(value):
        return value if type(value) is int else (np.asarray(value).dtype.name, value.tolist())

    return [{key: value_of(value) for key, value in batch.items()} for batch in batches]


def random_documents(rng, count, longest=40):
    lengths = (rng.choice([0, 1, 2, rng.randrange(longest), rng.randrange(longest)]) for _ in range(count))
    return [[rng.randrange(50_000) for _ in range(length)] for length in lengths]


def random_layout(rng):
    flatten, rows = rng.random() < 0.5, rng.randint(1, 4)
    sizes = [{"batch_size": rows, "seq_len": rng.randint(1, 20)}]
    sizes.append({**sizes[0], "max_tokens": rows * rng.randint(1, 20)})
    if flatten:
        sizes.append({"max_tokens": rng.randint(1, 60)})
    return {**rng.choice(sizes), "flatten": flatten, "mask_documents": flatten or rng.random() < 0.5}


def use_small_blocks(monkeypatch, size=600):
    """Makes a few documents cross every boundary that a large corpus has."""
    for module in ("block", "jsonl", "text", "csv", "parquet"):
        monkeypatch.setattr(f"fastbpe._documents.{module}.BLOCK_BYTES", size)
    monkeypatch.setattr("fastbpe._corpus.ordering.BLOCK_BYTES", size)
    monkeypatch.setattr("fastbpe._packing.sources.BLOCK_BYTES", size)
    monkeypatch.setattr("fastbpe._corpus.ordering.SHUFFLE_BYTES", 5 * size)
    monkeypatch.setattr("fastbpe._packing.pieces.LEAST_LOOK_AHEAD", size // 4)
    monkeypatch.setattr("fastbpe._packing.pieces.LOOK_AHEAD_ROWS", 32)

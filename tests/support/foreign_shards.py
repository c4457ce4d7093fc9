"""Shards as other tools leave them, with no manifest."""

import numpy as np

from tests.support.shard_oracles import megatron

EOS = 50256
LAYOUTS = ["megatron", "megatron-int32", "datatrove", "llmc", "nanogpt"]


def by_megatron(prefix, sequences, dtype, multimodal=False):
    """Writes documents that are lists of sequences."""
    builder = megatron().IndexedDatasetBuilder(f"{prefix}.bin", dtype, multimodal)
    for document in sequences:
        ids = [token for sequence in document for token in sequence]
        builder.add_document(ids, list(map(len, document)), [0] * len(document))
    builder.finalize(f"{prefix}.idx")


def by_llmc(path, ids, dtype="<u2"):
    header = np.zeros(256, "<i4")
    header[:3] = (*((20240520, 1) if dtype == "<u2" else (20240801, 7)), len(ids))
    path.write_bytes(header.tobytes() + np.array(ids, dtype).tobytes())


def write_shard(prefix, layout, documents):
    """Returns the documents as they are stored. Those of a layout with an index may be empty."""
    prefix.parent.mkdir(parents=True, exist_ok=True)
    if layout in ("llmc", "nanogpt"):
        documents = [[EOS, *ids] if layout == "llmc" else [*ids, EOS] for ids in documents]
    flat = [token for ids in documents for token in ids]
    if layout == "megatron":
        by_megatron(prefix, [[ids] for ids in documents], np.uint16)
    elif layout == "megatron-int32":
        by_megatron(prefix, [[ids[:2], ids[2:]] if ids else [] for ids in documents], np.int32)
    elif layout == "llmc":
        by_llmc(prefix.with_suffix(".bin"), flat)
    elif layout == "nanogpt":
        np.array(flat, "<u2").tofile(f"{prefix}.bin")
    else:
        np.array(flat, "<u2").tofile(f"{prefix}.ds")
        np.cumsum(list(map(len, documents))).astype("<u8").tofile(f"{prefix}.ds.index")
    return documents


def random_documents(rng, count, longest=20):
    return [
        rng.choices(range(100, 50_000), k=rng.choice([0, 1, rng.randrange(longest)])) for _ in range(count)
    ]

"""Runs all the ranks of a cluster in one process, over documents in which no id occurs twice."""

import json
from itertools import islice, pairwise

import numpy as np

from fastbpe import Packer
from tests.support.packing_reference import use_small_blocks

PAD = 0


def distinct_documents(rng, count, first=1, longest=40):
    """Their ids count up from `first`, so an id tells its document and its place."""
    lengths = [rng.choice([0, 1, 2, *rng.choices(range(longest), k=5)]) for _ in range(count)]
    return [list(range(*ends)) for ends in pairwise(np.cumsum([first, *lengths]).tolist())]


def use_small_windows(monkeypatch):
    use_small_blocks(monkeypatch)
    monkeypatch.setattr("fastbpe._packing.blend._LEAST_PER_SOURCE", 60)
    monkeypatch.setattr("fastbpe._corpus.global_shuffle.WINDOW_BYTES", 4000)
    monkeypatch.setattr("fastbpe._corpus.global_shuffle.OPEN_FILES", 3)
    monkeypatch.setattr("fastbpe._corpus.global_shuffle._UNSHUFFLED_BYTES", 1500)


def run_cluster(source, world_size, state=None, stop=None, **options):
    """Gives the batches of all ranks in their order, and rank 0's Packer. Checks that the ranks agree."""
    packers, steps = [], []
    for rank in range(world_size):
        documents = source() if callable(source) else source
        packers.append(Packer(documents, order="global", rank=rank, world_size=world_size, **options))
        if state is not None:
            packers[-1].load_state_dict(json.loads(json.dumps(state)))
        steps.append(list(islice(packers[-1], stop)))
    assert all(packer.state_dict() == packers[0].state_dict() for packer in packers)
    return [batch for step in zip(*steps, strict=True) for batch in step], packers[0]


def rows_of(batches, key="input_ids"):
    return [row for batch in batches for row in batch[key].tolist()]


def ids_of(batches):
    """The inputs in their order, without padding."""
    return [token for row in rows_of(batches) for token in row if token != PAD]

"""A short, seeded run of every fuzz target."""

import importlib
import random

import pytest

from tests.fuzz import TARGETS
from tests.fuzz.mutations import mutate

INPUTS = {
    "vocabularies": 400,
    "models": 240,
    "encoder": 1000,
    "records": 600,
    "checkpoints": 300,
    "shards": 200,
}


@pytest.mark.parametrize("name", TARGETS)
def test_a_target(name, tmp_path):
    target, rng = importlib.import_module(f"tests.fuzz.{name}"), random.Random(name)
    # The real vocabularies take seconds to load with their oracles, and have tests of their own.
    seeds = target.seeds(tmp_path, ()) if name == "encoder" else target.seeds(tmp_path)
    assert [number for number, seed in enumerate(seeds) if not target.run(seed, tmp_path)] == [], "refused"
    for number in range(INPUTS[name]):
        data = seed = seeds[number % len(seeds)]
        for _ in range(rng.randint(1, 3)):
            data = mutate(data, rng)
        target.run(seed[:1] + data[1:] if name == "encoder" else data, tmp_path)


def test_a_first_line_is_judged_whole_however_the_file_is_cut(tmp_path):
    importlib.import_module("tests.fuzz.records").run(b"\0\t[\xff", tmp_path)

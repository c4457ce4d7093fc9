"""PackedDataset and Corpus under accelerate, Trainer and torch.distributed, on real gloo processes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fastbpe import tokenize
from tests.support.documents import write
from tests.support.encodings import small

TEXTS = [f"{i:08}" for i in range(40)]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Gives each rank's value under these keys, from one launch of all the jobs."""
    folder = tmp_path_factory.mktemp("gloo")
    tokenize(small(), write(folder / "numbers.jsonl", TEXTS), folder / "shards", eos=0)
    command = [sys.executable, "-m", "tests.support.gloo_jobs", folder]
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HOME": str(folder / "home")}
    subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, check=True, timeout=900)

    def results(job, *keys):
        ranks = [json.loads(path.read_text()) for path in sorted(folder.glob(f"{job}-*.json"))]
        for key in keys:
            ranks = [rank[key] for rank in ranks]
        return ranks

    return results


def in_order(ranks):
    """The rows, step by step and rank by rank. All ranks must have the same number of steps."""
    return [row for step in zip(*ranks, strict=True) for batch in step for row in batch]


# One test, since each process of a parallel run would launch the jobs again.
def test_frameworks_on_real_ranks(results):
    check_accelerate(lambda key: results("frameworks2", "accelerate", key))
    check_trainer(lambda key: results("frameworks2", "trainer", key))
    unbroken, resumed = (results("frameworks2", "checkpoint", key) for key in ("unbroken", "resumed"))
    assert resumed == unbroken and len(set(in_order(resumed))) == 20
    for source in ("numbers.jsonl", "shards"):
        check_elastic_resume(*(results(f"elastic{ranks}", source) for ranks in (2, 1, 3)))


def check_elastic_resume(unbroken, *resumed):
    """The checkpoint is from step 4 of 12, and the run goes on into a second epoch."""
    rows = in_order([rank["rows"] for rank in unbroken])
    assert len(rows) == 6 * 12 and sorted(bytes(row).decode() for row in rows[:40]) == TEXTS
    for ranks in resumed:
        assert in_order([rank["rows"] for rank in ranks]) == rows[6 * 4 :]
        assert ranks[0]["weights"] == pytest.approx(unbroken[0]["weights"], abs=1e-5)


def check_accelerate(ranks):
    for name in ("plain", "workers", "generator", "not split by us", "global"):
        assert sorted(in_order(ranks(name))) == TEXTS, name
        assert {len(batch) for rank in ranks(name) for batch in rank} == {2}, name
    for name in ("corpus", "corpus on each rank", "corpus in a stream"):
        assert sorted(in_order(ranks(name))) == list(range(40)), name
    assert ranks("global") == ranks("global, not prepared")
    assert sorted(in_order(ranks("padded"))) == [" " * 8] * 2 + TEXTS
    assert ranks("length") == [len(rank) for rank in ranks("unbroken")] == [15, 15]
    assert ranks("resumed") == [rank[12:] for rank in ranks("unbroken")]
    refusals = {"flattened": "flatten=True", "presharded": "whole source", "stateful": "skip_first_batches"}
    for name, advice in refusals.items():
        assert all(advice in message for message in ranks(name)), name


def check_trainer(ranks):
    assert sorted(in_order(ranks("plain"))) == sorted(in_order(ranks("global"))) == TEXTS
    assert ranks("workers") == ranks("on each rank") == ranks("plain")
    # The checkpoint is from the second epoch.
    assert ranks("resumed") == [rank[12:] for rank in ranks("unbroken")]
    assert len(in_order(ranks("resumed"))) == 16
    assert all('labels="unshifted"' in message for message in ranks("shifted"))

"""A Mix, streamed by a Packer."""

import json
import os
import pickle
import random
import resource

import numpy as np
import pytest

from fastbpe import Corpus, Mix, Packer
from fastbpe._packing.fair_queue import FairQueue
from tests.support import shards, vocabularies
from tests.support.documents import numbered, write
from tests.support.encodings import small
from tests.support.global_steps import distinct_documents, ids_of, rows_of, run_cluster, use_small_windows

SHAPE = {"batch_size": 2, "seq_len": 16, "labels": "unshifted"}
SPAN = 100_000  # source n has the ids from n * SPAN + 1 on
pytestmark = pytest.mark.filterwarnings("ignore:this corpus cannot be shuffled well")


def sources_of(rng, names, count=300):
    return {
        name: distinct_documents(rng, count, number * SPAN + 1, rng.choice([5, 40]))
        for number, name in enumerate(names)
    }


def counts(ids, sources):
    """For each source, how many of the first 1, 2, 3... ids are its own."""
    return (np.array(ids)[:, None] // SPAN == np.arange(sources)).cumsum(axis=0)


@pytest.mark.parametrize("seed", range(10))
def test_shares_hold_within_a_document_at_every_token(monkeypatch, seed):
    use_small_windows(monkeypatch)
    rng = random.Random(seed)
    names = [f"s{number}" for number in range(rng.choice([2, 3, 30]))]
    weights = np.array([[rng.choice([0.01, 1, 3, 50]) for _ in names] for _ in range(2)])
    schedule = [
        (start, dict(zip(names, row, strict=True))) for start, row in zip((0, 3000), weights, strict=True)
    ]
    batches, packer = run_cluster(Mix(sources_of(rng, names, 40), weights=schedule), 2, **SHAPE, steps=100)
    given = counts(ids_of(batches), len(names))
    ideal = (weights / weights.sum(axis=1, keepdims=True)).repeat([3000, 3400], axis=0).cumsum(axis=0)
    errors = abs(given - ideal).max(axis=1)
    assert errors[:3000].max() <= 40
    assert errors.max() <= 2 * 40  # a document may be under way when the weights change
    assert [packer.source_stats[name]["tokens"] for name in names] == given[-1].tolist()


def test_best_fit_keeps_shares_phases_and_epochs_apart():
    rng = random.Random(0)
    long = [ids for ids in distinct_documents(rng, 3000, longest=128) if len(ids) > 70]
    sources = {"a": long, "b": tens(SPAN, 3000), "c": tens(2 * SPAN, 200)}
    mix = Mix(sources, weights=[(0, {"a": 1, "b": 1}), (50_000, {"a": 1, "c": 1})])
    batches, _ = run_cluster(mix, 1, **SHAPE | {"seq_len": 128}, strategy="best_fit", steps=260)
    ids = ids_of(batches)
    given = counts(ids[:50_000], 3)
    assert abs(given[:, 0] - given[:, 1]).max() / 2 < 2 * 128
    assert not given[-1, 2]
    repeated = [token - 2 * SPAN for token in ids if token > 2 * SPAN]
    assert sorted(repeated[:2000]) == sorted(repeated[2000:4000]) == list(range(1, 2001))


@pytest.mark.parametrize("seed", range(10))
def test_the_queue_agrees_with_the_textbook(seed):
    rng = random.Random(seed)
    shares, lengths = [0.5, 0.125, 0, 0.375], [rng.choices(range(9), k=200) for _ in range(4)]
    given, waiting, expected = [0] * 4, [list(queue) for queue in lengths], []
    while sum(given) < 500:
        due = [n for n in (0, 1, 3) if given[n] <= shares[n] * sum(given)]
        expected.append(min(due, key=lambda n: (given[n] + waiting[n][0]) / shares[n]))
        given[expected[-1]] += waiting[expected[-1]].pop(0)

    queue, chosen = FairQueue([0] * 4, 0, -1), []
    for number, share in enumerate(shares):
        queue.set_share(number, share, 0)
    while queue.time < 500:
        numbers, empty = queue.draw(500)
        chosen += numbers.tolist()
        if empty >= 0:
            queue.offer(empty, np.array(lengths[empty][chosen.count(empty) :][: rng.randint(1, 5)]))
    assert chosen == expected


@pytest.mark.parametrize("strategy", ["concat", "best_fit"])
@pytest.mark.parametrize("seed", range(6))
def test_every_source_goes_on_from_its_own_place(monkeypatch, seed, strategy):
    use_small_windows(monkeypatch)
    rng = random.Random(seed)
    sources, ids, state = sources_of(rng, "abcd", 1200), [], None
    for names in ("ab", "ab", "abc", "abcd", "abcd"):
        weights = {name: rng.choice([0, 1, 4]) for name in names} | {rng.choice(names): 2}
        mix = Mix({name: sources[name] for name in names}, weights=weights)
        options = {**SHAPE, "seq_len": rng.choice([16, 16, 23]), "strategy": strategy, "steps": 10**6}
        batches, packer = run_cluster(mix, rng.randint(1, 2), state, rng.randint(1, 4), **options)
        given = counts(ids_of(batches), len(names))[-1]
        shares = np.array(list(weights.values())) / sum(weights.values())
        assert not given[shares == 0].any()
        if strategy == "concat":
            assert abs(given - shares * given.sum()).max() <= 40
        ids, state = ids + ids_of(batches), packer.state_dict()
    batches, packer = run_cluster(
        Mix(sources, weights=dict.fromkeys(sources, 1)),
        1,
        state,
        150,
        **SHAPE,
        strategy=strategy,
        steps=10**6,
    )
    ids += ids_of(batches)
    assert len(set(ids)) == len(ids)
    for number, name in enumerate(sources):
        own = [token - number * SPAN for token in ids if token // SPAN == number]
        assert packer.source_stats[name]["tokens"] == len(own)
        if strategy == "concat":
            assert own == list(range(1, len(own) + 1))
        else:  # the last look-ahead is under way
            assert sorted(own)[:800] == list(range(1, 801))


@pytest.mark.parametrize("seed", range(10))
def test_another_seq_len_keeps_the_order_of_a_mix(monkeypatch, seed):
    use_small_windows(monkeypatch)
    rng = random.Random(seed)
    mix = Mix(sources_of(rng, "abc", 30), weights=[(0, {"a": 1, "b": 3}), (300, {"a": 2, "b": 1, "c": 2})])
    ids, state = [], None
    for _ in range(6):
        options = {**SHAPE, "seq_len": rng.randint(2, 30), "steps": 999}
        batches, packer = run_cluster(mix, 2, state, rng.randint(1, 5), **options)
        ids, state = ids + ids_of(batches), packer.state_dict()
    assert ids == ids_of(run_cluster(mix, 1, **SHAPE, steps=120)[0])[: len(ids)]


def tens(first, count):
    return np.arange(first + 1, first + 1 + 10 * count).reshape(count, 10).tolist()


@pytest.mark.parametrize("limit", [0.5, 1, 2.5])
def test_max_epochs_is_an_error_that_a_resume_can_mend(limit):
    sources = {"large": tens(0, 1000), "small": tens(SPAN, 20)}
    options = {"batch_size": 1, "seq_len": 10, "labels": "unshifted", "steps": 200}
    packer, batches = Packer(Mix(sources, weights={"large": 1, "small": 1}, max_epochs=limit), **options), []
    with pytest.raises(ValueError, match=f"source 'small' is exhausted .* max_epochs is {limit}"):
        batches.extend(packer)
    assert packer.source_stats["small"] == {"tokens": 200 * limit, "documents": 20 * limit, "epochs": limit}
    mix = Mix(sources, weights={"large": 1, "small": 0}, max_epochs=limit)
    later, packer = run_cluster(mix, 1, packer.state_dict(), **options)
    assert [token for token in ids_of(batches + later) if token < SPAN] == list(
        range(1, 2001 - int(200 * limit))
    )


def test_without_steps_every_source_is_read_once():
    mix = Mix(
        {"large": tens(0, 100), "small": tens(SPAN, 20), "off": []},
        weights={"large": 1, "small": 1, "off": 0},
    )
    packer = Packer(mix, batch_size=1, seq_len=10, labels="unshifted")
    assert [token for token in ids_of(packer) if token < SPAN] == list(range(1, 1001))
    assert {name: stats["epochs"] for name, stats in packer.source_stats.items()} == pytest.approx(
        {"large": 1, "small": 5, "off": 0}, abs=0.1
    )
    assert rows_of(pickle.loads(pickle.dumps(packer))) == rows_of(packer)


@pytest.mark.parametrize("source", [[], [[]], iter(tens(SPAN, 3))])
def test_a_source_that_runs_dry_is_named(source):
    mix = Mix({"good": tens(0, 100), "dry": source}, weights={"good": 1, "dry": 1})
    with pytest.raises(
        ValueError, match=r"source 'dry' is exhausted .* no usable documents, or cannot be read"
    ):
        list(Packer(mix, **SHAPE, steps=50))


def test_a_resume_needs_every_old_source_as_it_was():
    def make(**sources):
        return Packer(Mix(sources, weights=dict.fromkeys(sources, 1)), **SHAPE)

    state = make(a=tens(0, 9), b=tens(SPAN, 9)).state_dict()
    with pytest.raises(ValueError, match=r"source 'b', which the Mix lacks.* weight of 0"):
        make(a=tens(0, 9)).load_state_dict(state)
    with pytest.raises(ValueError, match=r"length was 9 and is 10.* source 'b' cannot go on without repeats"):
        make(a=tens(0, 9), b=tens(SPAN, 10)).load_state_dict(state)
    with pytest.raises(ValueError, match='a Mix needs order="global"'):
        Packer(Mix({"a": []}, weights={"a": 1}), **SHAPE, order="sharded")


def test_text_and_shards_with_their_own_fields(tmp_path):
    shards.tokenize(shards.write_lines(tmp_path / "a.jsonl", numbered(40, "ids")), tmp_path / "out")
    (tmp_path / "b.jsonl").write_text("".join(json.dumps({"body": t}) + "\n" for t in numbered(40, "file")))
    sources = {
        "ids": tmp_path / "out",
        "file": Corpus(tmp_path / "b.jsonl", field="body"),
        "list": [{"content": text} for text in numbered(40, "list")],
    }
    mix = Mix(sources, weights=dict.fromkeys(sources, 1))
    options = {**SHAPE, "field": "content", "eos": shards.EOS, "provenance": True}
    streams = {name: [] for name in sources}
    for batch in Packer(mix, encoding=shards._encoding("gpt2"), **options, steps=60):
        for piece in batch["provenance"]:
            streams[piece["source"]] += batch["input_ids"][piece["row"], piece["start"] :][
                : piece["length"]
            ].tolist()
    oracle = vocabularies.tiktoken_oracle("gpt2")
    for name, ids in streams.items():
        expected = [token for text in numbered(40, name) for token in [*oracle.encode(text), shards.EOS]]
        assert ids[:600] == expected[:600]
    with pytest.raises(ValueError, match="another vocabulary"):
        Packer(mix, encoding=small(), **SHAPE)


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.parquet"])
def test_a_hundred_sources_share_the_open_files(tmp_path, monkeypatch, name):
    monkeypatch.setattr("fastbpe._corpus.global_shuffle.WINDOW_BYTES", 20_000)
    rng = random.Random(0)
    path = write(tmp_path / name, [rng.randbytes(500).hex() for _ in range(300)], rows=300)
    sources = {f"s{number}": Corpus(path, shuffle=True, seed=number) for number in range(100)}
    mix = Mix(sources, weights=dict.fromkeys(sources, 1))
    packer = Packer(mix, encoding=small(), batch_size=8, seq_len=4096)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 32, limits[1]))
    try:
        packer.skip(10)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert all(abs(stats["tokens"] - 3277) <= 1000 for stats in packer.source_stats.values())
    assert len(json.dumps(packer.state_dict())) < 10_000


@pytest.mark.parametrize("strategy", ["concat", "best_fit"])
def test_epochs_follow_the_tokens_given_out(strategy):
    sources = {"a": [[1] * 4] * 1000, "b": [[2] * size for size in (3, 7, 12, 2)] * 100}
    packer = Packer(Mix(sources, weights={"a": 1, "b": 1}), strategy=strategy, steps=400, **SHAPE)
    for _ in packer:
        for name, stats in packer.source_stats.items():
            assert stats["epochs"] == pytest.approx(stats["tokens"] / sum(map(len, sources[name])), abs=0.01)

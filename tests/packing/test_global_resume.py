"""A state of the global order resumes on any shape."""

import ast
import json
import random
import runpy
from pathlib import Path

import pyarrow as pa
import pytest

from fastbpe import Corpus, Mix, Packer
from tests.support import shards, vocabularies
from tests.support.documents import NAMES, numbered, write
from tests.support.encodings import small
from tests.support.global_steps import distinct_documents, ids_of, rows_of, run_cluster, use_small_windows

BYTES = small()
SHAPE = {"batch_size": 2, "seq_len": 16}
FROZEN = Path(__file__).parents[1] / "data" / "global-order-1.json"
pytestmark = pytest.mark.filterwarnings("ignore:this corpus cannot be shuffled well")


def random_source(rng, folder):
    folder.mkdir()
    texts, kind = numbered(rng.randint(20, 120), folder.name), rng.randrange(6)
    if kind < 2:
        return [texts, pa.array(texts)][kind]
    files = [write(folder / f"{n}{rng.choice(NAMES)}", texts[n::3]) for n in range(3)]
    weights = [1, 2, 3] if kind == 2 else None
    return Corpus(files, shuffle=rng.random() < 0.8, seed=rng.randrange(9), weights=weights)


@pytest.mark.parametrize("seed", range(12))
def test_any_chain_of_shapes_gives_the_unbroken_rows(tmp_path, monkeypatch, seed):
    use_small_windows(monkeypatch)
    rng = random.Random(seed)
    source = random_source(rng, tmp_path / "a")
    if rng.random() < 0.6:
        sources = {"a": source, **{name: random_source(rng, tmp_path / name) for name in "bc"}}
        phases = [(start, {name: rng.randint(1, 9) for name in sources}) for start in (0, 2000, 5000)]
        source = Mix(sources, weights=phases)
    options = {
        "encoding": BYTES,
        "seq_len": rng.randint(60, 140),
        "labels": rng.choice(["shifted", "unshifted"]),
        "strategy": rng.choice(["concat", "best_fit"]),
        "overlong": rng.choice(["split", "truncate", "drop"]),
        "steps": rng.choice([None, 10**6]),
        "prefetch": rng.choice([0, 2]),
    }
    expected = rows_of(run_cluster(source, 1, stop=200, batch_size=1, **options)[0], "labels")
    rows, state = [], None
    for _ in range(5):
        batches, packer = run_cluster(
            source, rng.randint(1, 3), state, rng.randint(0, 4), batch_size=rng.randint(1, 3), **options
        )
        rows, state = rows + rows_of(batches, "labels"), packer.state_dict()
        assert rows == expected[: len(rows)]
    if len(rows) < len(expected) - 9:
        _, unbroken = run_cluster(source, 1, stop=len(rows), batch_size=1, **options)
        assert packer.source_stats == unbroken.source_stats
        assert packer.stats | {"batches": len(rows)} == unbroken.stats
        assert (
            rows_of(run_cluster(source, 1, state, 200 - len(rows), batch_size=1, **options)[0], "labels")
            == (expected[len(rows) :])
        )


@pytest.mark.parametrize("strategy", ["concat", "best_fit"])
@pytest.mark.parametrize("seed", range(15))
def test_another_seq_len_loses_and_repeats_nothing(monkeypatch, seed, strategy):
    use_small_windows(monkeypatch)
    rng = random.Random(seed)
    documents, labels = distinct_documents(rng, 200, longest=60), rng.choice(["shifted", "unshifted"])
    source = rng.choice([lambda: documents, lambda: iter(documents)])
    ids, state = [], None
    for stop in (*rng.choices(range(6), k=5), None):
        shape = {"batch_size": rng.randint(1, 3), "seq_len": rng.randint(3, 40), "drop_last": False}
        batches, packer = run_cluster(
            source, rng.randint(1, 3), state, stop, **shape, labels=labels, strategy=strategy
        )
        ids, state = ids + ids_of(batches), packer.state_dict()
    kept = [document[: len(document) - (labels == "shifted")] for document in documents]
    assert (ids if strategy == "concat" else sorted(ids)) == [
        token for document in kept for token in document
    ]
    assert packer.stats["documents"] == sum(map(bool, kept)) == packer.source_stats["source"]["documents"]
    assert packer.stats["empty_documents"] == kept.count([])


@pytest.mark.parametrize("strategy", ["concat", "best_fit"])
@pytest.mark.parametrize("overlong", ["truncate", "drop"])
def test_later_documents_are_cut_to_the_new_seq_len(overlong, strategy):
    documents = [list(range(100 * n + 1, 100 * n + 1 + (8 if n < 4 else 12))) for n in range(10)]
    options = {"labels": "unshifted", "overlong": overlong, "strategy": strategy, "drop_last": False}
    before, packer = run_cluster(documents, 1, stop=1, batch_size=2, seq_len=8, **options)
    after, packer = run_cluster(documents, 1, packer.state_dict(), batch_size=2, seq_len=12, **options)
    assert sorted(ids_of(before + after)) == [token for document in documents for token in document]
    assert packer.stats["truncated_tokens"] == packer.stats["dropped_tokens"] == 0


def test_shuffled_shards_resume_on_other_shapes(tmp_path, monkeypatch):
    shards.tokenize(shards.write_lines(tmp_path / "a.jsonl", numbered(300)), tmp_path / "out")
    use_small_windows(monkeypatch)
    corpus = Corpus(tmp_path / "out", shuffle=True)
    expected = rows_of(run_cluster(corpus, 1, stop=200, batch_size=1, seq_len=16)[0])
    before, packer = run_cluster(corpus, 2, stop=35, **SHAPE)
    after, _ = run_cluster(corpus, 3, packer.state_dict(), 20, batch_size=1, seq_len=16)
    assert rows_of(before + after) == expected


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_state_goes_through_torch_distributed_checkpoint(tmp_path):
    from torch.distributed import checkpoint

    def make(**weights):
        sources = {name: distinct_documents(random.Random(0), 99, 10_000 * ord(name)) for name in weights}
        return Packer(Mix(sources, weights=weights), **SHAPE, steps=30)

    packer, resumed, direct = make(a=1, b=2), make(a=1, b=1, c=1), make(a=1, b=1, c=1)
    packer.skip(9)
    checkpoint.save({"data": packer}, checkpoint_id=tmp_path)
    checkpoint.load({"data": resumed}, checkpoint_id=tmp_path)
    direct.load_state_dict(packer.state_dict())
    assert resumed.stats["batches"] == 9
    assert rows_of(resumed) == rows_of(direct)


def test_a_run_can_be_given_steps_when_it_resumes():
    documents = distinct_documents(random.Random(0), 40)
    before, packer = run_cluster(documents, 2, **SHAPE)
    after, _ = run_cluster(documents, 2, packer.state_dict(), **SHAPE, steps=30)
    assert rows_of(before + after) == rows_of(run_cluster(documents, 2, **SHAPE, steps=30)[0])


def test_a_state_of_an_epoch_end_is_empty_until_the_next_epoch():
    documents = distinct_documents(random.Random(0), 40)
    batches, packer = run_cluster(documents, 2, **SHAPE)
    packer.load_state_dict(state := packer.state_dict())
    packer.set_epoch(state["epoch"])
    assert list(packer) == []
    packer.set_epoch(1)
    assert rows_of(packer) == rows_of(batches[::2])


def test_a_state_that_does_not_fit_is_refused(tmp_path):
    path = write(tmp_path / "a.jsonl", numbered(40))

    def make(source=None, seed=0, **options):
        source = Corpus(path, shuffle=True, seed=seed) if source is None else source
        return Packer(source, **{"encoding": BYTES, **SHAPE, "order": "global", **options})

    packer = make()
    packer.skip(3)
    state = packer.state_dict()
    assert len(json.dumps(state)) < 1500
    for other, given, message in [
        (make(seed=1), state, "seed was 0 and is 1.* without repeats"),
        (make(eos=3), state, "eos was None and is 3"),
        (make(strategy="best_fit"), state, "strategy was"),
        (make(Mix({"a": path}, weights={"a": 1})), state, "was 'one source' and is 'Mix'"),
        (make(order="sharded"), state, 'saved with order="global"'),
        (make(), make(order="sharded").state_dict(), 'saved without order="global"'),
        (make(), state | {"version": 2}, "has version 2"),
        (make(), state | {"step": 4}, "damaged"),
        (make(), state | {"position": state["position"][:-8]}, "damaged"),
        (make(), {}, "not the state of a Packer"),
    ]:
        with pytest.raises(ValueError, match=message):
            other.load_state_dict(given)

    packer, other = make(iter(numbered(40))), make(iter(numbered(41)))
    packer.skip(3)
    other.load_state_dict(packer.state_dict())
    with pytest.raises(ValueError, match="other documents at its place"):
        list(other)


def frozen_packer(folder, strategy):
    """Its files are plain, so that their bytes do not depend on any library's version."""
    paths = [
        write(folder / f"{name}.jsonl", numbered(count, name)) for name, count in [("a", 900), ("b", 200)]
    ]
    sources = {
        "a": Corpus(paths[0], shuffle=True, shuffle_bytes=20_000),
        "b": Corpus(paths[1]),
        "c": numbered(9),
    }
    mix = Mix(sources, weights=[(0, {"a": 3, "b": 1}), (9000, {"a": 5, "b": 2, "c": 1})])
    return Packer(
        mix, encoding=BYTES, batch_size=3, seq_len=99, strategy=strategy, rank=1, world_size=2, steps=72
    )


@pytest.mark.parametrize("strategy", ["concat", "best_fit"])
def test_a_frozen_state_resumes(tmp_path, strategy):
    frozen = json.loads(FROZEN.read_text())[strategy]
    packer = frozen_packer(tmp_path, strategy)
    assert [BYTES.decode(row) for row in rows_of(packer)[-6:]] == frozen["rows"]
    packer.load_state_dict(frozen["state"])
    assert [BYTES.decode(row) for row in rows_of(packer)] == frozen["rows"]


def test_the_example_resumes_with_another_mix(tmp_path, monkeypatch, capsys):
    def train(*arguments):
        main([*map(str, arguments), "--encoding", str(vocabularies.path("gpt2"))])
        *losses, stats = capsys.readouterr().out.splitlines()
        return [float(line.split()[-1]) for line in losses], ast.literal_eval(stats)

    examples = Path(__file__).parents[2] / "examples"
    monkeypatch.syspath_prepend(examples)
    monkeypatch.chdir(tmp_path)
    main = runpy.run_path(str(examples / "train_on_any_cluster.py"))["main"]
    for name in "ab":
        write(tmp_path / f"{name}.jsonl", numbered(20, name))
    unbroken, _ = train("a.jsonl=1", "--steps", 3)
    resumed = [train("a.jsonl=1", "--steps", steps, "--checkpoint", "run")[0] for steps in (2, 3)]
    assert resumed[0] + resumed[1] == pytest.approx(unbroken, abs=1e-3)
    _, stats = train("a.jsonl=0", "b.jsonl=1", "--steps", 4, "--batch-size", 1, "--checkpoint", "run")
    assert [stats[name]["tokens"] for name in ("a.jsonl", "b.jsonl")] == [3 * 2 * 64, 64]

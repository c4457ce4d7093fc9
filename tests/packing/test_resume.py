import json
import pickle
import random
import shutil
from collections import Counter
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pytest

from fastbpe import Corpus, Encoding, Packer
from fastbpe._documents import jsonl
from tests.support.documents import NAMES, numbered, write
from tests.support.encodings import small
from tests.support.packing_reference import plain, random_documents, use_small_blocks

BYTES = small()
SHAPE = {"batch_size": 2, "seq_len": 150, "mask_documents": True}


def check_every_place(make):
    """Resumes after each batch, gives one, and resumes from there again."""
    packer = make()
    states, batches = [packer.state_dict()], []
    for batch in packer:
        batches += plain([batch])
        states.append(json.loads(json.dumps(packer.state_dict())))
    assert len(batches) > 8
    for done, state in enumerate(states):
        resumed = make()
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state
        taken = len(batches) + 1 if done % 10 == 0 or done > len(batches) - 3 else 1
        assert plain(islice(resumed, taken)) == batches[done : done + taken]
        if taken == 1:
            assert resumed.state_dict() == states[done + 1]
        else:
            assert resumed.stats == packer.stats


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_corpus_resumes_anywhere(tmp_path, monkeypatch, name, shuffle):
    use_small_blocks(monkeypatch)
    for i in range(3):
        write(tmp_path / f"{i}{name}", numbered(60 + i), rows=25)
    corpus = Corpus(tmp_path, shuffle=shuffle, rank=1, world_size=2)
    check_every_place(lambda: Packer(corpus, encoding=BYTES, drop_last=False, **SHAPE))


@pytest.mark.parametrize("strategy", ["concat", "best_fit"])
@pytest.mark.parametrize("steps", [None, 45])
@pytest.mark.parametrize("kind", ["mix", "list", "iterable", "table"])
def test_every_source_resumes_anywhere(tmp_path, monkeypatch, kind, steps, strategy):
    use_small_blocks(monkeypatch)
    documents = random_documents(random.Random(0), 140, longest=200)
    paths = [write(tmp_path / f"{size}.jsonl", numbered(size)) for size in (90, 30)]
    with paths[0].open("a") as file:
        file.write("bad\n")
    source = {
        "mix": Corpus(paths, weights=[0.7, 0.2], shuffle=True, on_error="skip"),
        "list": documents,
        "iterable": dict(enumerate(documents)).values(),
        "table": pa.array(documents),
    }[kind]
    options = {"encoding": BYTES if kind == "mix" else None, "overlong": "truncate", "prefetch": 0}
    check_every_place(lambda: Packer(source, steps=steps, strategy=strategy, **options, **SHAPE))


def test_a_generator_resumes():
    documents = random_documents(random.Random(1), 500)
    check_every_place(lambda: Packer(iter(documents), **SHAPE))
    packer = Packer(iter(documents), **SHAPE)
    next(iter(packer))
    with pytest.raises(ValueError, match="only once"):
        packer.load_state_dict(packer.state_dict())


@pytest.fixture
def make(tmp_path):
    write(tmp_path / "a.jsonl", numbered(100))

    def make(folder=tmp_path, corpus=None, **options):
        source = Corpus(folder, **{"shuffle": True, **(corpus or {})})
        return Packer(source, **{"encoding": BYTES, **SHAPE, **options})

    return make


def test_resuming_at_an_epochs_end(make):
    def train(packer, first_epoch):
        for epoch in range(first_epoch, 3):
            packer.set_epoch(epoch)
            for batch in packer:
                yield plain([batch]), packer.state_dict()
            yield [], packer.state_dict()

    log = list(train(make(), 0))
    ends = [i for i, (batch, _) in enumerate(log) if not batch]
    assert log[0][0] != log[ends[0] + 1][0]
    for stop in (ends[0] - 1, ends[0], ends[0] + 1, ends[1]):
        packer = make()
        packer.load_state_dict(log[stop][1])
        resumed = train(pickle.loads(pickle.dumps(packer)), log[stop][1]["epoch"])
        assert [batch for batch, _ in resumed if batch] == [batch for batch, _ in log[stop + 1 :] if batch]


def test_a_run_can_be_extended_and_moved(make, tmp_path, tmp_path_factory):
    short, long = (
        make(steps=30),
        make(shutil.copytree(tmp_path, tmp_path_factory.mktemp("a") / "b"), steps=70),
    )
    batches = plain(short)
    long.load_state_dict(short.state_dict())
    assert batches + plain(long) == plain(make(steps=70))


def test_a_mix_keeps_its_weights_and_reads_all_of_each_source(tmp_path):
    paths = [
        write(tmp_path / f"{name}.jsonl", [f"{name}{i:03}" for i in range(size)])
        for name, size in [("a", 300), ("b", 7)]
    ]
    options = {"encoding": BYTES, "batch_size": 1, "seq_len": 4, "labels": "unshifted", "steps": 400}
    packer = Packer(Corpus(paths, weights=[3, 1], shuffle=True), **options)
    seen = Counter(bytes(batch["input_ids"][0].tolist()).decode() for batch in packer)
    assert [seen[f"a{i:03}"] for i in range(300)] == [1] * 300
    assert {seen[f"b{i:03}"] for i in range(7)} == {14, 15}


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "generator"])
def test_resuming_encodes_nothing_before_its_place(tmp_path, monkeypatch, name):
    def make():
        source = iter(texts) if name == "generator" else Corpus(tmp_path)
        return Packer(source, encoding=BYTES, batch_size=10, seq_len=9999, prefetch=0)

    def counted(function, measure):
        def call(*arguments, **options):
            counts[function.__name__] += measure(*arguments)
            return function(*arguments, **options)

        return call

    texts, counts = [f"{i:10000}" for i in range(2000)], Counter()
    write(tmp_path / name, texts)
    first, second = make(), make()
    last = plain(islice(first, 195, 196))
    second.load_state_dict(state := first.state_dict())
    assert len(json.dumps(state)) < 2000
    monkeypatch.setattr(Encoding, "encode_flat", counted(Encoding.encode_flat, lambda _, texts: len(texts)))
    monkeypatch.setattr(jsonl, "extract_field", counted(jsonl.extract_field, lambda lines, *_: len(lines)))
    assert len(last + plain(second)) == 5
    assert 0 < counts["encode_flat"] < 200
    if name == "a.jsonl":
        assert 0 < counts["extract_field"] < 5_000_000


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seq_len": 10}, "seq_len was 150 and is 10"),
        ({"eos": 3}, "eos was None and is 3"),
        ({"strategy": "best_fit"}, "strategy"),
        ({"steps": 5}, "steps"),
        ({"encoding": small(b"do")}, "vocabulary"),
        ({"corpus": {"seed": 1}}, "corpus seed was 0 and is 1"),
        ({"corpus": {"field": "id"}}, "corpus field"),
        ({"corpus": {"rank": 0, "world_size": 2}}, "world_size was 1 and is 2"),
    ],
)
def test_a_state_of_another_run_is_refused(make, change, named):
    with pytest.raises(ValueError, match=named):
        make(**change).load_state_dict(make().state_dict())


def test_a_state_of_other_documents_is_refused(make, tmp_path):
    state = make().state_dict()
    for texts, named in [(numbered(99), "corpus size"), (numbered(100, "DOC"), "corpus checksum of sampled")]:
        write(tmp_path / "a.jsonl", texts)
        with pytest.raises(ValueError, match=named):
            make().load_state_dict(state)
    with pytest.raises(ValueError, match="source was 'Corpus' and is 'iterable'"):
        Packer([], **SHAPE).load_state_dict(state)

    ours, theirs = [range(1000)], [range(1, 1001)]
    with pytest.raises(ValueError, match="source checksum"):
        Packer(theirs, **SHAPE).load_state_dict(Packer(ours, **SHAPE).state_dict())
    next(iter(packer := Packer(iter(ours), **SHAPE)))
    for documents in (theirs, []):
        other = Packer(iter(documents), **SHAPE)
        other.load_state_dict(packer.state_dict())
        with pytest.raises(ValueError, match="other documents"):
            list(other)


def test_a_list_may_be_reshuffled_between_epochs():
    documents = [range(i, i + 400) for i in range(5)]
    packer, resumed = Packer(documents, **SHAPE), Packer(documents, **SHAPE)
    packer.state_dict()
    documents.reverse()
    next(batches := iter(packer))
    resumed.load_state_dict(packer.state_dict())
    assert plain(resumed) == plain(batches)


def test_a_damaged_state_is_refused(make):
    state = make().state_dict()
    partial = {key: value for key, value in state.items() if key != "cursor"}
    for damaged, named in [
        ({}, "not the state"),
        ({**state, "version": 2}, "version 2"),
        ({**state, "piece": 9}, "damaged"),
        (partial, "damaged"),
    ]:
        with pytest.raises(ValueError, match=named):
            make().load_state_dict(damaged)


def frozen_packer(folder):
    """Large enough for several blocks, units and look-aheads, with no randomness from outside."""
    paths = [folder / "a.jsonl", folder / "b.jsonl"]
    for path, size in zip(paths, (20_000, 500), strict=True):
        path.write_text("".join(f'{{"text": "{str(i) * (i * i % 211)}"}}\n' for i in range(size)))
    corpus = Corpus(paths, weights=[5, 1], shuffle=True, seed=3, rank=1, world_size=2)
    return Packer(corpus, encoding=BYTES, batch_size=500, seq_len=1000, strategy="best_fit", steps=99, eos=0)


def test_a_state_of_version_1_still_leads_to_the_same_batch(tmp_path):
    frozen = json.loads((Path(__file__).parents[1] / "data" / "packer_state_v1.json").read_text())
    packer = frozen_packer(tmp_path)
    packer.load_state_dict(frozen["state"])
    assert next(iter(packer))["input_ids"][::50, 3].tolist() == frozen["next"]


@pytest.mark.parametrize("change", [{"world_size": 3}, {"batch_size": 1}, {"seq_len": 9}])
def test_a_state_of_another_shape_points_to_the_global_order(change):
    options = {**SHAPE, "rank": 0, "world_size": 2}
    state = Packer([[1, 2]], **options).state_dict()
    with pytest.raises(ValueError, match='began with order="global"'):
        Packer([[1, 2]], **options | change).load_state_dict(state)

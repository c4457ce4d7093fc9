"""One sequence of rows, whatever the cluster's shape."""

import gc
import json
import pickle
import random
import threading
from itertools import islice

import pyarrow as pa
import pytest

from fastbpe import Corpus, Encoding, Packer
from tests.support import shards
from tests.support.documents import NAMES, numbered, write
from tests.support.encodings import small
from tests.support.global_steps import distinct_documents, ids_of, rows_of, run_cluster, use_small_windows
from tests.support.packing_reference import pack, plain, random_layout

BYTES = small()
SHAPE = {"batch_size": 2, "seq_len": 16}
pytestmark = pytest.mark.filterwarnings("ignore:this corpus cannot be shuffled well")


@pytest.fixture(autouse=True)
def _small_windows(monkeypatch):
    use_small_windows(monkeypatch)


@pytest.mark.parametrize("seed", range(40))
def test_the_ranks_share_the_batches_of_the_reference(seed):
    rng = random.Random(seed)
    documents, world_size = distinct_documents(rng, 80), rng.randint(1, 4)
    options = random_layout(rng) | {
        "labels": rng.choice(["shifted", "unshifted"]),
        "overlong": rng.choice(["split", "truncate", "drop"]),
    }
    expected = plain(pack(documents, **options))
    batches, packer = run_cluster(documents, world_size, **options)
    assert plain(batches) == expected[: len(expected) - len(expected) % world_size]

    alone = Packer(documents, **options, drop_last=False)
    everything = ids_of(alone)
    assert packer.stats["tokens"] == len(ids_of(batches))
    assert packer.stats["tokens"] + packer.stats["leftover_tokens"] == len(everything)
    batches, packer = run_cluster(documents, world_size, **options, drop_last=False)
    assert ids_of(batches) == everything
    padding = sum(batch["input_ids"].size for batch in batches) - len(everything)
    assert packer.stats == alone.stats | {"batches": len(batches) // world_size, "padding": padding}


@pytest.mark.parametrize("strategy", ["concat", "best_fit"])
@pytest.mark.parametrize("name", NAMES)
def test_rows_of_shuffled_files_depend_on_no_shape(tmp_path, name, strategy):
    texts = numbered(240)
    files = [write(tmp_path / f"{number}{name}", texts[number::4]) for number in range(4)]
    corpus = Corpus(files, shuffle=True, seed=3)
    options = {
        "encoding": BYTES,
        "seq_len": 150,
        "eos": 1,
        "pad": 0,
        "labels": "unshifted",
        "drop_last": False,
    }
    runs = [
        run_cluster(corpus, world_size, batch_size=batch_size, strategy=strategy, **options)[0]
        for world_size, batch_size in [(1, 1), (3, 2)]
    ]
    rows = rows_of(runs[0])
    assert rows_of(runs[1])[: len(rows)] == rows
    read = BYTES.decode(ids_of(runs[1])).split(BYTES.decode([1]))[:-1]
    assert sorted(read) == sorted(texts)
    assert read != texts


@pytest.mark.parametrize("strategy", ["concat", "best_fit"])
def test_fixed_bounds_are_those_of_one_rank(strategy):
    documents = distinct_documents(random.Random(0), 200, longest=9)
    options = {**SHAPE, "flatten": True, "mask_documents": True, "max_pieces": 6, "strategy": strategy}
    batches, _ = run_cluster(documents, 3, **options, drop_last=False)
    alone = plain(run_cluster(documents, 1, **options, drop_last=False)[0])
    assert plain(batches)[: len(alone)] == alone
    assert sorted(ids_of(batches)) == [token for ids in documents for token in ids[:-1]]


@pytest.mark.parametrize("strategy", ["concat", "best_fit"])
def test_steps_run_on_through_whole_epochs(strategy):
    documents = distinct_documents(random.Random(1), 30)
    epoch = [token for ids in documents for token in ids[:-1]]
    batches, packer = run_cluster(documents, 3, **SHAPE, steps=20, strategy=strategy)
    assert len(batches) == 60
    ids = ids_of(batches)
    assert [sorted(ids[n * len(epoch) :][: len(epoch)]) for n in range(3)] == [epoch] * 3
    assert packer.source_stats["source"]["epochs"] == pytest.approx(len(ids) / len(epoch), abs=0.5)


def test_each_epoch_has_its_own_order(tmp_path):
    corpus = Corpus(write(tmp_path / "a.jsonl", numbered(50)), shuffle=True)
    packer = Packer(corpus, encoding=BYTES, **SHAPE, order="global", drop_last=False, pad=0)
    first = ids_of(packer)
    assert ids_of(packer) == first
    packer.set_epoch(1)
    second = ids_of(packer)
    assert second != first
    assert sorted(second) == sorted(first)
    endless = Packer(corpus, encoding=BYTES, **SHAPE, order="global", steps=len(first) // 16)
    assert ids_of(endless) == (first + second)[: len(first) // 16 * 32]


def test_ranks_come_from_the_corpus_or_the_environment(tmp_path, monkeypatch):
    path = write(tmp_path / "a.jsonl", numbered(30))
    expected = plain(run_cluster(Corpus(path), 3, encoding=BYTES, **SHAPE)[0][1::3])
    assert (
        plain(Packer(Corpus(path, rank=1, world_size=3), encoding=BYTES, **SHAPE, order="global")) == expected
    )
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    for source in (Corpus(path), numbered(30), pa.array(numbered(30)), (text for text in Corpus(path))):
        assert plain(Packer(source, encoding=BYTES, **SHAPE, order="global")) == expected


def test_masks_follow_their_documents():
    rng = random.Random(2)
    documents = distinct_documents(rng, 60)
    masks = [[rng.randrange(2) for _ in ids] for ids in documents]
    records = [{"input_ids": ids, "train": mask} for ids, mask in zip(documents, masks, strict=True)]
    batches, _ = run_cluster(records, 2, **SHAPE, mask_field="train")
    assert plain(batches) == plain(pack(documents, masks=masks, **SHAPE))[: len(batches)]


@pytest.mark.parametrize("wrap", [list, iter])
def test_skip_is_like_taking_batches(wrap):
    documents = distinct_documents(random.Random(3), 200)

    def make():
        return Packer(wrap(documents), **SHAPE, order="global", rank=1, world_size=2)

    expected, taken, packer = plain(make()), make(), make()
    list(islice(taken, 7))
    packer.skip(3)
    packer.skip(4)
    assert (packer.state_dict(), packer.stats) == (taken.state_dict(), taken.stats)
    batches = iter(packer)
    assert plain([next(batches)]) == expected[7:8]
    packer.skip(2)
    assert plain([next(batches)]) == expected[10:11]
    del batches
    packer.skip(1)
    assert plain(packer) == expected[12:]
    packer = make()
    packer.skip(10**9)
    assert list(packer) == []


def test_a_skip_is_pickled_and_leaves_no_thread():
    threads = threading.active_count()
    packer = Packer(numbered(300), encoding=BYTES, **SHAPE, order="global", rank=1, world_size=2)
    expected = plain(packer)
    packer.skip(5)
    assert plain(pickle.loads(pickle.dumps(packer))) == expected[5:]
    del packer
    gc.collect()
    assert threading.active_count() <= threads


def test_skipping_shards_encodes_nothing(tmp_path, monkeypatch):
    shards.tokenize(shards.write_lines(tmp_path / "a.jsonl", numbered(200)), tmp_path / "out")
    packer = Packer(Corpus(tmp_path / "out", shuffle=True), **SHAPE, order="global", provenance=True)
    expected = list(packer)
    monkeypatch.setattr("fastbpe.Encoding.encode_flat", None)
    packer.skip(20)
    assert rows_of(packer) == rows_of(expected[20:])
    for piece in expected[20]["provenance"]:
        ids = shards.read_back(piece["file"])[piece["record"]]
        row = expected[20]["input_ids"][piece["row"], piece["start"] :][: piece["length"]]
        assert row.tolist() == ids[piece["offset"] :][: piece["length"]]


@pytest.mark.parametrize(
    "layout", [{}, {"strategy": "best_fit", "drop_last": False}, {"flatten": True, "labels": "unshifted"}]
)
def test_provenance_leads_back_to_the_records(tmp_path, layout):
    write(tmp_path / "a.jsonl", numbered(30, "a"))
    write(tmp_path / "b.parquet", numbered(20, "b"))
    corpus = Corpus(tmp_path, shuffle=True, id_field="id")
    batches, _ = run_cluster(
        corpus, 2, encoding=BYTES, batch_size=3, seq_len=40, pad=0, provenance=True, **layout
    )
    for batch in batches:
        rebuilt = 0 * batch["input_ids"]
        for piece in batch["provenance"]:
            if piece["file"] == str(tmp_path / "a.jsonl"):
                record = json.loads((tmp_path / "a.jsonl").read_bytes()[piece["record"] :].splitlines()[0])
            else:
                record = {"id": piece["record"], "text": numbered(20, "b")[piece["record"]]}
            assert (piece["source"], piece["id"]) == (None, record["id"])
            ids = BYTES.encode(record["text"])[piece["offset"] :][: piece["length"]]
            rebuilt[piece["row"], piece["start"] : piece["start"] + piece["length"]] = ids
        assert (rebuilt == batch["input_ids"]).all()


def test_bad_records_are_counted_once(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "a few words"}\nbroken\n' * 100)
    corpus = Corpus(tmp_path / "a.jsonl", on_error="skip", shuffle=True)
    _, stopped = run_cluster(corpus, 2, stop=7, encoding=BYTES, **SHAPE)
    _, packer = run_cluster(corpus, 3, stopped.state_dict(), encoding=BYTES, batch_size=1, seq_len=7)
    assert packer.stats["skipped_records"] == 100


@pytest.mark.parametrize("order", ["global", "sharded"])
def test_a_document_that_the_encoder_refuses_is_a_bad_record(tmp_path, monkeypatch, order):
    def encode_flat(self, texts, **options):
        flat = original(self, texts, **options)
        if ord("!") in flat.ids:
            raise ValueError("document 0 has a word that is too long")
        return flat

    original = Encoding.encode_flat
    monkeypatch.setattr(Encoding, "encode_flat", encode_flat)
    path = write(tmp_path / "a.jsonl", ["one", "two!", "three"])
    options = {"encoding": BYTES, **SHAPE, "labels": "unshifted", "drop_last": False, "order": order}
    with pytest.raises(ValueError, match=r"a\.jsonl, line 2: the document has a word"):
        list(Packer(Corpus(path), **options))
    packer = Packer(Corpus(path, on_error="skip"), **options)
    assert bytes(ids_of(packer)) == b"onethree"
    assert packer.stats["skipped_records"] == 1


def test_errors_name_their_cause(tmp_path):
    for source in (iter([[1, 2, 3]] * 20), [[1]] * 5):
        with pytest.raises(ValueError, match=r"ran out after [01] of 9 steps"):
            list(Packer(source, **SHAPE, order="global", steps=9))
    corpus = Corpus(write(tmp_path / "a.jsonl", ["short", "long " * 20]))
    with pytest.raises(ValueError, match=r"a\.jsonl, line 2 needs 99 positions"):
        list(Packer(corpus, encoding=BYTES, **SHAPE, order="global", overlong="raise"))
    with pytest.raises(ValueError, match="order must be"):
        Packer([], **SHAPE, order="local")
    with pytest.raises(ValueError, match='provenance=True needs order="global"'):
        Packer([], **SHAPE, provenance=True)
    with pytest.raises(ValueError, match='skip needs order="global"'):
        Packer([], **SHAPE).skip(1)


def test_a_failed_iterator_is_not_taken_for_an_ended_one():
    def documents():
        yield from [[1, 2, 3]] * 500
        raise OSError("the disk is gone")

    packer = Packer(documents(), **SHAPE, order="global")
    with pytest.raises(OSError, match="the disk is gone"):
        list(packer)
    with pytest.raises(RuntimeError, match="failed"):
        list(packer)

"""Nested fields, fields of ids, `where`, `transform` and `id_field`, in every format."""

import pickle
import random

import pyarrow.compute as pc
import pytest

from fastbpe import Corpus, Packer
from fastbpe._corpus.corpus import corpus_internals
from fastbpe._corpus.sharding import WorkerInfo
from fastbpe._documents.refusals import without_refused
from tests.support.documents import NAMES, by_units, numbered, origins_of, saved, write, write_records

ALL = [*NAMES, "a.json"]
NESTED = [name for name in ALL if name != "a.csv"]
RECORDS = [{"key": f"k{i}", "lang": "ed"[i % 3 > 0], "text": text} for i, text in enumerate(numbered(60))]
ENGLISH = [record["text"] for record in RECORDS if record["lang"] == "e"]


def is_english(record):
    return record["lang"] == "e"


def stamped(text, rng):
    return f"{text} {rng.integers(10**9)}"


def shares(path, **options):
    return sorted(text for rank in range(3) for text in Corpus(path, rank=rank, world_size=3, **options))


def place_of(name, index):
    """A pattern for the place of one of RECORDS."""
    if name == "a.json":
        return rf"{name}, line {2 + 5 * index}, byte \d+"
    return f"{name}, (line|row) {index + 1 + (name == 'a.csv')}"


@pytest.mark.parametrize("name", NESTED)
def test_nested_fields(tmp_path, name):
    path = write_records(tmp_path / name, [{"doc": {"n": 1, "body": "a"}}, {"doc": None}] * 5)
    assert list(Corpus(path, field="doc.body", on_error="skip")) == ["a"] * 5
    with pytest.raises(ValueError, match=r"no field 'doc.text'; the fields are 'doc.n', 'doc.body'"):
        list(Corpus(path, field="doc.text"))
    path = write_records(tmp_path / name, [{"doc": {"body": "path"}, "doc.body": "key"}])
    assert list(Corpus(path, field="doc.body")) == ["key"]


@pytest.mark.parametrize("name", NESTED)
def test_a_field_of_ids(tmp_path, name):
    good = [[], [1, 2, 2**32 - 1], [0], [5] * 40]
    path = write_records(tmp_path / name, [{"ids": ids} for ids in good * 3])
    found = list(Corpus(path, field="ids"))
    assert [ids.tolist() for ids in found] == good * 3 and found[0].dtype == "uint32"
    batches = [
        [batch["input_ids"].tolist() for batch in Packer(source, seq_len=8, batch_size=2, eos=5)]
        for source in (Corpus(path, field="ids"), good * 3)
    ]
    assert batches[0] == batches[1] != []
    for bad in ([-1], [2**32], [1, None], None):
        path = write_records(tmp_path / name, [{"ids": ids} for ids in [*good, bad, [7]]])
        with pytest.raises(ValueError, match=r"field 'ids' (is null|holds a value that is not an id)"):
            list(Corpus(path, field="ids"))
        assert [ids.tolist() for ids in Corpus(path, field="ids", on_error="skip")] == [*good, [7]]


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("where", [is_english, pc.field("lang") == "e"], ids=["callable", "expression"])
def test_where(tmp_path, name, where):
    path = write_records(tmp_path / name, RECORDS)
    corpus = pickle.loads(pickle.dumps(Corpus(path, where=where)))
    assert list(corpus) == by_units(corpus, 200) == ENGLISH
    assert shares(path, where=where, shuffle=True) == sorted(ENGLISH)
    assert sum(block.filtered for _, block in corpus_internals(corpus).stream(WorkerInfo(), 0)) == 40
    with pytest.raises(ValueError, match=f"{place_of(name, 0)}: where "):
        list(
            Corpus(path, where=(lambda r: r["x"]) if callable(where) else pc.field("x") > 1, on_error="skip")
        )


@pytest.mark.parametrize("name", NESTED)
def test_where_can_leave_out_bad_records(tmp_path, name):
    path = write_records(tmp_path / name, [{"text": "a"}, {"text": None}] * 8)
    for where in (lambda record: record["text"], pc.field("text").is_valid()):
        assert list(Corpus(path, where=where)) == ["a"] * 8


def test_where_on_plain_text(tmp_path):
    path = saved(tmp_path, "a.txt", "one\nthree\ntwo")
    for where in (lambda record: len(record["text"]) == 3, pc.utf8_length(pc.field("text")) == 3):
        assert list(Corpus(path, separator="\n", where=where)) == ["one", "two"]


def test_a_random_filter_never_repeats_a_document(tmp_path):
    rng = random.Random(0)
    found = shares(write(tmp_path / "a.jsonl.gz", numbered(600)), where=lambda _: rng.random() < 0.5)
    assert 250 < len(found) == len(set(found)) < 350


@pytest.mark.parametrize("name", [*ALL, "a.txt"])
def test_transform_follows_seed_epoch_and_document(tmp_path, name):
    def epoch(number, **options):
        corpus = Corpus(path, transform=stamped, **options, **common)
        corpus.set_epoch(number)
        return sorted(corpus)

    common = {"separator": "\n"} if name == "a.txt" else {}
    path = (
        saved(tmp_path, name, "same\r\n" * 40)
        if common
        else write_records(tmp_path / name, [{"text": "same"}] * 40)
    )
    assert len({*epoch(0), *epoch(1), *epoch(0, seed=1)}) == 120
    assert epoch(0) == epoch(0, shuffle=True) == shares(path, transform=stamped, **common)


@pytest.mark.parametrize("name", ALL)
def test_a_transform_that_fails_names_the_record(tmp_path, name):
    path, bad = write_records(tmp_path / name, RECORDS), RECORDS[20]["text"]
    with pytest.raises(ValueError, match=f"{place_of(name, 20)}: transform raised ZeroDivisionError"):
        list(Corpus(path, transform=lambda text, _: 1 / (text != bad) and text, on_error="skip"))
    with pytest.raises(ValueError, match="what transform returned is null, not a string"):
        list(Corpus(path, transform=lambda *_: None))


@pytest.mark.parametrize("name", ALL)
def test_ids_and_origins_stay_with_their_documents(tmp_path, name):
    path = write_records(tmp_path / name, RECORDS)
    corpus = Corpus(path, id_field="key", shuffle=True)
    positions = origins_of(corpus, 100)
    assert positions == origins_of(corpus, 1 << 20) == sorted(set(positions))
    found = [
        (key, text, origin)
        for _, block in corpus_internals(corpus).stream(WorkerInfo(), 0, origins=True)
        for key, text, origin in zip(
            block.document_ids, block.documents(), block.origins.tolist(), strict=True
        )
    ]
    assert sorted(found) == sorted(
        (r["key"], r["text"], [0, p]) for r, p in zip(RECORDS, positions, strict=True)
    )
    with pytest.raises(ValueError, match="no field 'url'"):
        list(Corpus(path, id_field="url"))


@pytest.mark.parametrize("name", ALL)
def test_whole_records(tmp_path, name):
    records = RECORDS if name == "a.csv" else [{"messages": [{"role": "user"}], "n": n} for n in range(20)]
    whole = corpus_internals(Corpus(write_records(tmp_path / name, records))).of_records()
    found = [
        pair for _, block in whole.stream(WorkerInfo(), 0, origins=True) for pair in whole.records_of(block)
    ]
    assert [record for record, _ in found] == records
    assert found[0][1]().startswith(f"{tmp_path / name}, ")


@pytest.mark.parametrize("name", ALL)
def test_a_document_that_the_encoder_refuses_is_a_bad_record(tmp_path, name):
    def encode(block):
        if RECORDS[3]["text"] in block.documents():
            raise ValueError("document 0 is too long")

    def without(on_error):
        corpus = corpus_internals(Corpus(write_records(tmp_path / name, RECORDS[:5]), on_error=on_error))
        _, block = next(corpus.stream(WorkerInfo(), 0, origins=True))
        return without_refused(block, encode, corpus.readers, corpus.options)

    with pytest.raises(ValueError, match=f"{place_of(name, 3)}: the document is too long"):
        without("raise")
    assert (len(without("skip")), without("skip").skipped) == (4, 1)


def test_shuffle_bytes_is_the_window(tmp_path):
    texts = [f"{i:05d} {'a' * 1000}" for i in range(6000)]
    path = write(tmp_path / "a.jsonl.zst", texts)
    small, large = (list(Corpus(path, shuffle=True, shuffle_bytes=size)) for size in (1 << 19, 1 << 30))
    assert sorted(small) == sorted(large) == texts
    assert max(small[:100]) < "01100" < "05000" < max(large[:100])


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_filtered_and_transformed_corpus_resumes(tmp_path, name):
    def packer(**changes):
        options = {"where": lambda r: r["n"] % 3, "transform": lambda ids, rng: rng.permutation(ids)}
        corpus = Corpus(path, field="ids", shuffle=True, **{"shuffle_bytes": 500, **options, **changes})
        return Packer(corpus, seq_len=16, batch_size=2, eos=0, steps=40)

    path = write_records(tmp_path / name, [{"n": n, "ids": list(range(n, n + 9))} for n in range(1, 90)])
    first, batches, states = packer(), [], []
    for batch in first:
        batches.append(batch["input_ids"].tolist())
        states.append(first.state_dict())
    for step in (0, 17, 30):
        resumed = packer()
        resumed.load_state_dict(states[step])
        assert [batch["input_ids"].tolist() for batch in resumed] == batches[step + 1 :]
    for option in ("where", "transform", "shuffle_bytes"):
        with pytest.raises(ValueError, match=option):
            packer(**{option: None}).load_state_dict(states[0])


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.zst", "a.json"])
def test_skipping_a_whole_file_is_not_silent(tmp_path, name, recwarn):
    others = [{"content": record["text"]} for record in RECORDS]
    path = write_records(tmp_path / name, [*others, *RECORDS])
    assert len(list(Corpus(path, on_error="skip"))) == len(RECORDS)
    assert not list(Corpus(path, on_error="skip", where=lambda record: False))
    assert not recwarn.list
    with pytest.warns(UserWarning, match=rf"{name} gives only bad records.*'text'"):
        assert not list(Corpus(write_records(path, others), on_error="skip"))

"""Documents that come from the program, not from files."""

import glob
import json
import sqlite3

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from fastbpe._tokenizing import iterables
from tests.support.shards import (
    EOS,
    content,
    documents,
    expected,
    numbers_in,
    origins_in,
    read_back,
    shards_only,
    tokenize,
    write_records,
)

OPTIONS = {"shard_size": 40_000, "validation": 0.1}


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(iterables, "BLOCK_BYTES", 100_000)


def one_dict_reused(texts):
    record = {}
    for record["text"] in texts:
        yield record


def from_a_database(texts):
    """Its cursor works only on the thread that made it."""
    database = sqlite3.connect(":memory:")
    database.execute("create table t (text)")
    database.executemany("insert into t values (?)", zip(texts))
    yield from (text for (text,) in database.execute("select text from t"))
    database.close()


SOURCES = {
    "list": list,
    "generator": iter,
    "reused dict": one_dict_reused,
    "cursor": from_a_database,
    "Dataset": lambda texts: datasets.Dataset.from_dict({"text": texts}),
    "IterableDataset": lambda texts: datasets.Dataset.from_dict({"text": texts}).to_iterable_dataset(),
    "Table": lambda texts: pa.table({"text": texts}),
    "DataFrame": lambda texts: pd.DataFrame({"text": texts}),
    "Series": pd.Series,
    "ids": lambda _: expected(),
    "arrays": lambda _: ({"text": np.array(ids, np.int64)} for ids in expected()),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_the_shards_are_those_from_a_file(text, out, tmp_path, kind):
    tokenize(text, tmp_path / "file", **OPTIONS)
    tokenize(SOURCES[kind](documents()), out, **OPTIONS)
    assert shards_only(out) == shards_only(tmp_path / "file")


@pytest.mark.parametrize("where", [lambda record: record["even"], pc.field("even")])
def test_records_take_every_option(tmp_path, out, where):
    records = map(json.loads, write_records(tmp_path / "a.jsonl", range(200)).read_text().splitlines())
    options = {"where": where, "transform": lambda text, _: f"1{text}", "id_field": "id", "shuffle": True}
    assert tokenize(records, out, **options)["filtered"] == 100
    numbers = [int(str(number)[1:]) for number in numbers_in(out)]
    assert numbers != sorted(numbers) == list(range(0, 200, 2))
    assert [(line["record"], line["id"]) for line in origins_in(out)] == [(n, f"id-{n}") for n in numbers]


def test_a_bad_item_is_named_or_skipped(out):
    items = ["a b", None, {"body": "c"}, "a"]
    with pytest.raises(ValueError, match="the iterable, item 1: field 'text' is null"):
        tokenize(items, out)
    assert tokenize(items, out, on_error="skip")["skipped"] == 2
    assert read_back(out) == [[64, 275, EOS], [64, EOS]]


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_job_that_broke_starts_again_and_other_documents_are_refused(out, tmp_path, shuffle):
    def breaking():
        yield from documents()[:-5]
        raise RuntimeError("the source broke")

    options = {**OPTIONS, "shuffle": shuffle, "num_threads": 1}
    tokenize(documents(), tmp_path / "unbroken", **options)
    with pytest.raises(RuntimeError, match="the source broke"):
        tokenize(breaking(), out, **options)
    for _ in range(2):
        tokenize(iter(documents()), out, **options)
        assert content(out) == content(tmp_path / "unbroken")
    for other in (documents()[:-1], [*documents(), "more"], iter(())):
        with pytest.raises(ValueError, match="other inputs"):
            tokenize(other, out, **options)
        assert content(out) == content(tmp_path / "unbroken")


def test_paths_stay_paths(text, out, tmp_path, monkeypatch):
    manifest = tokenize(text, out)
    monkeypatch.chdir(tmp_path)
    for paths in (["in"], glob.iglob("in/*"), text.parent.iterdir(), [[str(text)]], {"in/*.jsonl"}):
        assert tokenize(paths, out) == manifest
    for paths in (["typo"], iter(["my data/a.jsonl"]), ["in", "my typo"], ["./my data", "x/y"]):
        with pytest.raises(FileNotFoundError):
            tokenize(paths, tmp_path / "missing")
    with pytest.raises(FileNotFoundError, match=r"if these are documents, give each as \{'text': text\}"):
        tokenize(["a", "b"], tmp_path / "words")
    assert tokenize(iter(["a", "b"]), tmp_path / "words")["documents"] == 2


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ({"text": ["a b"]}, {}, "not dict"),
        (5, {}, "not int"),
        ([], {}, "the list of paths is empty"),
        (["a b"], {"rank": 0, "world_size": 2}, "need files"),
        (["a b"], {"separator": "\n"}, "are for files"),
        (["a b"], {"validation": 0.1, "validation_by": "id"}, "needs id_field"),
    ],
)
def test_mistakes_are_refused(out, source, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tokenize(source, out, **options)
    assert not out.exists()

"""Runs of small files are fetched at once, and read as they would be one by one."""

import gzip
import json
import os

import pytest

import fastbpe
from fastbpe._corpus.corpus import corpus_internals
from fastbpe._tokenizing import progress, small_files
from fastbpe._tokenizing.bulk_read import read_files
from fastbpe._tokenizing.inputs import Inputs
from tests.support.shards import documents

SPELLINGS = {
    "txt": lambda text: text.encode(),
    "utf16.txt": lambda text: text.encode("utf-16"),
    "jsonl": lambda text: json.dumps({"text": text}).encode(),
    "json": lambda text: json.dumps([{"text": text}], indent=1).encode(),
    "jsonl.gz": lambda text: gzip.compress(json.dumps({"text": text}).encode()),
}


def job(folder, kind, **options):
    paths = [folder / f"{number:02}.{kind}" for number in range(20)]
    for path, text in zip(paths, documents(), strict=False):
        path.write_bytes(SPELLINGS[kind](text[:300]))
    corpus = fastbpe.Corpus(paths, **options)
    internals = corpus_internals(corpus)
    return paths, corpus, list(Inputs(internals.readers, internals.read_options()).parts())


def read(parts):
    sources = progress.sources(parts, progress.JobProgress())
    return [text for source in sources for _, block in source for text in block.documents()]


@pytest.mark.parametrize("kind", SPELLINGS)
def test_fetched_files_give_the_same_documents(tmp_path, kind):
    _, corpus, parts = job(tmp_path, kind)
    assert small_files.are_small(parts[0])
    assert all(unit.reader.file.content for unit in small_files.fetched(parts[0]))
    assert read(parts) == list(corpus)


@pytest.mark.parametrize(
    "change", [os.remove, lambda path: os.utime(path, (1, 1)), lambda p: os.truncate(p, 1)]
)
def test_a_file_that_has_changed_is_named(tmp_path, change):
    paths, _, parts = job(tmp_path, "txt")
    change(paths[7])
    with pytest.raises((ValueError, FileNotFoundError), match=r"07\.txt"):
        read(parts)


def test_a_function_of_the_user_runs_on_all_threads(tmp_path):
    assert not small_files.are_small(job(tmp_path, "jsonl", where=bool)[2][0])


def test_only_a_whole_file_as_it_was_listed_is_read(tmp_path):
    (tmp_path / "file").write_bytes(b"abc")
    path, time = os.fsencode(tmp_path / "file"), (tmp_path / "file").stat().st_mtime_ns
    others = [(path, 2, time), (path, 4, time), (path, 3, time + 1), (path + b"s", 3, time), (b"/", 3, time)]
    assert read_files([*others, (path, 3, time)]) == [None] * 5 + [b"abc"]
    assert read_files([]) == []

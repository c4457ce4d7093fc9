"""The command count, on a corpus."""

import io
import json
import sys

import pytest

from tests.support import vocabularies
from tests.support.documents import write
from tests.support.shards import tokenize

TEXTS = {
    "a.jsonl": ["hello world", "", 'two\nlines, "é龘" <|endoftext|>'],
    "b.jsonl.zst": ["one two three"] * 50,
    "c.parquet": ["x", "y z"],
    "d.csv": ["a cell, with a comma"],
}


def tokens(texts):
    oracle = vocabularies.tiktoken_oracle("gpt2")
    return sum(len(oracle.encode(text, disallowed_special=())) for text in texts)


@pytest.fixture
def count(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    for name, texts in TEXTS.items():
        write(tmp_path / "data" / name, texts)

    def call(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        return run("count", "-e", "gpt2", *arguments)

    return call


def report(folder):
    lines = [f"{tokens(texts)} {folder}/{name}\n" for name, texts in TEXTS.items()]
    return "".join(lines) + f"{sum(map(tokens, TEXTS.values()))} total\n"


def test_by_file_and_in_total_whatever_the_rank(count, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    for path in ("data", "data/*"):
        assert count("--field", "text", path) == (0, report("data"), "")


def test_at_a_url(count, store, tmp_path):
    url = store.put_folder(tmp_path / "data")
    options = ["--storage-options", json.dumps(store.options), "--cache-dir", "cache"]
    assert count("--field", "text", url, *options) == (0, report(url), "")
    assert any((tmp_path / "cache").iterdir())


def test_special_tokens_and_a_template_for_each_document(count):
    assert count("--field", "text", "--allow-special", stdin=b'{"text": "a<|endoftext|>"}')[1] == "2\n"
    piped = {"stdin": b'{"text": "a"}\n{"text": "b"}\n'}
    assert count("--field", "text", "-e", "mistral_sp", **piped)[1] == "2\n"
    assert count("--field", "text", "-e", "mistral_sp", "--add-special-tokens", **piped)[1] == "4\n"


def test_other_fields_separators_dialects_and_shards(count, tmp_path, out):
    assert count("--field", "doc.body", stdin=b'{"doc": {"body": "hello world"}}')[1] == "2\n"
    assert count("--field", "ids", stdin=b'{"ids": [1, 2, 3]}\n{"ids": [4]}')[1] == "4\n"
    assert count("--separator", r"\n\n", stdin=b"hello\n\nhello")[1] == "2\n"
    (tmp_path / "a.tsv").write_text('text\n"hello\n')
    assert count("a.tsv", "--dialect", "unquoted")[1] == "2 a.tsv\n2 total\n"
    manifest = tokenize(tmp_path / "data", out)
    assert count("--field", "text", out)[1].endswith(f"\n{manifest['tokens']} total\n")


def test_a_bad_record_is_named_or_counted(count):
    piped = {"stdin": b'{"text": "a"}\noops\n'}
    status, printed, errors = count("--field", "text", **piped)
    assert (status, printed, errors.startswith("fastbpe: standard input, line 2")) == (1, "", True)
    assert count("--on-error", "skip", **piped) == (0, "1\n", "fastbpe: bad records skipped: 1\n")


def test_records_are_not_taken_for_one_text_in_silence(count):
    assert "counted as one text: for its records, give --field" in count("data/b.jsonl.zst")[2]
    assert count("data")[::2] == (1, "fastbpe: data is a directory: to count a corpus, give --field\n")
    assert count("data/c.parquet")[:2] == (1, "")

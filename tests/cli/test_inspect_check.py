"""`inspect --check` against each library that is installed."""

import json
import sys

import pytest

from fastbpe._cli import main
from fastbpe._encoding import Encoding
from tests.support import small_vocabularies, vocabularies
from tests.support.gguf_files import SMALL, write_gguf
from tests.support.hub_fixtures import pair, write

GPT2_CLASS = {"tokenizer_config.json": {"tokenizer_class": "GPT2Tokenizer"}}


@pytest.fixture
def check(tmp_path, capsys):
    def call(source, *options, name="text.txt", text="hell hell 12\nhe<|end|> e\u0301"):
        (tmp_path / name).write_text(text, "utf-8")
        status = main(["inspect", "-e", str(source), "--check", str(tmp_path / name), *options])
        output = capsys.readouterr()
        return status, output.out + output.err

    return call


@pytest.mark.parametrize(
    ("files", "options", "library"),
    [
        ({"tokenizer.json": small_vocabularies.tokenizer_json()}, ["--allow-special"], "tokenizers"),
        ({"tekken.json": small_vocabularies.tekken_json()}, ["--add-special-tokens"], "mistral_common"),
        ({"a.tiktoken": small_vocabularies.rank_file()}, ["--pattern", "gpt2"], "tiktoken"),
        (pair() | GPT2_CLASS, [], "transformers"),
    ],
)
def test_each_format_has_its_library(files, options, library, check, tmp_path):
    status, output = check(write(tmp_path / "model", files), *options)
    assert (status, output.partition(": ")[0]) == (0, f"{library} gives the same ids")


def test_the_records_of_json_lines(check):
    lines = "".join(json.dumps({"body": text}) + "\n" for text in ("a b", "c"))
    found = check(vocabularies.path("mistral_sp"), "--check-field", "body", name="a.jsonl", text=lines)
    assert found == (0, "sentencepiece gives the same ids: 3 tokens in 2 documents\n")


def test_a_difference_is_shown_and_fails(check, tmp_path, monkeypatch):
    write(tmp_path, {"tokenizer.json": small_vocabularies.tokenizer_json()})
    monkeypatch.setattr(Encoding, "encode", lambda *_, **__: [97, 10, 104, 101])
    assert check(tmp_path, text="a\nhe") == (
        1,
        "tokenizers differs in document 0, line 2, at token 2:\n"
        "  text: 'a\\nhe'\n  fastbpe: 104 'h' 101 'e'\n  tokenizers: 256 'he'\n",
    )


def test_transformers_own_steps_are_shown_too(check, tmp_path):
    document = small_vocabularies.tokenizer_json(normalizer={"type": "Lowercase"})
    status, output = check(write(tmp_path, {"tokenizer.json": document} | GPT2_CLASS), text="HE")
    assert status == 0
    assert "tokenizers gives the same ids" in output and "transformers: 72 'H' 69 'E'" in output


def test_a_missing_library_is_named(check, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    status, output = check(write_gguf(tmp_path / "a.gguf", SMALL))
    assert status == 1 and "pip install llama-cpp-python" in output

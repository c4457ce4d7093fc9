"""Which other encodings may read a job's shards."""

import json

import pytest

import fastbpe
from fastbpe._cli import main
from fastbpe._encoding import encoding_internals
from tests.support import vocabularies
from tests.support.shards import write_lines


def with_specials(*texts):
    specials = {text: 100_300 + number for number, text in enumerate(texts)}
    return fastbpe.load(vocabularies.path("cl100k_base"), special_tokens=specials)


def test_only_the_special_tokens_that_a_job_may_write_have_to_agree(tmp_path):
    enc, other = with_specials("<|a|>", "<|b|>"), with_specials("<|a|>", "<|c|>")
    text = write_lines(tmp_path / "text.jsonl", ["one <|b|>"])
    jobs = [
        (text, {}, True),
        (text, {"allowed_special": {"<|a|>"}}, True),
        (text, {"allowed_special": "all"}, False),
        (text, {"bos": "<|b|>"}, False),
        ([{"text": [1, 2]}], {}, False),
    ]
    for number, (source, options, agrees) in enumerate(jobs):
        manifest = fastbpe.tokenize(enc, source, tmp_path / str(number), eos="<|a|>", **options)
        assert encoding_internals(other).reads(manifest["vocabulary"]) is agrees, options
    assert fastbpe.tokenize(other, tmp_path / "0", tmp_path / "again", eos="<|a|>")["documents"] == 1
    with pytest.raises(ValueError, match="another vocabulary"):
        fastbpe.tokenize(other, tmp_path / "2", tmp_path / "refused", eos="<|a|>")


def test_a_subfolder_and_a_damaged_meaning(tmp_path, out):
    (tmp_path / "model" / "words").mkdir(parents=True)
    (tmp_path / "model" / "words" / "tokenizer.json").write_bytes(vocabularies.path("gpt2").read_bytes())
    text, source = write_lines(tmp_path / "text.jsonl", ["one"]), ["-e", str(tmp_path / "model")]
    assert main(["tokenize", str(text), "-o", str(out), *source, "--subfolder", "words"]) == 0
    assert [ids.tolist() for ids in fastbpe.Corpus(out)] == [[505, 50256]]
    manifest = json.loads((out / "manifest.json").read_text())
    manifest["vocabulary"]["meaning"] = 1
    (out / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match=r"vocabulary\.meaning"):
        fastbpe.Corpus(out)

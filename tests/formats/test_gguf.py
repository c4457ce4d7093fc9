"""GGUF files. Where llama.cpp has a rule of its own, the expected ids are those of its build 9222."""

import json
import os

import gguf
import numpy as np
import pytest
from sentencepiece.sentencepiece_model_pb2 import ModelProto

import fastbpe
from fastbpe import UnsupportedError, VocabularyError
from fastbpe._encoding import encoding_internals
from fastbpe._formats import gguf_metadata
from fastbpe._formats.files import MAX_BYTES
from fastbpe._formats.gguf_splits import SPLITTINGS
from tests.support import small_vocabularies, vocabularies
from tests.support.gguf_files import SMALL, TOKENS, write_gguf


def small(tmp_path, **values):
    return fastbpe.load(write_gguf(tmp_path / "small.gguf", SMALL | values))


def converted(name):
    if name == "gpt2":
        model = json.loads(vocabularies.path(name).read_bytes())["model"]
        tokens = sorted(model["vocab"], key=model["vocab"].get)
        return {"model": "gpt2", "pre": "gpt-2", "tokens": tokens, "merges": model["merges"]}
    pieces = ModelProto.FromString(vocabularies.path(name).read_bytes()).pieces
    columns = zip(*((piece.piece, piece.score, piece.type) for piece in pieces), strict=True)
    return {
        "model": "llama",
        **dict(zip(("tokens", "scores", "token_type"), map(list, columns), strict=True)),
    }


@pytest.mark.parametrize("name", ["gpt2", "mistral_sp"])
def test_real_vocabularies(name, tmp_path):
    encoding = fastbpe.load(write_gguf(tmp_path / "any-name", converted(name)))
    encode, decode = small_vocabularies.oracle(name)
    assert encoding.path == "fast"
    for text in small_vocabularies.texts()[::3]:
        ids = encoding.encode_ordinary(text)
        assert (ids, encoding.decode(ids)) == (encode(text), decode(ids)), text
    if name == "mistral_sp":
        assert encoding.encode("a</s>a", allowed_special="all", add_special_tokens=True) == [1, 264, 2, 264]


@pytest.mark.parametrize("order", list(gguf.GGUFEndian))
def test_the_metadata_equals_that_of_the_packages_own_reader(order, tmp_path):
    path = write_gguf(tmp_path / "a.gguf", SMALL | {"scores": [0.5, -1.0], "add_bos_token": False}, order)
    fields = gguf.GGUFReader(path).fields
    assert gguf_metadata.read(path) == {key: fields[key].contents() for key in fields if "GGUF" not in key}


def test_added_tokens_ends_and_templates(tmp_path):
    templates = {"tokenizer.chat_template": "chat", "tokenizer.chat_template.tool_use": "tools"}
    encoding = small(tmp_path, pre="llama-bpe", bos_token_id=260, **templates)
    assert encoding.encode("<tool> hell", add_special_tokens=True) == [260, 261, 259]
    assert (encoding.special_tokens_set, encoding.eos_id) == ({"<|end|>"}, 260)
    settings = encoding_internals(encoding).vocabulary.settings
    assert settings.chat_templates == {"default": "chat", "tool_use": "tools"}
    assert settings.special_tokens == {"bos_token": "<|end|>", "eos_token": "<|end|>"}
    assert small(tmp_path, **{"general.name": "Phi-3"}).encode("<tool> \nhe") == [261, 256]
    assert small(tmp_path, token_type=None).special_tokens_set == {"<|end|>"}


def test_nothing_merges_across_a_byte_that_has_no_token(tmp_path):
    tokens = [text if text != "#" else "!!" for text in TOKENS]
    assert small(tmp_path, tokens=tokens, merges=["! !"]).encode("!#! !!") == [33, 33, 32, 35]


def test_every_listed_pre_tokenizer_runs(tmp_path):
    for name in {splitting: name for name, splitting in SPLITTINGS.items()}.values():
        encoding = small(tmp_path, pre=name, add_bos_token=False)
        assert encoding.encode("hell hell")[:2] == [258, 259], name


def test_weights_are_not_read(tmp_path):
    path = write_gguf(tmp_path / "model.gguf", SMALL, tensor=np.zeros(10000, np.float32))
    for size in (path.stat().st_size - 30000, 2 * MAX_BYTES):
        os.truncate(path, size)
        assert fastbpe.load(tmp_path).encode("he") == [256]


def test_a_file_without_a_pre_tokenizer_is_told(tmp_path):
    with pytest.warns(UserWarning, match="names no pre-tokenizer"):
        assert small(tmp_path, pre=None).encode("he") == [256]


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        ({"pre": "novel"}, UnsupportedError, "pre-tokenizer 'novel' is not known"),
        ({"model": "bert"}, UnsupportedError, "WordPiece"),
        ({"model": "t5"}, UnsupportedError, "Unigram"),
        ({"model": "llama"}, UnsupportedError, "no byte tokens"),
        ({"tokens": None}, VocabularyError, "has no 'tokenizer.ggml.tokens'"),
        ({"tokens": [1, 2]}, VocabularyError, "must be a list of str"),
        ({"tokens": [*TOKENS[:-1], "he"]}, VocabularyError, "'he' is listed twice"),
        ({"token_type": [1]}, VocabularyError, "1 entries, for 262 tokens"),
        ({"merges": ["h x"]}, VocabularyError, "makes 'hx'"),
        ({"add_bos_token": True}, VocabularyError, "bos_token_id is not"),
    ],
)
def test_refusals(values, error, message, tmp_path):
    with pytest.raises(error, match=f"small.gguf: .*{message}"):
        small(tmp_path, **values)


def test_a_file_that_is_cut_short(tmp_path):
    path = write_gguf(tmp_path / "a.gguf", SMALL)
    for size in range(path.stat().st_size - 64, 3, -97):
        os.truncate(path, size)
        with pytest.raises(VocabularyError, match=r"cut short|damaged"):
            fastbpe.load(path)

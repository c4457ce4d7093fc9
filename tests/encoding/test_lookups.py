"""Tokens by id, ids by token, and added tokens, against tokenizers and sentencepiece."""

import pickle
import random

import numpy as np
import pytest
import sentencepiece
import tiktoken
import torch
from tokenizers import AddedToken, Tokenizer

import fastbpe
from fastbpe._encoding import encoding_internals
from tests.support import encodings, generated, vocabularies
from tests.support.encodings import real


def their_tokens(name):
    if name == "mistral_sp":
        processor = sentencepiece.SentencePieceProcessor(str(vocabularies.path(name)))
        return processor.id_to_piece(list(range(len(processor))))
    tokenizer = Tokenizer.from_file(str(vocabularies.path("gpt2" if name == "p50k_base" else name)))
    return list(map(tokenizer.id_to_token, range(50256 if name == "p50k_base" else real(name).n_vocab)))


@pytest.mark.parametrize("name", ["gpt2", "smollm2", "modernbert", "mistral_sp", "p50k_base"])
def test_every_token_and_its_id(name):
    tokens = their_tokens(name)
    assert real(name).id_to_token(range(len(tokens))) == tokens
    assert real(name).token_to_id(tokens) == list(range(len(tokens)))


def test_the_forms_that_ids_and_tokens_come_in():
    enc = real("gpt2")
    for one in (995, np.uint32(995), np.array(995), torch.tensor(995)):
        assert enc.id_to_token(one) == "Ġworld"
    for many in ([995], (995,), np.array([995]), torch.tensor([995]), iter([np.int64(995)])):
        assert enc.id_to_token(many) == ["Ġworld"]
    assert enc.id_to_token([-1, 50257, 2**70]) == [None] * 3
    assert enc.token_to_id(["", " world", "龘", "\ud800"]) == [None] * 4
    assert real("mistral_sp").token_to_id(["▁world", " world", "\ud800"]) == [1526, None, None]
    for call, bad in (enc.id_to_token, [1.0]), (enc.id_to_token, "a"), (enc.token_to_id, b"a"):
        with pytest.raises(TypeError):
            call(bad)


def test_added_tokens_get_the_ids_and_spans_that_tokenizers_gives():
    compared = 0
    for seed in range(150):
        rng = random.Random(seed)
        document = generated.tokenizer_json(rng)
        oracle, ours = Tokenizer.from_str(document), encodings.from_bytes(document.encode())
        new = rng.sample(["<new>", "ab", "b", "zz z", "[x]", "<new>"], 3)
        flags = {flag: rng.random() < 0.3 for flag in ("special", "lstrip", "single_word")}
        if not set(new).isdisjoint(token.content for token in oracle.get_added_tokens_decoder().values()):
            continue
        oracle.add_tokens([AddedToken(text, normalized=not flags["special"], **flags) for text in new])
        ours = ours.with_tokens(new, **flags)
        assert ours.token_to_id(new) == list(map(oracle.token_to_id, new)), seed
        for _ in range(5):
            text = rng.choice(new).join(generated.text(rng) for _ in "abc")
            expected = oracle.encode(text, add_special_tokens=False)
            ids, spans = ours.encode_with_offsets(text, allowed_special="all")
            assert ids == ours.encode(text, allowed_special="all") == expected.ids, (seed, text)
            assert list(map(tuple, spans.tolist())) == expected.offsets, (seed, text)
        compared += 1
    assert compared > 60


@pytest.mark.parametrize("name", ["gpt2", "cl100k_base", "mistral_sp", "modernbert"])
@pytest.mark.parametrize("special", [True, False])
def test_adding_shares_the_engine_and_leaves_the_original_alone(name, special, tmp_path):
    old, text = real(name), "a b<|one|><|two|>"
    before, first = old.encode(text), old.n_vocab
    new = old.with_tokens(["<|one|>", "the"], special=special).with_tokens(["<|two|>", "<|one|>"])
    assert encoding_internals(new).router.engine is encoding_internals(old).router.engine
    assert new.token_to_id(["<|one|>", "<|two|>", "the"]) == [first, first + 1, old.token_to_id("the")]
    ids = new.encode(text, allowed_special="all")
    assert ([i for i in ids if i >= first], new.decode(ids)) == ([first, first + 1], text)
    assert (old.encode(text), old.n_vocab) == (before, first)
    if name == "gpt2":
        new.save(tmp_path / "new.json")
        assert Tokenizer.from_file(str(tmp_path / "new.json")).encode(text).ids == ids
        assert pickle.loads(pickle.dumps(new)).encode(text, allowed_special="all") == ids


def test_added_tokens_of_a_rank_file_are_tiktokens_special_tokens():
    ours = encodings.small(b"ab", specials={"<a>": 300}).with_tokens(["<b>", "<c>"])
    theirs = encodings.small(b"ab", specials={"<a>": 300, "<b>": 301, "<c>": 302}, library=tiktoken)
    text = "<c>ab<a> <b>"
    assert ours.encode(text, allowed_special="all") == theirs.encode(text, allowed_special="all")
    with pytest.raises(ValueError, match="disallowed special token '<c>'"):
        ours.encode(text)
    assert ours.with_tokens(["<d>"], special=False).encode("<d>") == [303]
    assert ours.with_tokens(["<a>"], special=False).encode_ordinary("<a>") == list(b"<a>")


def test_what_the_user_has_set_is_kept():
    enc = encodings.small()
    enc.name, enc.eos_id, enc.pad_id = "mine", 10, 0
    new = enc.with_tokens(["<a>"])
    assert (new.name, new.eos_id) == ("mine", 10)
    assert new.encode_padded(["a", ""])["input_ids"].tolist() == [[97], [0]]


@pytest.mark.parametrize(
    ("name", "tokens", "error", "message"),
    [
        ("gpt2", "<a>", TypeError, "put it in a list"),
        ("gpt2", {"<a>", "<b>"}, TypeError, "order decides"),
        ("gpt2", {"<a>": 60000}, TypeError, "order decides"),
        ("gpt2", ["<a>", 5], TypeError, "token 1: expected a str"),
        ("gpt2", [""], ValueError, "token 0 is empty"),
        ("gpt2", ["\ud800"], ValueError, "surrogate"),
        ("gpt2", ["é"], ValueError, "spells id 165"),
        ("mistral_sp", ["<0x41>"], ValueError, "spells id 68"),
    ],
)
def test_bad_tokens_are_refused(name, tokens, error, message):
    with pytest.raises(error, match=message):
        real(name).with_tokens(tokens)


def test_ids_have_a_limit():
    with pytest.raises(fastbpe.UnsupportedError, match="above the limit"):
        encodings.small(specials={"<a>": 2**22 - 1}).with_tokens(["<b>"])

"""Decoding a whole sequence of ids."""

import array
import json
import random

import numpy as np
import pytest
import sentencepiece
import torch
from tokenizers import Tokenizer

from fastbpe._encoding import encoding_internals
from tests.support import generated, vocabularies
from tests.support.encodings import from_bytes, real, small
from tests.support.small_vocabularies import tokenizer_json


def test_tokens_of_every_length_from_every_kind_of_sequence():
    tokens = [bytes([byte]) for byte in range(256)] + [bytes([n]) * n for n in range(2, 40)] + [b"x" * 40_000]
    encoding, rng = small(*tokens[256:]), random.Random(4)
    for count in (0, 1, 1023, 1024, 1025, 5000):
        ids = rng.choices(range(250, len(tokens)), k=count)
        arrays = [np.array(ids, dtype) for dtype in ("u2", "i2", "u4", "i4", "i8", "u8", ">u4", object)]
        strided = np.array(ids[::-1], np.int64).repeat(2)[::-2]
        for given in (ids, tuple(ids), array.array("I", ids), list(arrays[0]), strided, *arrays):
            assert encoding.decode_bytes(given) == b"".join(tokens[i] for i in ids)


@pytest.mark.parametrize("make", [list, np.array])
def test_a_bad_id_is_named(make):
    for bad, error in [(256, KeyError), (2**32 - 1, KeyError), (-1, OverflowError), (2**32, OverflowError)]:
        with pytest.raises(error, match=str(bad)):
            small().decode(make([1] * 2000 + [bad]))


def test_a_list_of_rows_is_sent_to_decode_batch():
    with pytest.raises(TypeError, match="decode_batch"):
        small().decode([[97, 98]])


def test_a_list_that_is_emptied_while_it_is_decoded():
    class Emptying:
        def __index__(self):
            ids.clear()
            return 98

    ids = [97, Emptying(), *range(1000, 9000)]
    assert small().decode(ids) == "ab"


def test_added_tokens_are_their_own_text_and_spaces_are_not_tidied():
    text = "<｜User｜> do n't  , é .<｜end▁of▁sentence｜>"
    assert real("deepseek").decode(real("deepseek").encode(text, allowed_special="all")) == text


def test_a_token_with_plain_spaces_is_not_the_one_with_marks():
    tokens = ["<unk>", "▁", "a", "▁a", " ", " a", "a "]
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    model = {"vocab": {token: i for i, token in enumerate(tokens)}, "merges": ["▁ a"], "unk_token": "<unk>"}
    text = json.dumps(tokenizer_json(model, added_tokens=[], pre_tokenizer=metaspace, decoder=metaspace))
    encoding, oracle, ids = from_bytes(text.encode()), Tokenizer.from_str(text), list(range(len(tokens)))
    assert encoding.decode_batch([[i, i] for i in ids]) == [oracle.decode([i, i]) for i in ids]
    assert (encoding.id_to_token(ids), encoding.token_to_id(tokens)) == (tokens, ids)


def test_sentencepiece_decodes_any_ids_as_its_library_does():
    oracle = sentencepiece.SentencePieceProcessor(str(vocabularies.path("mistral_sp")))
    rng = random.Random(5)
    for _ in range(2000):
        ids = rng.choices(
            [0, 35, 28705, 259, 264, 100, 3 + 0xE4, 3 + 0xB8, 3 + 0xF0, 3 + 0x9F], k=rng.randint(0, 5)
        )
        assert real("mistral_sp").decode(ids) == oracle.decode(ids), ids


def test_decode_with_offsets_drops_the_prefix():
    assert real("mistral_sp").decode_with_offsets([264, 236, 193, 155, 287]) == ("a龘 b", [0, 1, 1, 1, 2])


def test_skipped_ids_are_as_if_they_were_not_there():
    """Also before the space that a decoder drops, and with decoders that no table can stand for."""
    rng = random.Random(12)
    encodings = [real("mistral_sp"), *(from_bytes(generated.tokenizer_json(rng).encode()) for _ in range(60))]
    for encoding in encodings:
        special = sorted(encoding_internals(encoding).special_ids)
        unknown = [-100, encoding.n_vocab, 2**32 - 1, 2**40]
        for _ in range(10):
            ids = [i for i in encoding.encode_ordinary(generated.text(rng)) if i not in special]
            for extra, options in [
                (special, {"skip_special": True}),
                (unknown, {"unknown": "skip"}),
                (special + unknown, {"skip_special": True, "unknown": "skip"}),
            ]:
                mixed = ids.copy()
                for token in extra:
                    mixed.insert(rng.choice([0, rng.randint(0, len(mixed))]), token)
                for given in (mixed, np.array(mixed, np.int64)):
                    assert encoding.decode(given, **options) == encoding.decode(ids)


def test_skipping_as_tokenizers_does():
    oracle, rng = Tokenizer.from_file(str(vocabularies.path("modernbert"))), random.Random(13)
    batch = np.array([rng.choices([*range(300), *range(50250, 50400)], k=20) for _ in range(100)])
    for skip in (False, True):
        expected = oracle.decode_batch(batch.tolist(), skip_special_tokens=skip)
        options = {"skip_special": skip, "unknown": "skip"}
        for given in (batch, np.asfortranarray(batch), torch.tensor(batch), torch.tensor(batch).int()):
            assert real("modernbert").decode_batch(given, **options) == expected
            assert real("modernbert").decode(given[3], **options) == expected[3]


def test_what_skipping_still_refuses():
    with pytest.raises(KeyError, match="50300"):
        real("gpt2").decode([50256, 50300], skip_special=True)
    with pytest.raises(ValueError, match="unknown must be one of 'raise', 'skip'"):
        real("gpt2").decode([1], unknown="ignore")
    for bad in (torch.tensor([1.0]), torch.tensor(1), [None], np.ones((1, 1), int)):
        with pytest.raises(TypeError):
            real("gpt2").decode(bad, unknown="skip")

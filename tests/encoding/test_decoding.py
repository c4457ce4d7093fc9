"""Decoding, whole and as a stream."""

import array
import random

import numpy as np
import pytest
import sentencepiece

from tests.support import samples, vocabularies
from tests.support.encodings import real, small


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


@pytest.mark.parametrize("name", ["gpt2", "mistral_sp"])
def test_a_stream_gives_what_decode_gives_from_any_start(name):
    encoding, rng = real(name), random.Random(6)
    for _ in range(300):
        ids = encoding.encode(samples.tricky_text(rng, 10))
        start = rng.randint(0, len(ids))
        ids = ids[start : rng.randint(start, len(ids))]
        stream, text = encoding.decode_stream(), ""
        for i, token in enumerate(ids, 1):
            text += stream.push(token)
            so_far = encoding.decode(ids[:i])
            assert so_far.startswith(text)
            assert so_far[len(text) :] in ("", "\ufffd", "\ufffd" * 2, "\ufffd" * 3)
        assert text + stream.flush() == encoding.decode(ids)


def test_a_stream_holds_back_only_an_unfinished_character():
    stream = small("\ufffd".encode()).decode_stream()
    assert [stream.push(byte) for byte in "😀".encode()] == ["", "", "", "😀"]
    assert stream.push(256) == "\ufffd"
    assert stream.push(0x98) == "\ufffd"
    assert [stream.push(0xE4), stream.flush(), stream.flush()] == ["", "\ufffd", ""]
    stream.push(0xC3)
    with pytest.raises(KeyError, match="257"):
        stream.push(257)
    assert stream.push(0xA9) == "é"

"""Decoding ids as they arrive."""

import copy
import random

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from tests.support import samples, vocabularies
from tests.support.encodings import real, small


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


@pytest.mark.parametrize("name", ["gpt2", "mistral_sp"])
def test_a_primed_stream_goes_on_from_any_place(name):
    encoding, rng = real(name), random.Random(14)
    for _ in range(100):
        text = samples.tricky_text(rng, 6) + " 龘😀 a"
        ids = [*[encoding.eos_id] * rng.randint(0, 1), *encoding.encode(text)]
        text = encoding.decode(ids, skip_special=True)
        for cut in range(len(ids) + 1):
            stream = encoding.decode_stream(prompt=ids[:cut], skip_special=True)
            shown = encoding.decode(ids[:cut], "ignore", skip_special=True)
            assert shown + stream.push(ids[cut:]) + stream.flush() == text


def test_a_stream_gives_the_text_that_tokenizers_does():
    oracle, rng = Tokenizer.from_file(str(vocabularies.path("smollm2"))), random.Random(15)
    for _ in range(100):
        prompt, reply = (oracle.encode(samples.tricky_text(rng, 6) + "<|im_end|>.").ids for _ in "ab")
        theirs = DecodeStream(prompt, skip_special_tokens=True)
        ours = real("smollm2").decode_stream(prompt=prompt, skip_special=True)
        assert "".join(map(ours.push, reply)) == "".join(theirs.step(oracle, i) or "" for i in reply)


def visible(text, stops):
    """What a client may have seen of a text, and the string that stopped it."""
    for end in range(len(text) + 1):
        if found := [stop for stop in stops if text[:end].endswith(stop)]:
            stop = max(found, key=len)
            return text[: end - len(stop)], stop
    starts = (i for i in range(len(text)) if any(stop.startswith(text[i:]) for stop in stops))
    return text[: next(starts, len(text))], None


def test_stop_strings_hold_back_just_enough_however_ids_are_grouped():
    encoding, rng, letters = small(b"ab", b"ba", b"aab"), random.Random(16), "aabš😀"  # š is U+0161, a U+0061
    for _ in range(2000):
        stops = ["".join(rng.choices(letters, k=rng.randint(1, 5))) for _ in range(rng.randint(1, 3))]
        text = "".join(rng.choices(letters, k=12))
        ids, stream, shown, done = encoding.encode(text), encoding.decode_stream(stop=stops), "", 0
        while done < len(ids):
            step = rng.randint(0, 3)
            shown += stream.push(ids[done] if step == 1 else ids[done : done + step])
            done += step
            assert (shown, stream.stopped_by) == visible(encoding.decode(ids[:done], "ignore"), stops)
            stream = rng.choice([copy.copy, copy.deepcopy, lambda same: same])(stream)
        assert stream.stopped == any(stop in text for stop in stops)
        assert shown + stream.flush() == (shown if stream.stopped else text)


def test_a_stop_string_counts_only_after_the_prompt():
    stream = small().decode_stream(prompt=b"ab a", stop="ab")
    assert (stream.push(b"b c"), stream.stopped) == ("b c", False)
    assert (stream.push(b"xabc"), stream.stopped, stream.push(100), stream.flush()) == ("x", True, "", "")


def test_a_copy_goes_its_own_way():
    stream = small().decode_stream(prompt=[0xC3])
    twin = stream.copy()
    assert (stream.push(0xA9), twin.push(0xA8)) == ("é", "è")


def test_ids_in_the_forms_that_models_give():
    stream = small().decode_stream(prompt=torch.tensor([[97, 0xC3]]), unknown="skip")
    pushed = [torch.tensor([0xA9]), torch.tensor(97), np.int64(98), np.array(99), np.array([100, 999]), -100]
    assert list(map(stream.push, pushed)) == ["é", "a", "b", "c", "d", ""]


def test_a_refused_push_changes_nothing():
    stream = real("mistral_sp").decode_stream()
    for bad, error in [([264, 10**6], KeyError), (-1, OverflowError), ("a", TypeError), (1.0, TypeError)]:
        with pytest.raises(error):
            stream.push(bad)
    with pytest.raises(ValueError, match="not a batch of 2"):
        stream.push(np.ones((2, 1), int))
    assert stream.push([264, 264]) == "a a"


@pytest.mark.parametrize(("stop", "error"), [([""], ValueError), ("", ValueError), ([1], TypeError)])
def test_a_bad_stop_string_is_refused(stop, error):
    with pytest.raises(error, match="stop"):
        small().decode_stream(stop=stop)

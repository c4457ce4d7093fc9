"""Ctrl-C stops a long call. How soon, on the largest inputs, is measured in huge.py."""

import itertools
import time

import numpy as np
import pytest

import fastbpe
from tests.support.encodings import small
from tests.support.interference import alarms, letters, pairs

# Each makes a call that would take many seconds.
CALLS = {
    "documents": lambda e: (e.encode_flat, [letters(1 << 20, b"abcd" * 5 + b" ")] * 2000),
    "one thread": lambda e: (lambda texts: e.encode_flat(texts, num_threads=1), [letters(1 << 20)] * 2000),
    "one word": lambda e: (e.encode_ordinary, letters(1 << 20).decode() * 100),
    "count": lambda e: (e.count, letters(1 << 20).decode() * 100),
    "endless texts": lambda e: (e.encode_flat, itertools.repeat("a", 1 << 28)),
    "decode": lambda e: (e.decode_bytes, np.broadcast_to(np.uint64(97), 1 << 30)),
    "train": lambda e: (lambda texts: fastbpe.train(texts, 100_000), [letters(1 << 23)]),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_long_call_stops_and_leaves_no_harm(name):
    encoding = pairs()
    (call, argument), used = CALLS[name](encoding), []

    def interrupt():
        if not used:
            used.append(time.thread_time() - start)
            raise KeyboardInterrupt

    start = time.thread_time()  # CPU time, which other work on the machine does not stretch
    with pytest.raises(KeyboardInterrupt), alarms(interrupt, 0.15):
        call(argument)
    assert time.thread_time() - start < used[0] + 1 < 2.5
    text = letters(300_000, b"abcd ").decode()
    assert encoding.encode_ordinary(text) == pairs().encode_ordinary(text)


def test_a_handler_may_encode():
    encoding, texts, seen = pairs(), [letters(1 << 20)], []

    def encode():
        seen.append(encoding.encode("abab cd"))
        if len(seen) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), alarms(encode, 0.1):
        encoding.encode_flat(texts * 2000, num_threads=2)
    assert seen == [pairs().encode("abab cd")] * 2


@pytest.mark.parametrize("shift", range(4))
def test_a_bad_byte_is_found_across_the_steps_of_the_search(shift):
    data = b"a" * shift + "😀".encode() * 100_000
    with pytest.raises(ValueError, match=f"at byte offset {len(data)}: unexpected end"):
        small().encode_flat([data + b"\xf0\x9f"])


def test_a_stretch_with_no_cut_is_refused_above_the_limit():
    with pytest.raises(ValueError, match=r"document 1 has no place .* 128 MiB"):
        small().encode_flat(["a", bytes(129 << 20)])

"""The encoder gives the ids of its oracles. Four bytes pick the vocabulary, kernel and route; then text."""

import functools
import random

import pytest
import tiktoken
from tokenizers import Tokenizer

import fastbpe
from fastbpe import _formats
from fastbpe._core import dispatch
from fastbpe._encoding import encoding_internals, from_vocabulary
from fastbpe._vocabulary import patterns
from tests.support import generated, samples, small_vocabularies, vocabularies
from tests.support.engines import random_ranks

REAL = ("cl100k_base", "o200k_base", "llama3", "deepseek", "mistral_sp", "pythia", "smollm2", "modernbert")
PATTERNS = ("R50K", "CL100K", "LLAMA3", "QWEN2", "QWEN35", "O200K", "TEKKEN")
MADE_UP = 120  # vocabularies
# A byte that is not UTF-8 stands for a piece that is aimed at some corner.
PIECES = [*samples.PIECES[24:], *generated.SNIPPETS[-12:], *generated.ADDED, "[MASK]", "<|endoftext|>"]
STRAY_BYTES = {0xDC80 + i: PIECES[i % len(PIECES)] for i in range(128)}


def seeds(folder, real=REAL):
    rng = random.Random(0)
    numbers = [*range(MADE_UP), *(MADE_UP + REAL.index(name) for name in real)]
    texts = [samples.chinese()[0], samples.multilingual()[0], samples.code()[0]]
    return [
        bytes([number, rng.randrange(256), 0, 0])
        + (samples.tricky_text(rng) + generated.text(rng) + rng.choice(texts)[:60]).encode()[:400]
        for number in numbers
    ]


@functools.cache
def source(number):
    """A Vocabulary, and its oracle."""
    rng = random.Random(number)
    if number >= MADE_UP:
        name = REAL[number % len(REAL)]
        return encoding_internals(
            fastbpe.load(vocabularies.path(name))
        ).vocabulary, small_vocabularies.oracle(name)[0]
    if number % 2:
        document = generated.tokenizer_json(rng)
        oracle = Tokenizer.from_str(document)
        oracle.encode_special_tokens = True
        vocabulary = _formats.read(document.encode(), "made up")
        return vocabulary, lambda text: oracle.encode(text, add_special_tokens=False).ids
    options = {
        "pat_str": getattr(patterns, PATTERNS[number % len(PATTERNS)]),
        "mergeable_ranks": random_ranks(rng, [*"ab 1'\n.", *rng.sample(samples.PIECES, 12)], 400),
        "special_tokens": {},
    }
    oracle = tiktoken.Encoding("made up", **options)
    return encoding_internals(fastbpe.Encoding("made up", **options)).vocabulary, oracle.encode_ordinary


@functools.cache
def encoding_for(number, kernel):
    before = dispatch.kernel_name()
    dispatch.use_kernel(kernel)
    try:
        return from_vocabulary(source(number)[0], (0, 1 << 12, 1 << 20)[number % 3])
    finally:
        dispatch.use_kernel(before)


def run(data, folder):
    (number, kernel, repeats, route), raw = data[:4].ljust(4, b"\0"), data[4:]
    number = number if number < MADE_UP else MADE_UP + number % len(REAL)
    kernels = dispatch.supported_kernels()
    encoding, oracle = encoding_for(number, kernels[kernel % len(kernels)]), source(number)[1]
    text = raw.decode(errors="surrogateescape").translate(STRAY_BYTES)
    if text.encode() != raw:
        with pytest.raises(ValueError, match="not valid UTF-8"):
            encoding.encode_flat([raw])
    if repeats == 0x5A and text:  # long enough to be cut into pieces
        text *= 9000 // len(text) + 1
    expected = oracle(text)
    assert encoding.encode_ordinary(text) == expected
    if route % 4 == 1:
        flat = encoding.encode_flat([text.encode(), "", text])
        assert [row.tolist() for row in flat] == [expected, oracle(""), expected]
    elif route % 4 == 2:
        limit = len(expected) * route // 200
        assert encoding.count(text, limit=limit) == min(len(expected), limit + 1)
    elif route % 4 == 3:
        assert len(oracle(encoding.truncate(text, route))) <= route
    return True  # every text has ids

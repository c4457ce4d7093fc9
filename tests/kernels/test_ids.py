"""Real vocabularies against tiktoken."""

import functools
import random

import numpy as np
import pytest

from fastbpe._core.texts import Texts
from tests.support import reference, samples, vocabularies
from tests.support.engines import PLAIN, real, scanner_of

NAMES = ["gpt2", "p50k_base", "cl100k_base", "o200k_base", "llama3", "qwen2"]


def oracle(name, texts):
    encode = vocabularies.tiktoken_oracle(name).encode_ordinary
    return [np.array(encode(text), np.uint32) for text in texts]


def assert_ids(engine, texts, expected, threads=1):
    ids, offsets = engine.encode_flat(Texts(texts), PLAIN, threads)
    assert len(offsets) == len(texts) + 1
    for i, text in enumerate(texts):
        assert np.array_equal(ids[offsets[i] : offsets[i + 1]], expected[i]), ascii(text[:300])


@functools.cache
def real_text(name):
    texts = samples.english()[::2] + samples.code()[::2] + samples.chinese() + samples.multilingual()
    return texts, oracle(name, texts)


@functools.cache
def tricky_text(name):
    rng = random.Random(name)
    texts = [samples.tricky_text(rng) for _ in range(3000)]
    tokens = [token.decode(errors="ignore") for token in vocabularies.ranks(name)]
    wide = [token for token in tokens if token and max(token) > "\u07ff"]
    texts += ["".join(rng.choices(pool, k=rng.randint(1, 8))) for pool in (tokens, wide) for _ in range(2000)]
    return texts, oracle(name, texts)


@pytest.mark.parametrize("cache_bytes", [0, 1 << 14, 1 << 24])
@pytest.mark.parametrize("name", NAMES)
def test_real_and_tricky_text(kernel, name, cache_bytes):
    engine = real(name, cache_bytes)
    assert_ids(engine, *tricky_text(name))
    assert_ids(engine, *real_text(name))
    assert_ids(engine, *real_text(name), threads=3)
    assert engine.cache_info()[3] <= cache_bytes


@pytest.mark.parametrize("name", NAMES)
def test_one_call_a_text(kernel, name):
    engine = real(name)
    for text, expected in zip(*tricky_text(name), strict=True):
        assert engine.encode_list(text, PLAIN) == expected.tolist(), ascii(text)
        assert engine.count(text.encode(), PLAIN) == len(expected)


@pytest.mark.parametrize("name", NAMES)
def test_reference_equals_tiktoken(name):
    texts, expected = tricky_text(name)
    for text, ids in list(zip(texts, expected, strict=True))[::20]:
        assert reference.encode(text, scanner_of(name), vocabularies.ranks(name)) == ids.tolist(), ascii(text)


@functools.cache
def every_code_point(name):
    """Beyond the planes that have characters, one context is enough to show the class."""
    dense = [*range(0x20100), *range(0x2A600, 0x2A800), *range(0x2EB00, 0x2FB00), *range(0xE0000, 0xE0200)]
    texts = [
        "".join(f"a{c}B{c} {c}'s 1{c}!{c}\n'{c}b " for c in map(chr, dense[start : start + 512]))
        for start in range(0, len(dense), 512)
    ]
    texts += ["'s".join(map(chr, range(start, start + 4096))) for start in range(0x20000, 0x110000, 4096)]
    return texts, oracle(name, texts)


@pytest.mark.parametrize("name", NAMES)
def test_every_code_point(kernel, name):
    assert_ids(real(name), *every_code_point(name))


@pytest.mark.parametrize("name", ["gpt2", "o200k_base"])
def test_words_at_the_edges_of_keys_lanes_and_the_cache(kernel, name):
    sizes = [*range(1, 70), 127, 128, 129, 254, 255, 256, 257, 258, 1000]
    texts = [stem * size + end for size in sizes for stem in ("q", "\0", "=", "я") for end in ("", "\0", "z")]
    assert_ids(real(name), texts * 2, oracle(name, texts) * 2)
    assert_ids(real(name), texts, oracle(name, texts))


@pytest.mark.parametrize("name", ["gpt2", "cl100k_base", "o200k_base"])
def test_long_runs(kernel, name):
    rng = random.Random(1)
    alphabets = [
        "a",
        " ",
        "\n",
        " \n",
        "7",
        "0123456789",
        "ab",
        "-=",
        "😀🎉👍",
        "的中文是一龘",
        "абвгде",
        "กาเรน",
    ]
    texts = ["".join(rng.choices(alphabet, k=20_000)) for alphabet in alphabets]
    assert_ids(real(name), texts, oracle(name, texts))


def test_surrogates_in_every_place(kernel):
    parts = ["\ud800", "\udc00", "\ud83d\ude00", "\ude00\ud83d", "\ud801\udc00"]
    texts = [
        fill * n + part + end
        for n in range(35)
        for fill in "a中😀"
        for part in parts
        for end in ("", "b" * 20)
    ]
    texts.append("a\ud801\udc00" * 100_000)
    assert_ids(real("cl100k_base"), texts, oracle("cl100k_base", texts))


@pytest.mark.parametrize(
    ("name", "text", "ids"),
    [
        ("cl100k_base", "\U000323b0's", [172, 110, 236, 108, 6, 82]),
        ("llama3", " jeho", [101503]),
        ("gpt2", "a\t'sfu 'd", [64, 197, 338, 20942, 705, 67]),
        ("cl100k_base", "x\ud800y", [87, 5809, 88]),
    ],
)
def test_known_values(kernel, name, text, ids):
    assert real(name).encode_list(text, PLAIN) == ids

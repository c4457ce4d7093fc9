"""truncate and split."""

import random

import pytest

from tests.support import samples
from tests.support.encodings import real, small

NAMES = ["gpt2", "modernbert", "smollm2", "mistral_sp"]


def cases(name, count):
    rng, special = random.Random(8), [*sorted(real(name).special_tokens_set)[:2], "\ud83d\ude00"]
    for _ in range(count):
        text = rng.choice(special).join(samples.tricky_text(rng, 60) for _ in range(rng.randint(1, 3)))
        yield (
            rng,
            text,
            {"allowed_special": rng.choice([(), "all"]), "add_special_tokens": rng.random() < 0.3},
        )


def whole_characters(text):
    return text.count("\ud83d") == text.count("\ude00")


@pytest.mark.parametrize("name", NAMES)
def test_a_truncated_text_fits(name):
    encoding = real(name)
    for rng, text, options in cases(name, 150):
        budget = rng.randint(2, 30)
        head, tail = (encoding.truncate(text, budget, side=side, **options) for side in ("right", "left"))
        assert text.startswith(head)
        assert text.endswith(tail)
        for part in (head, tail):
            assert encoding.count(part, **options) <= budget
            assert whole_characters(part)
            assert part == text or encoding.count(text, **options) > budget


@pytest.mark.parametrize("name", NAMES)
def test_truncation_wastes_almost_nothing(name):
    encoding = real(name)
    for text in (samples.english()[2], samples.chinese()[2]):
        for side in ("left", "right"):
            for budget in (10, 111, 400):
                assert budget - 4 <= encoding.count(encoding.truncate(text, budget, side=side)) <= budget


def test_truncation_examples():
    gpt2 = real("gpt2")
    assert [gpt2.truncate("one two three", n) for n in (0, 2, 10**30)] == ["", "one two", "one two three"]
    assert [gpt2.truncate("one two three", n, side="left") for n in (0, 2)] == ["", " two three"]
    assert [small().truncate("a中b", 3, side=side) for side in ("right", "left")] == ["a", "b"]
    assert gpt2.truncate("a<|endoftext|>" * 99, 2, allowed_special="all") == "a<|endoftext|>"


@pytest.mark.parametrize("parts", [("a\n", "\nb"), ("12", "34"), ("we'", "ll")])
def test_the_ids_of_parts_are_not_parts_of_the_ids(parts):
    encoding, text = real("cl100k_base"), "".join(parts)
    assert encoding.encode(parts[0]) + encoding.encode(parts[1]) != encoding.encode(text)
    assert encoding.split(text, 1) == [
        token.decode() for token in encoding.decode_tokens_bytes(encoding.encode(text))
    ]


@pytest.mark.parametrize("name", NAMES)
def test_chunks_fit_and_join(name):
    encoding = real(name)
    for rng, text, options in cases(name, 40):
        budget = rng.randint(7, 30)
        chunks = encoding.split(text, budget, **options)
        assert "".join(chunks) == text
        assert all(chunk and whole_characters(chunk) for chunk in chunks)
        assert all(encoding.count(chunk, **options) <= budget for chunk in chunks)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("overlap", [1, 5, 11])
def test_overlapping_chunks_cover_the_text(name, overlap):
    encoding = real(name)
    text = "".join(f" w{i}" + chr(0x4E00 + i) for i in range(40))  # no part repeats, so it can be found
    chunks = encoding.split(text, 12, overlap=overlap)
    start, end, repeated = -1, 0, 0
    for chunk in chunks:
        start = text.index(chunk, start + 1)
        assert start <= end < start + len(chunk)
        assert encoding.count(chunk) <= 12
        assert encoding.count(text[start:end]) <= overlap + 1  # on its own it may get a prefix
        repeated, end = repeated + end - start, start + len(chunk)
    assert end == len(text)
    assert repeated > 0


def test_split_examples():
    assert real("gpt2").split("", 5) == []
    assert real("gpt2").split("a b c d e", 3, overlap=1) == ["a b c", " c d e"]
    assert real("mistral_sp").split("unbelievable", 1)[0] == "un"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: small().split("ab中", 2), ValueError, "character 2, '中'"),
        (lambda: small().split("a", 0), ValueError, "max_tokens"),
        (lambda: small().split("a", 2, overlap=2), ValueError, "overlap"),
        (lambda: small().split("a", 2, overlap=-1), ValueError, "overlap"),
        (lambda: small().truncate("a", -1), ValueError, "max_tokens"),
        (lambda: small().truncate("a", 1.0), TypeError, "max_tokens"),
        (lambda: small().truncate(b"a", 1), TypeError, "bytes"),
        (lambda: small().truncate("a", 1, side="top"), ValueError, "side"),
        (lambda: real("roberta").truncate("a", 1, add_special_tokens=True), ValueError, "at least 2"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()

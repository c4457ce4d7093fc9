"""NFC and NFKC, and the check that finds text which needs them, against tokenizers."""

import random
import unicodedata

import pytest
from tokenizers import normalizers

from fastbpe._core.texts import Texts
from fastbpe._encoding.aligned import aligned_text
from fastbpe._encoding.normal_forms import failing_documents, normal_check
from fastbpe._encoding.normalizers import normalize, normalize_text
from fastbpe._vocabulary.steps import Normalize
from tests.support import samples

FORMS = ["NFC", "NFKC"]
# Bases, marks of several classes, jamo, singletons, exclusions, and characters newer than Unicode 9.
ACTIVE = (
    "aeo>éệơ \u0301\u0302\u0307\u031b\u0323\u0334\u0338\u0344\u0345\u212b\u0958\u093c\u0915\u09c7\u09be"
    "\u1100\u1161\u11a8\uac00\u3131\u314f\u304b\u3099\uff76\uff9e\u0f71\u0f72\u0f73\u0cc6\u0cc2\u0cd5\ufb01\xa8"
    "\U0001d15e\U0001d165\U0002f800\u1df6\u07fd\u32ff\U000105d2\U00011935\U00011930"
)


@pytest.mark.parametrize("form", FORMS)
def test_every_character(form):
    characters = [chr(code) for code in range(0x30010) if not 0xD800 <= code < 0xE000]
    active = [c for c in characters if unicodedata.decomposition(c) or unicodedata.category(c)[0] == "M"]
    decomposed = unicodedata.normalize("NFD", " ".join([*active, *map(chr, range(0xAC00, 0xAE00))]))
    for text in ["".join(characters), decomposed, " ".join(f"a\u0345{c}\u0323" for c in active)]:
        assert normalize_text([Normalize(form)], text) == getattr(normalizers, form)().normalize_str(text)


@pytest.mark.parametrize("form", FORMS)
def test_random_neighbours_at_every_place_in_a_block(form):
    rng, oracle, check = random.Random(2), getattr(normalizers, form)(), normal_check(form)
    for _ in range(4000):
        padding = rng.choice("xя中")
        text = padding * rng.randrange(70) + "".join(rng.choices(ACTIVE, k=rng.randint(1, 5)))
        text += padding * rng.choice((0, 40))
        expected = oracle.normalize_str(text)
        assert normalize_text([Normalize(form)], text) == expected, ascii(text)
        assert normalize([Normalize(form)], aligned_text(text, aligned=True)).text == expected, ascii(text)
        failing = check.failing(Texts([text, text.encode()]))
        assert check.passes(text) == (not check.stretches(text)) == (not failing), ascii(text)
        assert failing == [0, 1] or (failing == [] and text == expected), ascii(text)


@pytest.mark.parametrize("form", FORMS)
def test_utf8_and_str_get_the_same_answer_for_every_character(form):
    texts = [f"a{chr(code)}" + " " * 40 for code in range(0x1D200) if code >> 11 != 0x1B]
    texts += [f"\u0345{chr(code)}" + " " * 40 for code in range(0x3100)]
    check = normal_check(form)
    assert check.failing(Texts(map(str.encode, texts))) == check.failing(Texts(texts)) != []


def test_threads_find_the_same_documents():
    texts = Texts(["я" * 100_000 + "и\u0306" * (index % 7 == 0) for index in range(130)])
    assert failing_documents(normal_check("NFC"), texts, 3) == list(range(0, 130, 7))


def test_normalized_text_in_most_scripts_passes():
    documents = [unicodedata.normalize("NFC", text) for text in samples.multilingual() + samples.chinese()]
    assert len(normal_check("NFC").failing(Texts(documents))) < len(documents) / 10


def test_bytes_that_are_not_utf8_are_read_safely():
    for ending in [b"\xcc", b"\xe4\xb8", b"\xf7\xbf\xbf", b"\xff\xff\xff\xff", b"\x80"]:
        texts = Texts([b"a" * 31 + ending, "e\u0301".encode() + b"  " + ending])
        assert 1 in normal_check("NFC").failing(texts)


def test_a_long_run_of_marks_is_sorted_in_good_time():
    text = "x" + "\u0301\u0334" * 50_000
    assert normalize_text([Normalize("NFC")], text) == "x" + "\u0334" * 50_000 + "\u0301" * 50_000

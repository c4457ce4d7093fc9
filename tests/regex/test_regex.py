"""The general regex engine against both oracles' own."""

import random

import pytest
import tiktoken
from tokenizers import Regex, normalizers, pre_tokenizers

import fastbpe
from fastbpe import _regex
from fastbpe._encoding.aligned import AlignedText
from fastbpe._encoding.pre_tokenizers import pre_tokenize
from fastbpe._unicode.tables import SCRIPTS
from fastbpe._vocabulary import patterns, steps
from tests.support import encodings, samples

KIMI = r"[\p{Han}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}&&[^\p{Han}]]+(?i:'s|'t)?|\s+|\S"
PATTERNS = [
    *[patterns.R50K, patterns.CL100K, patterns.O200K, KIMI],
    *[r"\p{N}{1,3}+|\s+$|^\p{L}", r"\d{1,3}(?=(?:\d{3})*\b)|\B.", r"\d{2}?a|s{,2}t|e+?s|t{2,}", r"\w+|\W"],
    *[r"(?i)[a-k]+|[^s]\z", r"(?>a+)ab|(?<=a)b+|(?<![a\d])'", r"[]a-]+|[\x41-\x{5a}\u4e2d\-]+|\.\t|\A."],
    *[r"(?<name>a|b)+(s)?|[^\S\r\n]+|[a[^\p{L}]]", r" ?[^(\s|[.,!?…。，、])]+", r"(?i:a(?-i:s))|\P{L}\p{Lu}"],
]


def ours(pattern, dialect, text):
    compiled = _regex.compiled(pattern, dialect)
    return list(compiled.spans(compiled.subject(text)))


def oniguruma(pattern):
    split = pre_tokenizers.Split(Regex(pattern), "removed", invert=True)
    return lambda text: [span for _, span in split.pre_tokenize_str(text)]


def texts(count):
    rng = random.Random(count)
    return [samples.tricky_text(rng, rng.choice((10, 150))) for _ in range(count)]


@pytest.mark.parametrize("pattern", [*PATTERNS, r"(?m:a.)|.."])
def test_matches_as_tokenizers_does(pattern):
    oracle = oniguruma(pattern)
    for text in texts(150):
        assert ours(pattern, "tokenizers", text) == oracle(text), text


@pytest.mark.parametrize("pattern", [*PATTERNS, r"(?s:a.)|..", r"\pL+|\pN"])
def test_matches_as_tiktoken_does(pattern):
    """Given a token for each word that we find, tiktoken gives those only if it finds the same words."""
    words = {text: [text[a:b].encode() for a, b in ours(pattern, "tiktoken", text)] for text in texts(150)}
    tokens = sorted({word for found in words.values() for word in found if len(word) > 1})
    oracle, encoding = (encodings.small(*tokens, pattern=pattern, library=it) for it in (tiktoken, fastbpe))
    for text, found in words.items():
        assert oracle.decode_tokens_bytes(oracle.encode(text)) == found, text
        assert encoding.encode(text) == oracle.encode(text)


def test_the_dialect_follows_the_file():
    assert ours(r"\p{N}{1,3}+", "tiktoken", "12345") == [(0, 3), (3, 5)]
    assert ours(r"\p{N}{1,3}+", "tokenizers", "12345") == [(0, 5)]


def test_atomic_groups_on_older_pythons(monkeypatch):
    pattern = patterns.CL100K + r"|(?>a+)a"
    native = _regex.Regex(pattern, "tiktoken")
    monkeypatch.setattr(_regex, "NATIVE_ATOMIC", False)
    emulated = _regex.Regex(pattern, "tiktoken")
    for subject in map(native.subject, texts(100)):
        assert list(emulated.spans(subject)) == list(native.spans(subject))


def test_a_pattern_with_more_classes_than_fit_a_byte():
    pattern = "|".join(chr(code) + "." for code in range(0x4E00, 0x4F10))
    text = "".join(map(chr, range(0x4DF0, 0x4F20)))
    assert ours(pattern, "tokenizers", text) == oniguruma(pattern)(text)


# Every assigned plane, and the edges of the private ones.
CHARACTERS = "".join(
    map(chr, [*range(0xD800), *range(0xE000, 0x33500), *range(0xE0000, 0xE0200), 0xF0000, 0x10FFFD, 0x10FFFF])
)


@pytest.mark.parametrize(
    "members", [r"\w", r"[\w]", r"\d", r"\s", r"\p{L}", r"\p{P}", r"\p{C}", r"\p{Han}", r"(?i:[a-z])"]
)
def test_classes_are_the_oracles(members):
    compiled = _regex.compiled(f"{members}+", "tokenizers")
    found = "".join(CHARACTERS[a:b] for a, b in compiled.spans(compiled.subject(CHARACTERS)))
    others = normalizers.Replace(Regex(f"(?m:(?!{members}).)+"), "")
    assert found == others.normalize_str(CHARACTERS)


@pytest.mark.parametrize("name", ["Punctuation", "Whitespace", "WhitespaceSplit", "BertPreTokenizer"])
def test_a_step_sorts_every_character_as_tokenizers_does(name):
    step = getattr(steps, name)()
    theirs = getattr(pre_tokenizers, name)().pre_tokenize_str(CHARACTERS)
    assert pre_tokenize([step], AlignedText(CHARACTERS)).words() == [word for word, _ in theirs]


@pytest.mark.parametrize("members", [r"\w", r"\p{L}", *(rf"\p{{{name}}}" for name in SCRIPTS)])
def test_classes_are_tiktokens(members):
    oracle = encodings.small(pattern=members, library=tiktoken)
    found = "".join(CHARACTERS[start:end] for start, end in ours(f"{members}+", "tiktoken", CHARACTERS))
    assert found == oracle.decode(oracle.encode(CHARACTERS))


@pytest.mark.parametrize(
    ("pattern", "dialect", "named"),
    [
        (r"(a)\1", "tiktoken", r"\1"),
        (r"\p{Emoji}", "tiktoken", r"\p{Emoji}"),
        (r"\X", "tokenizers", r"\X"),
        (r"(?x) a", "tiktoken", "the flag x"),
        (r"a(?i)b|c", "tokenizers", "(?i"),
        (r"(?i)é", "tiktoken", "without regard to case"),
        (r"(?i)\p{Lu}", "tiktoken", "without regard to case"),
        (r"(?i:ss)", "tokenizers", "without regard to case"),
        (r"[[:alpha:]]", "tokenizers", "[:alpha:]"),
        (r"[a-z--b]", "tiktoken", "--"),
        (r"(a*)*", "tokenizers", "may be empty"),
        (r"(?<=a+)b", "tokenizers", "look-behind"),
        ("(" * 99 + "a" + ")" * 99, "tiktoken", "nested groups"),
    ],
)
def test_what_cannot_be_translated_is_refused_by_name(pattern, dialect, named):
    with pytest.raises(fastbpe.UnsupportedError) as error:
        _regex.Regex(pattern, dialect)
    assert named in str(error.value).replace(repr(pattern), "")


@pytest.mark.parametrize("pattern", ["(a", "a)", "[a", "*", "a\\", "[b-a]", r"\x{d800}"])
def test_a_broken_regex_is_refused_when_the_encoding_is_made(pattern):
    with pytest.raises(fastbpe.VocabularyError, match="near character"):
        encodings.small(pattern=pattern)

"""Cuts at the ends of paragraphs, sentences and words, and between grapheme clusters."""

import random
import re
from itertools import accumulate, chain, pairwise

import pytest
import regex

from fastbpe._encoding.boundaries import Boundaries, kinds_table
from tests.support import samples
from tests.support.encodings import real, small


def cluster_ends(text):
    return list(accumulate(map(len, regex.findall(r"\X", text))))


def test_clusters_are_those_of_the_regex_package():
    pytest.importorskip("regex", "2026.12.28")  # Python 3.10 has no release with our Unicode version
    rng, table = random.Random(1), kinds_table()
    by_kind = [
        [chr(m.start()) for m in re.finditer(re.escape(bytes([k])), table[:0x1FB00])] for k in range(16)
    ]
    by_kind = [[char for char in chars if not "\ud800" <= char < "\ue000"] for chars in by_kind]
    by_kind += [["\r"], ["\n"], ["가"], ["\u200d"]]
    for _ in range(3000):
        kinds = rng.sample(by_kind, rng.randint(1, 4))
        text = "".join(rng.choice(rng.choice(kinds)) for _ in range(10))
        expected = cluster_ends(text)
        if rng.random() < 0.2:  # as surrogate pairs
            expected = [len(text[:end].encode("utf-16-le")) // 2 for end in expected]
            text = "".join(map(chr, memoryview(text.encode("utf-16-le")).cast("H")))
        boundaries = Boundaries(text, None, True)
        found = [at for at in range(1, len(text) + 1) if boundaries.last(0, at - 1, at) == at]
        assert found == expected, ascii(text)


@pytest.mark.parametrize(
    "marked",
    [
        "It rains.| We stay in!| Do you?| Yes…| Fine.",
        'He said "Go."| Then (he left.)| "Why?" she asked.',
        "Dr. Lee met J. R. Smith at 3.5 km, e.g. Rome, vs. Paris.| So did I.| It isn't.| Done in 1990.| End",
        "Steps:\n1. Mix it.\n|2. Bake at\nnoon.\r\n|Eat",
        "A title\n\n|  indented text",
        "下雨了。|他说：“走吧！”|好？！|行",
        "यह है।| वह",
        "See p.\xa05.|  Two spaces",
    ],
)
def test_where_sentences_end(marked):
    text = marked.replace("|", "")
    boundaries, found, high = Boundaries(text, "sentence", False), [], len(text) - 1
    for end in reversed(list(accumulate(map(len, marked.split("|")[:-1])))):
        found.append((boundaries.last(0, 0, high), end))
        high = len(text[:end].rstrip()) - 1
    assert [got for got, _ in found] == [end for _, end in found]
    assert (
        boundaries.last(0, 0, high) == Boundaries(text, "word", False).last(0, 0, high) or "\n" in text[:high]
    )


@pytest.mark.parametrize("name", ["gpt2", "modernbert", "mistral_sp"])
def test_chunks_fit_and_cover_the_text_with_any_options(name):
    encoding, rng = real(name), random.Random(5)
    parts = [". ", "\n\n", "\r\n", "。", " The", "🇫🇷🇩🇪", "👩‍👧", "e\u0301"]
    for _ in range(150):
        text = "".join(samples.tricky_text(rng, 6) + rng.choice(parts) for _ in range(12))
        ends = {0, *cluster_ends(text)}
        budget = max(encoding.count(text[a:b]) for a, b in pairwise(sorted(ends))) + rng.randint(4, 20)
        options = {
            "prefer": rng.choice([None, "word", "sentence", "paragraph"]),
            "graphemes": rng.random() < 0.6,
            "overlap": rng.choice([0, 0, 3, budget - 1]),
        }
        spans = encoding.split(text, budget, spans=True, **options).tolist()
        chunks = encoding.split(text, budget, **options)
        assert chunks == [text[start:end] for start, end in spans]
        assert max(map(encoding.count, chunks)) <= budget
        assert (spans[0][0], spans[-1][1]) == (0, len(text))
        for (start, end), (next_start, next_end) in pairwise(spans):
            assert start < next_start <= end < next_end
            assert options["overlap"] or next_start == end
        head, tail = (
            encoding.truncate(text, budget, side=side, graphemes=True) for side in ("right", "left")
        )
        assert max(encoding.count(head), encoding.count(tail)) <= budget
        assert {len(head), len(text) - len(tail)} <= ends
        assert not options["graphemes"] or ends.issuperset(chain(*spans)), ascii(text)


def test_a_paragraph_that_fits_is_not_cut():
    rng, enc = random.Random(2), real("gpt2")
    paragraphs = [" ".join(["It is so.", "And\nthis too!"] * rng.randint(1, 9)) + "\n\n" for _ in range(60)]
    chunks = enc.split("".join(paragraphs), 60, prefer="paragraph")
    starts = list(accumulate(map(len, paragraphs), initial=0))
    for cut, chunk in zip(accumulate(map(len, chunks)), chunks, strict=True):
        assert chunk.rstrip().endswith((".", "!"))
        inside = [
            p for p, start in zip(paragraphs, starts, strict=False) if start < cut < start + len(p.rstrip())
        ]
        assert all(enc.count(paragraph) > 60 for paragraph in inside)


def test_examples():
    assert small().split("one two\nthree four five", 16, prefer="paragraph") == [
        "one two\n",
        "three four five",
    ]
    assert small().split("one two three", 9, prefer="word") == ["one two", " three"]
    assert small().split("abcdef", 4, prefer="sentence") == ["abcd", "ef"]
    assert small().split("\n\nabc de", 6, prefer="paragraph") == ["\n\nabc", " de"]
    assert small().split("Aa bb. Cc. Dd ee.", 12, overlap=7, prefer="sentence") == [
        "Aa bb. Cc.",
        " Cc. Dd ee.",
    ]
    assert small().split("a🇫🇷🇩🇪", 15, graphemes=True) == ["a🇫🇷", "🇩🇪"]
    assert small().split("", 5, spans=True).shape == (0, 2)
    assert [small().truncate("🇫🇷🇩🇪", 12, side=side, graphemes=True) for side in ("right", "left")] == [
        "🇫🇷",
        "🇩🇪",
    ]
    assert small().truncate("🇫🇷", 7, graphemes=True) == ""


def test_a_preferred_cut_that_would_take_more_ids_is_passed_over():
    enc = small(b"c ", b"bc ", b"abc ", b"abc d", pattern=r"[\s\S]+")
    assert enc.split("abc defg", 2, prefer="word") == ["ab", "c", " d", "ef", "g"]


def test_what_cannot_be_done_is_named():
    with pytest.raises(
        ValueError, match="the grapheme cluster at character 1, 'e', needs more than 4 tokens"
    ):
        small().split("ae\u0301\u0302", 4, graphemes=True)
    with pytest.raises(ValueError, match="prefer must be one of"):
        small().split("a", 4, prefer="sentences")

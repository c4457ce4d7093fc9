import functools
import itertools
import random

import pytest
from tokenizers import Regex, pre_tokenizers

from fastbpe._core.feed import SCANNERS
from fastbpe._vocabulary import patterns
from tests.support import reference, samples
from tests.support.encodings import BYTES
from tests.support.engines import PLAIN, build


def words(engine, text):
    data = text.encode()
    return [data[start:end].decode() for start, end in itertools.pairwise(engine.split(text).tolist())]


@functools.cache
def cases(scanner):
    """Each text is padded so that its corners fall on a block's edge."""
    rng = random.Random(scanner)
    texts = ["x" * rng.choice((0, rng.randrange(40, 64))) + samples.tricky_text(rng) for _ in range(4000)]
    if scanner == "kimi":  # Han that is a number, a symbol, a mark or a modifier
        alphabet = "〇〇⺀⺀\U00016ff0々中11!'s A\u0301\n"
        texts[::3] = ["x" * rng.randrange(64) + "".join(rng.choices(alphabet, k=25)) for _ in texts[::3]]
    return [(text, reference.split(text, scanner)) for text in texts]


@pytest.mark.parametrize("scanner", SCANNERS)
def test_scanner_equals_its_regex(kernel, scanner):
    engine = build(scanner=scanner)
    for text, expected in cases(scanner):
        assert words(engine, text) == expected, ascii(text)


@pytest.mark.parametrize("scanner", SCANNERS[:-2])
def test_every_short_text_at_every_block_edge(scanner):
    engine = build(scanner=scanner)
    alphabet = "sA中\u0301!'/ \n1"
    for number, letters in enumerate(itertools.product(alphabet, repeat=4)):
        text = "." * (55 + number % 9) + "0" + "".join(letters) + alphabet[number % 7]
        assert words(engine, text) == reference.split(text, scanner), ascii(text)


@pytest.mark.parametrize("scanner", SCANNERS[:-2])
def test_numbers_that_fill_whole_blocks(kernel, scanner):
    engine, rng = build(scanner=scanner), random.Random(0)
    for _ in range(150):
        runs = (rng.choice(["", "a", " ", "٣", "３", "𝟑"]) + "7" * rng.randrange(200) for _ in range(4))
        text = "".join(runs)
        assert words(engine, text) == reference.split(text, scanner), ascii(text)


@pytest.mark.parametrize("spelling", patterns._IN_ANY_DIALECT)
def test_a_spelling_means_what_its_scanner_does(spelling):
    oracle = pre_tokenizers.Split(Regex(spelling), "isolated")
    for text, expected in cases(patterns.scanner_for(spelling, "tokenizers"))[-300:]:
        assert [piece for piece, _ in oracle.pre_tokenize_str(text)] == expected, ascii(text)


@pytest.mark.parametrize("scanner", SCANNERS[:-1])
def test_reference_equals_tokenizers(scanner):
    steps = [
        pre_tokenizers.Split(Regex(step.replace(r"\Z", r"\z")), "isolated")
        for step in reference.STEPS[scanner]
    ]
    if scanner == "gpt2_digits":
        steps[0] = pre_tokenizers.Digits(individual_digits=True)
    oracle = pre_tokenizers.Sequence(steps)
    for text, expected in cases(scanner)[:1000]:
        assert [piece for piece, _ in oracle.pre_tokenize_str(text)] == expected, ascii(text)


@pytest.mark.parametrize("scanner", SCANNERS[:-1])
def test_both_sides_of_a_safe_cut_split_as_they_do_together(scanner):
    # A token that merges cannot reach rules out the cuts inside a word, which only keep the ids.
    engine, cuts = build(BYTES | {b"zzz": 256}, scanner), 0
    for text, expected in cases(scanner)[:1500]:
        cut = len(text)
        while cut := engine.cut_before(text, max(cut - 1, 0), PLAIN):
            assert words(engine, text[:cut]) + words(engine, text[cut:]) == expected, (ascii(text), cut)
            cuts += 1
    assert cuts > 500

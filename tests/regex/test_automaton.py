"""Compiled chains of splits against tokenizers and tiktoken."""

import json
import random

import numpy as np
import pytest
import tiktoken
from tokenizers import Tokenizer

import fastbpe
from fastbpe._core.automaton import Splits
from fastbpe._encoding import encoding_internals
from fastbpe._encoding.aligned import AlignedText
from fastbpe._encoding.pre_tokenizers import pre_tokenize
from fastbpe._regex import automaton
from fastbpe._vocabulary.alphabet import ALPHABET, spell
from fastbpe._vocabulary.steps import ByteLevel, Digits, Metaspace, Split, Whitespace
from tests.support import chains, encodings, generated, samples
from tests.support.engines import PLAIN


def load(steps, characters=chains.CHARACTERS):
    """Ours and the oracle. Half of all pairs of characters merge, so a wrong edge soon changes the ids."""
    byte_level = any(step.spells_bytes for step in steps)
    symbols = sorted(set(spell(characters.encode()) if byte_level else characters + "▁"))
    merges = [(left, right) for left in symbols for right in symbols]
    merges = random.Random(0).sample(merges, len(merges) // 2)
    tokens = [*(ALPHABET if byte_level else symbols), *map("".join, merges)]
    document = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [step.to_json() for step in steps]},
        "model": {"type": "BPE", "vocab": {token: i for i, token in enumerate(tokens)}, "merges": merges},
    }
    return encodings.from_bytes(json.dumps(document).encode()), Tokenizer.from_str(json.dumps(document))


def scanner_of(encoding):
    return encoding_internals(encoding).router.plan.scanner


def check(encoding, oracle, texts):
    """Returns the count of safe cuts that it tried."""
    engine, cuts = encoding_internals(encoding).router.engine, 0
    byte_level = not encoding_internals(encoding).vocabulary.model.characters
    for text, row in zip(texts, encoding.encode_flat(texts), strict=True):
        assert row.tolist() == oracle.encode(text).ids, text
        if byte_level:
            words = oracle.pre_tokenizer.pre_tokenize_str(text)
            assert np.diff(engine.split(text)).tolist() == [len(word) for word, _ in words], text
            cut = min(len(text), 40)
            while cut := engine.cut_before(text, max(cut - 1, 0), PLAIN):
                assert encoding.encode(text[:cut]) + encoding.encode(text[cut:]) == row.tolist(), (text, cut)
                cuts += 1
    return cuts


def check_chain(seed):
    rng = random.Random(seed)
    encoding, oracle = load(chains.chain(rng))
    assert isinstance(scanner_of(encoding), Splits), seed
    return check(encoding, oracle, [chains.text(rng) for _ in range(40)] + [chains.text(rng, 600)])


def test_generated_chains():
    assert sum(map(check_chain, range(120))) > 5000


def check_tiktoken(seed):
    rng = random.Random(seed)
    pattern = rf"(?:{chains.regex(rng)})[\s\S]"  # tiktoken fails on an empty match
    pairs = [(left + right).encode() for left in "abc 1." for right in "abc 1."]
    oracle, ours = (encodings.small(*pairs, pattern=pattern, library=it) for it in (tiktoken, fastbpe))
    for text in [chains.text(rng) for _ in range(40)]:
        assert ours.encode(text) == oracle.encode(text), (pattern, text)
    assert isinstance(scanner_of(ours), Splits), pattern


def test_generated_patterns_in_tiktokens_dialect():
    for seed in range(40):
        check_tiktoken(seed)


@pytest.mark.parametrize("family", chains.FAMILIES)
def test_families(family):
    encoding, oracle = load(chains.FAMILIES[family], "aeinst A019²\n.'é中文")
    assert (encoding.path, scanner_of(encoding).staged) == ("general", False)
    assert scanner_of(encoding).keeps_text == (family != "clip")
    rng = random.Random(family)
    texts = [samples.tricky_text(rng) for _ in range(200)]
    long = "".join(samples.english()[:4] + samples.chinese()[:4] + samples.code()[:2])
    assert check(encoding, oracle, [*texts, long, " " * 1500 + "a", "1" * 1000]) > 200


def check_windows(seed):
    """Whether the seed gave an automaton."""
    rng = random.Random(seed)
    document = generated.tokenizer_json(rng)
    encoding = encodings.from_bytes(document.encode())
    if not isinstance(scanner_of(encoding), Splits):
        return False
    texts = [generated.text(rng) for _ in range(200)]
    text = "".join(rng.choices(texts, k=2500))
    expected = Tokenizer.from_str(document).encode(text, add_special_tokens=False).ids
    assert encoding.encode(text, allowed_special="all") == expected, seed
    return True


def test_windows_with_added_tokens_and_normalizers():
    assert sum(map(check_windows, range(50))) > 10


def test_threads_cut_one_document_between_them():
    encoding, _ = load(chains.FAMILIES["falcon"], "aeinst 019.")
    lines = [f"Line {i * i} is... set" for i in range(30_000)]
    expected = encoding.encode_flat(lines, num_threads=1).ids
    assert np.array_equal(encoding.encode_flat(["".join(lines)], num_threads=3).ids, expected)


@pytest.mark.parametrize("scheme", ["always", "first", "never"])
@pytest.mark.parametrize(
    "before", [Whitespace(), Digits(), Split(" ", "MergedWithNext"), Split("▁")], ids=repr
)
def test_splits_on_both_sides_of_metaspace(before, scheme):
    encoding, oracle = load([before, Metaspace("▁", scheme), Split("a▁?")])
    assert scanner_of(encoding).staged
    rng = random.Random(0)
    check(encoding, oracle, [chains.text(rng, most).replace("c", "▁") for most in [9] * 200 + [30_000]])


def test_a_chain_that_is_too_large_runs_in_stages(monkeypatch):
    def refuse(first, second):
        raise automaton.OutOfReach

    monkeypatch.setattr(automaton, "chained", refuse)
    monkeypatch.setattr(automaton, "compile_splits", automaton.compile_splits.__wrapped__)
    for seed in range(1000, 1025):
        check_chain(seed)
    assert scanner_of(load(chains.FAMILIES["falcon"])[0]).staged


@pytest.mark.parametrize("engine", ["automaton", "re"])
def test_steps_that_run_in_python(engine, monkeypatch):
    if engine == "re":
        monkeypatch.setattr(automaton, "compile_splits", lambda *_, **__: None)
    for seed in range(40):
        rng = random.Random(seed)
        steps = [chains.split(rng, 1), chains.split(rng, 1)]
        oracle = load(steps)[1].pre_tokenizer
        for text in filter(None, [chains.text(rng) for _ in range(20)]):
            assert pre_tokenize(steps, AlignedText(text)).words() == [
                w for w, _ in oracle.pre_tokenize_str(text)
            ], (seed, text)


@pytest.mark.parametrize("pattern", [r"(?<=ab)c+", r"[ab]{24}a"])
def test_what_has_no_automaton_runs_in_python(pattern):
    encoding, oracle = load([Split(pattern), chains.SPELL])
    assert (scanner_of(encoding), encoding.path) == (None, "general")
    rng = random.Random(0)
    for text in ["".join(rng.choices("ab" * 9 + "c", k=90)) for _ in range(20)]:
        assert encoding.encode(text) == oracle.encode(text).ids


@pytest.mark.parametrize(
    ("pattern", "lengths"),
    [(r"(?:a|aa)+b|a", [1] * 300_000), (r"a{1,3}(?=(?:aaa)*\b)", [3] * 100_000), (r"(?:a+)+$b", [300_000])],
)
def test_text_on_which_backtracking_would_never_end(pattern, lengths):
    encoding, _ = load([Split(pattern), ByteLevel(use_regex=False)])
    assert np.diff(encoding_internals(encoding).router.engine.split("a" * 300_000)).tolist() == lengths

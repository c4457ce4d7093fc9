"""Each method against its plain reference, and bpe against Hugging Face's trainer."""

import json
import random

import numpy as np
import pytest
import tokenizers

import fastbpe
from fastbpe._encoding import encoding_internals
from fastbpe._training import counting
from fastbpe._training.learner import Learner
from fastbpe._vocabulary import patterns
from fastbpe._vocabulary.alphabet import unspell
from tests.support import samples, training_reference

METHODS = ["bpe", "superbpe", "boundless", "bne"]
PATTERNS = ["gpt2", "cl100k", "llama3", "qwen2", "o200k"]
WORDS = ["a", "a", "b", "ab", " a", " a", " b", " aa", " ", "\n", "1", "..", "é", " 中", "'s"]

pytestmark = pytest.mark.filterwarnings("ignore:the corpus ran out")


def corpus(rng):
    """Few symbols, so that overlaps, ties and repeated words are everywhere."""
    if rng.random() < 0.25:
        return ["a", *(samples.tricky_text(rng, 15) for _ in range(4))]
    words = rng.sample(WORDS, rng.randint(1, 6))
    return [words[0], *("".join(rng.choices(words, k=rng.randint(0, 30))) for _ in range(rng.randint(1, 5)))]


def random_options(rng, method, size):
    options = {"method": method, "pattern": rng.choice(PATTERNS)}
    if method == "bne":
        options["max_parts"] = rng.choice((2, 3, 4, 5, 16))
    if method == "superbpe":
        options["transition_size"] = rng.randint(256, size)
    if rng.random() < 0.3:
        options["min_frequency"] = rng.randint(2, 4)
    if rng.random() < 0.3:
        options["max_token_bytes"] = rng.randint(1, 6)
    return options


def random_merges(rng, texts, method, options):
    """Merges that no trainer would choose: some never apply, some repeat, and some claim one token."""
    merges, widest = [], options.get("max_parts", 2)
    for _ in range(rng.randint(0, 25)):
        documents = [training_reference.replay(text, options["pattern"], merges) for text in texts[:3]]
        present = list(training_reference.candidates(documents, min(widest, 4), method == "boundless"))
        pool = [b"a", b"b", b" ", *map(b"".join, merges)]
        merge = tuple(rng.choices(pool, k=rng.randint(2, min(widest, 3))))
        if present and rng.random() < 0.5:
            merge = rng.choice(present)
        if method != "boundless" or merge in merges or b"".join(merge) not in pool:
            merges += [merge] * (len(b"".join(merge)) < 20)
    return merges


@pytest.mark.parametrize("method", METHODS)
def test_learns_and_encodes_as_the_reference(method):
    rng = random.Random(method)
    for _ in range(80):
        texts, size = corpus(rng), 256 + rng.randint(0, 30)
        options = random_options(rng, method, size)
        merges, scanner = training_reference.train(texts, size, **options)
        trainer = fastbpe.Trainer(texts, **options)
        encoding = trainer.train(size)
        assert trainer.merges == merges, (texts, options)
        assert encoding.path == "fast"
        assert [
            encoding.decode_single_token_bytes(i) for i in range(encoding.n_vocab)
        ] == training_reference.tokens_of(merges)
        for text in [*texts, "".join(texts), "".join(reversed(texts))]:
            assert encoding.encode(text) == training_reference.encode(text, scanner, merges), (
                text,
                merges,
                options,
            )


@pytest.mark.parametrize("method", METHODS)
def test_batch_replay_equals_one_merge_at_a_time(method):
    rng = random.Random(f"replay {method}")
    for _ in range(40):
        texts = corpus(rng)
        options = random_options(rng, method, 290)
        given = random_merges(rng, texts, method, options)
        batch, stepwise = fastbpe.Trainer(texts, **options), fastbpe.Trainer(texts, **options)
        batch.apply_merges(iter(given))
        for merge in given:
            stepwise.apply_merges([merge])
        assert [a.tolist() for a in batch._runs] == [a.tolist() for a in stepwise._runs]
        merges, scanner = training_reference.train(texts, 290, merges=given, **options)
        for trainer in batch, stepwise:
            encoding = trainer.train(290)
            assert encoding.n_vocab == len(training_reference.tokens_of(merges))
            for text in [*texts, "".join(texts), "aab aaab abab  b"]:
                assert encoding.encode(text) == training_reference.encode(text, scanner, merges), (
                    text,
                    given,
                    options,
                )


def test_a_token_that_an_earlier_merge_claimed_but_never_made():
    merges = [(b"b", b"c"), (b"a", b"b"), (b"ab", b"c"), (b"abc", b"d"), (b"a", b"bc")]
    trainer = fastbpe.Trainer(["abcd"])
    trainer.apply_merges(merges)
    encoding = trainer.train(260)
    assert encoding.decode_tokens_bytes(encoding.encode("abcd")) == [b"abc", b"d"]


@pytest.mark.parametrize("method", METHODS)
def test_real_text_as_the_reference(method):
    texts = [samples.english()[3][:1500], samples.code()[5][:1000], samples.chinese()[0][:200]]
    options = {"bne": {"max_parts": 4}, "superbpe": {"transition_size": 300}}.get(method, {})
    trainer = fastbpe.Trainer(texts, method=method, **options)
    trainer.train(340)
    assert trainer.merges == training_reference.train(texts, 340, method, "o200k", **options)[0]


@pytest.mark.parametrize("method", METHODS)
def test_going_on_equals_training_at_once(method):
    texts = samples.english()[:30] + samples.chinese()[:3]
    options = {"method": method, **({"transition_size": 500} if method == "superbpe" else {})}
    whole, twice, resumed = (fastbpe.Trainer(texts, **options) for _ in range(3))
    expected = whole.train(1200)
    twice.train(800)
    resumed.apply_merges(twice.merges)
    for trainer in twice, resumed:
        assert encoding_internals(trainer.train(1200)).fingerprint == encoding_internals(expected).fingerprint
        assert trainer.merges == whole.merges
    assert any(part.decode(errors="ignore").encode() != part for merge in whole.merges for part in merge)


@pytest.mark.parametrize("method", METHODS)
def test_threads_and_cuts_change_nothing(method, monkeypatch):
    texts = ["<|end|>".join(samples.english()[:25]), *samples.code()[:20], "", "".join(samples.chinese()[:9])]
    options = {"method": method, "special_tokens": ["<|end|>"]}
    apart = [part for text in texts for part in text.split("<|end|>")]
    expected = encoding_internals(fastbpe.train(apart, 1500, num_threads=1, **options)).fingerprint
    for task, threads in (3000, 4), (50_000, 2):
        monkeypatch.setattr(counting, "TASK", task)
        assert (
            encoding_internals(fastbpe.train(texts, 1500, num_threads=threads, **options)).fingerprint
            == expected
        )


@pytest.mark.parametrize(
    ("pattern", "ours", "theirs"),
    [
        ("gpt2", {}, {}),
        ("o200k", {"min_frequency": 40}, {"min_frequency": 40}),
        ("llama3", {"max_token_bytes": 5}, {"max_token_length": 6}),  # its limit is exclusive
    ],
)
def test_bpe_gives_hugging_faces_merges(pattern, ours, theirs):
    texts = samples.english()[:60] + samples.code()[:50] + samples.multilingual()[::12]
    steps = tokenizers.pre_tokenizers
    oracle = tokenizers.Tokenizer(tokenizers.models.BPE())
    split = steps.Split(tokenizers.Regex(getattr(patterns, pattern.upper())), "isolated")
    oracle.pre_tokenizer = steps.Sequence([split, steps.ByteLevel(add_prefix_space=False, use_regex=False)])
    options = {"initial_alphabet": steps.ByteLevel.alphabet(), "show_progress": False, **theirs}
    oracle.train_from_iterator(texts, tokenizers.trainers.BpeTrainer(vocab_size=4000, **options))
    trainer = fastbpe.Trainer(texts, pattern=pattern, **ours)
    encoding = trainer.train(4000)
    assert trainer.merges == [
        tuple(map(unspell, pair)) for pair in json.loads(oracle.to_str())["model"]["merges"]
    ]
    assert len(trainer.merges) > 800
    assert encoding.encode(texts[-1]) == oracle.encode(texts[-1]).ids


def test_the_learner_refuses_an_id_that_it_has_no_room_for():
    pieces = np.array([1, 2], np.uint32), np.array([0, 2], np.int64), np.ones(1, np.uint64)
    with pytest.raises(RuntimeError, match="beyond"):
        Learner(*pieces, vocab_size=2)
    with pytest.raises(RuntimeError, match="beyond"):
        Learner(*pieces, vocab_size=3).merge(3)


def test_counts_are_64_bit():
    ids, offsets = np.array([1, 2, 3, 4, 5], np.uint32), np.array([0, 2, 5], np.int64)
    learner = Learner(ids, offsets, np.array([2**32 - 1, 2**34 + 5], np.uint64), vocab_size=8)
    assert learner.best() == (2**34 + 5, (3, 4))
    learner.merge(6)
    assert learner.best() == (2**34 + 5, (6, 5))
    learner.pass_over()
    assert learner.best() == (2**32 - 1, (1, 2))

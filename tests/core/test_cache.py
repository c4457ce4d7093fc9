"""The word cache: its budget, and threads and forks that share it."""

import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fastbpe._core.texts import Texts
from tests.support import samples, vocabularies
from tests.support.engines import PLAIN, build, real, scanner_of


def fresh(cache_bytes):
    return build(vocabularies.ranks("gpt2"), scanner_of("gpt2"), cache_bytes)


def unique_words(rng, count):
    return " ".join(
        "".join(rng.choices("abcdefghijklmnop", k=rng.choice((5, 9, 14, 30)))) for _ in range(count)
    )


@pytest.mark.parametrize("budget", [10_000, 300_000])
def test_a_full_cache_keeps_its_budget_and_its_hot_words(budget):
    rng, engine = random.Random(0), fresh(budget)
    hot = unique_words(rng, budget // 1000)
    for _ in range(40):
        text = " ".join([unique_words(rng, 1500), *[hot] * 20])
        assert engine.encode_list(text, PLAIN) == vocabularies.tiktoken_oracle("gpt2").encode(text)
    engine.encode_list(unique_words(rng, budget // 100), PLAIN)
    _, misses, evictions, size = engine.cache_info()
    assert evictions > budget // 64  # as many as there are slots
    assert budget // 4 < size <= budget
    short = [word for word in hot.split()[1:] if len(word) == 5]
    engine.encode_list(" " + " ".join(short), PLAIN)
    assert engine.cache_info()[1] - misses <= len(short) // 4


def test_a_growing_cache_forgets_little():
    engine, text = fresh(1 << 26), unique_words(random.Random(0), 100_000)
    pieces = [text[start : start + 5000] for start in range(0, len(text), 5000)]
    first = [engine.encode_list(piece, PLAIN) for piece in pieces]
    misses = engine.cache_info()[1]
    assert [engine.encode_list(piece, PLAIN) for piece in pieces] == first
    assert engine.cache_info()[1] - misses < misses // 10


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_threads_and_forks_share_an_engine():
    engine, texts, done, wrong = fresh(200_000), Texts(samples.code()), threading.Event(), []
    expected = real("gpt2").encode_flat(texts, PLAIN)[0]

    def right():
        return (
            np.array_equal(engine.encode_flat(texts, PLAIN, 2)[0], expected)
            and engine.cache_info()[3] <= 200_000
        )

    def encode():
        while not done.is_set():
            wrong.extend([] if right() else [1])

    threads = [threading.Thread(target=encode) for _ in range(3)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(8):
            child = os.fork()
            if child == 0:
                os._exit(0 if right() else 1)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert not wrong


def test_many_threads_merge_a_word_about_once():
    rng = random.Random(0)
    words = unique_words(rng, 20_000).split()
    texts = Texts([" ".join(rng.choices(words, k=1000)) for _ in range(600)])
    one, many = fresh(1 << 26), fresh(1 << 26)
    assert np.array_equal(one.encode_flat(texts, PLAIN, 1)[0], many.encode_flat(texts, PLAIN, 64)[0])
    misses = many.cache_info()[1]
    assert misses < 1.5 * one.cache_info()[1]
    many.encode_flat(texts, PLAIN, 1)
    assert many.cache_info()[1] - misses < misses // 20


@pytest.mark.parametrize("budget", [600, 20_000, 200_000, 1 << 25])
def test_slots_that_change_hands_never_give_another_words_ids(kernel, budget):
    """Small caches evict and wrap their ring all the time; the largest outgrows its table."""
    rng, engine = random.Random(budget), fresh(budget)
    words = unique_words(rng, min(50 + budget // 60, 80_000)).split()
    texts = [" ".join(rng.choices(words, k=8000)) for _ in range(16)]
    expected = [real("gpt2", 0).encode_array(text, PLAIN) for text in texts]

    def encode(first):
        order = [*range(first, len(texts)), *range(first)]
        return [i for i in order if not np.array_equal(engine.encode_array(texts[i], PLAIN), expected[i])]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(encode, range(0, len(texts), 2))) == [[]] * 8
    hits, _, evictions, size = engine.cache_info()
    assert hits and size <= budget
    assert evictions if budget < 1 << 20 else size > 1 << 22


def test_a_full_cache_follows_a_change_of_language():
    rng, engine = random.Random(0), fresh(1 << 20)
    engine.encode_list(" ".join([unique_words(rng, 30_000)] * 8), PLAIN)
    later = unique_words(rng, 2000)
    for _ in range(60):
        misses = engine.cache_info()[1]
        engine.encode_list(later, PLAIN)
    assert engine.cache_info()[1] - misses < 100

"""PromptEncoder gives the ids of a fresh encode, whatever it has seen, and within its budget."""

import gc
import os
import pickle
import random
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tokenizers import Tokenizer

import fastbpe
from fastbpe import PromptEncoder
from fastbpe._prompts import cuts
from fastbpe._prompts.prefixes import Run
from tests.support import chats, encodings, samples, vocabularies
from tests.support.chats import END, START, fresh


@pytest.fixture
def enc():
    return chats.encoding("cl100k_base")


def converse(rng, enc, prompts, turns):
    history = [""]
    options = {"allowed_special": rng.choice([(), "all", "all"]), "add_special_tokens": rng.random() < 0.3}
    for _ in range(turns):
        history.append(text := chats.next_prompt(rng, enc, history))
        assert prompts.encode(text, store=rng.random() < 0.9, **options) == fresh(enc, text, **options), text
        assert prompts.cache_info().bytes <= prompts._max_bytes
        if rng.random() < 0.05:
            prompts.forget(rng.choice(history), **options)


def reused_by(prompts, text, **options):
    before = prompts.cache_info().reused
    assert prompts.encode(text, **options) == fresh(prompts._encoding, text, **options)
    return prompts.cache_info().reused - before


@pytest.mark.parametrize("name", chats.REAL)
@pytest.mark.parametrize("max_bytes", [20_000, 1 << 30])
def test_random_conversations(name, max_bytes):
    enc = chats.encoding(name)
    prompts = PromptEncoder(enc, max_bytes=max_bytes)
    for seed in range(8):
        converse(random.Random(seed), enc, prompts, 60)
    info = prompts.cache_info()
    assert info.reused > info.tokens / (20 if name == "general" else 10)


def check_generated(seed):
    rng = random.Random(seed)
    enc = chats.generated_encoding(rng)
    prompts = PromptEncoder(enc)
    for _ in range(2):
        converse(rng, enc, prompts, 20)
    return {type(options.cutter) for options in prompts._options.values()}


def test_every_cut_of_generated_vocabularies(monkeypatch):
    monkeypatch.setattr(cuts, "_NEAREST", 1)
    monkeypatch.setattr(cuts, "_FARTHEST", 1)
    kinds = set().union(*map(check_generated, range(140)))
    assert kinds == {cuts.Cutter, cuts.WordCutter, cuts.NormalizedWordCutter, cuts.TokenCutter}


def test_a_long_conversation_matches_the_oracle():
    oracle = Tokenizer.from_file(str(vocabularies.path("smollm2")))
    prompts, text = PromptEncoder(chats.encoding("smollm2")), ""
    # The str goes from one byte a character to two and then four.
    for document in [*samples.code()[:4], "é", *samples.chinese()[:3], "😀", *samples.english()[:3]]:
        text += f"{START}user\n{document}{END}\n"
        assert prompts.encode(text, allowed_special="all") == oracle.encode(text).ids


@pytest.mark.parametrize("stored", "aé中😀")
@pytest.mark.parametrize("given", "aé中😀")
def test_a_difference_is_seen_anywhere_in_any_width_of_str(enc, stored, given):
    body = "ab " * 3000
    for place in [0, 1, 255, 256, 257, 4000, 8000, 8191, 8192, 8193, 8800, 8999]:
        prompts = PromptEncoder(enc)
        prompts.encode(body + stored)
        other = chr(ord(body[place]) + {"a": 1, "é": 0x80, "中": 0x100, "😀": 0x10000}[given])
        reused_by(prompts, body[:place] + other + body[place + 1 :] + given)


@pytest.mark.parametrize(
    ("first", "more"),
    [
        ("a\n", "\nb"),
        ("x 12", "34"),
        ("so we'", "ll"),
        ("a <|im_", "end|>"),
        ("a \ud83d", "\ude00"),
        ("a e", "\u0301"),
    ],
)
@pytest.mark.parametrize("name", ["cl100k_base", "pythia", "mistral_sp", "general"])
def test_ids_of_a_prefix_are_not_a_prefix_of_the_ids(name, first, more):
    prompts = PromptEncoder(chats.encoding(name))
    for text in first, first + more, first, "":
        reused_by(prompts, text, allowed_special="all")


@pytest.mark.parametrize("name", [name for name in chats.REAL if name != "general"])
def test_it_resumes_inside_a_message(name):
    enc = chats.encoding(name)
    prompts, text = PromptEncoder(enc), " ".join("".join(samples.english()[:8]).split())
    assert reused_by(prompts, text) == 0
    assert reused_by(prompts, text) == enc.count(text)
    assert reused_by(prompts, text + " More.") >= enc.count(text) - 8
    assert reused_by(prompts, text[:10_000] + "an edit") >= enc.count(text[:8_900])


def test_the_general_path_resumes_at_special_tokens():
    enc = chats.encoding("general")
    prompts, first = PromptEncoder(enc), f"{START}user\n{samples.english()[0]}"
    assert enc.path == "general"
    prompts.encode(f"{first}{END}\n{START}assistant\n" + "Well. " * 5, allowed_special="all")
    reused = reused_by(prompts, f"{first}{END}\n{START}assistant\nNo.", allowed_special="all")
    assert reused >= enc.count(first, allowed_special="all")


def test_interleaved_conversations_share_their_beginning(enc):
    prompts, system = PromptEncoder(enc), "".join(samples.english()[:20])
    texts = [f"{system} User {i}:" for i in range(30)]
    for turn in range(3):
        for i in range(30):
            earlier, texts[i] = texts[i], f"{texts[i]} turn {turn} of {i}."
            assert reused_by(prompts, texts[i]) >= (enc.count(earlier) - 10 if turn or i else 0)
    assert prompts.cache_info().bytes < 8 * len(system)


def test_options_do_not_share_ids():
    prompts = PromptEncoder(chats.encoding("roberta"))
    for allowed in (), "all", {"<s>"}, ["</s>"]:
        for template in False, True:
            reused_by(prompts, "one <s> two </s> three", allowed_special=allowed, add_special_tokens=template)


def test_results_belong_to_the_caller(enc):
    prompts = PromptEncoder(enc)
    for _ in range(2):
        array = prompts.encode_to_numpy("one two three")
        assert array.dtype == np.uint32 and array.tolist() == enc.encode("one two three")
        array[:] = 0


def test_store_false_keeps_nothing(enc):
    prompts = PromptEncoder(enc)
    prompts.encode("one two three", store=False)
    assert prompts.cache_info() == (1, 3, 0, 0, 0, 0)


def test_forget_takes_the_turns_that_lead_to_the_prompt_alone(enc):
    prompts = PromptEncoder(enc)
    for text in "a b", "a b c d", "a b c d e f", "a b x y":
        prompts.encode(text)
    assert not prompts.forget("a b c") and not prompts.forget("a b c d e f g")
    assert prompts.forget("a b c d e f") and not prompts.forget("a b c d")
    assert prompts.cache_info().prompts == 2
    assert prompts.forget("a b x y")
    assert prompts.cache_info()[3:] == (0, 0, 0)
    prompts.encode("a b")
    prompts.clear()
    assert reused_by(prompts, "a b") == 0


def test_the_least_recently_used_goes_first(enc):
    prompts, documents = PromptEncoder(enc, max_bytes=50_000), samples.english()
    prompts.encode(documents[0])
    for document in documents[1:30]:
        prompts.encode(document)
        assert reused_by(prompts, documents[0]) == enc.count(documents[0])
    prompts.encode("".join(documents[30:60]))  # too large to keep, so it pushes out nothing
    prompts.encode("😀 the the the the" * 1000)
    assert reused_by(prompts, documents[29]) == enc.count(documents[29])
    assert reused_by(prompts, documents[1]) < 10


@pytest.mark.parametrize("length", [0, 2000])
def test_the_budget_bounds_real_memory(enc, length):
    prompts, document = PromptEncoder(enc, max_bytes=300_000), samples.english()[1][:length]
    prompts.remember_reply(prompts.encode("warm up"), [64])
    gc.disable()
    tracemalloc.start()
    try:
        for i in range(250):
            text = f"{i} {document}"
            prompts.remember_reply(prompts.encode_to_numpy(text), [64, 65], scope=f"user {i}")
            prompts.encode_to_numpy(text + "ab more", scope=f"user {i}")
        assert 100_000 < tracemalloc.get_traced_memory()[0] < 300_000
        del prompts
        assert tracemalloc.get_traced_memory()[0] < 100_000  # Python 3.10's free lists keep 80 kB
    finally:
        tracemalloc.stop()
        gc.enable()


def test_a_deep_tree_is_freed_without_recursion():
    run = None
    for i in range(300_000):
        run = Run(run, i, b"\1\0\0\1")
    out = np.zeros(run.count, np.uint32)
    run.read(out, len(out))
    assert (out == 0x01000001).all()
    del run


@pytest.mark.parametrize(
    "text", ["a" * 300_000, " " * 300_000, "1a" * 50_000], ids=["letters", "spaces", "words"]
)
def test_text_with_no_usable_cut(text):
    prompts = PromptEncoder(chats.encoding("pythia"))
    assert reused_by(prompts, text) == reused_by(prompts, text + "b") == 0


def test_threads_share_it_while_it_evicts(enc):
    prompts, interval = PromptEncoder(enc, max_bytes=40_000), sys.getswitchinterval()

    def chat(seed):
        rng, text = random.Random(seed % 2), "Hello."
        converse(rng, enc, prompts, 100)
        for _ in range(40):
            ids, reply = prompts.encode(text, scope=seed % 3), chats.message(rng, enc)
            assert enc.decode(ids) == text
            prompts.remember_reply(ids, chats.in_pieces(rng, enc, reply), scope=seed % 3)
            text += reply + " And?"

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(chat, range(6)))
    finally:
        sys.setswitchinterval(interval)
    prompts._store.trim(0)
    assert prompts.cache_info()[3:] == (0, 0, 0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_fork_while_the_lock_is_held(enc):
    prompts = PromptEncoder(enc)
    prompts.encode("one two")
    with prompts._lock:
        if (child := os.fork()) == 0:
            os._exit(prompts._lock.locked() or prompts.encode("one two three") != enc.encode("one two three"))
    assert os.waitpid(child, 0)[1] == 0


def test_a_pickle_starts_empty():
    prompts = PromptEncoder(encodings.small(b"ab"), max_bytes=5000)
    prompts.encode("ab ab")
    twin = pickle.loads(pickle.dumps(prompts))
    assert twin.cache_info().prompts == 0 and twin.encode("ab ab") == [256, 32, 256]
    twin.__setstate__({"format": 1, "encoding": encodings.small(), "max_bytes": 0})
    assert twin.encode("ab") == [97, 98] and twin.cache_info().bytes == 0
    with pytest.raises(fastbpe.UnsupportedError, match="format 2"):
        twin.__setstate__({"format": 2})


def test_bad_arguments(enc):
    with pytest.raises(TypeError, match="expected an Encoding"):
        PromptEncoder("gpt2")
    with pytest.raises(ValueError, match="max_bytes"):
        PromptEncoder(enc, max_bytes=-1)
    with pytest.raises(TypeError, match="scope must be hashable"):
        PromptEncoder(enc).encode("a", scope=[])
    for prompt in b"a", None, 7:
        with pytest.raises(TypeError, match="a prompt is a str or"):
            PromptEncoder(enc).encode(prompt)

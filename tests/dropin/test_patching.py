"""A patched tokenizer stays what it was: through changes, copies, pickles, saving and subclasses."""

import copy
import gc
import inspect
import json
import pickle
import subprocess
import sys
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import tiktoken
from datasets import Dataset
from datasets.fingerprint import Hasher
from tokenizers import decoders, models, normalizers
from transformers import AutoTokenizer, BatchEncoding, ByT5Tokenizer, NllbTokenizer, TokenizersBackend

import fastbpe
from fastbpe._dropin.hooks import Mark
from fastbpe._dropin.mirror import mirror_of
from tests.support import encodings
from tests.support.transformers_tokenizers import both, outcome, small

TEXT = "hello Hell<|end|> é"
FAST = ("fastbpe", "fastbpe", {})


def assert_same(ours, theirs):
    assert ours(TEXT) == theirs(TEXT)
    ids = [*theirs.encode(TEXT), 261]
    assert ours.decode(ids, skip_special_tokens=True) == theirs.decode(ids, skip_special_tokens=True)


def test_it_is_the_same_object_of_the_same_type():
    tokenizer = small()
    assert fastbpe.patch_tokenizer(tokenizer) is tokenizer
    assert type(tokenizer) is TokenizersBackend and type(tokenizer(TEXT)) is BatchEncoding
    assert "return_tensors" in inspect.signature(tokenizer.__call__).parameters
    assert "skip_special_tokens" in inspect.signature(tokenizer.decode).parameters


def test_the_usual_calls_never_reach_the_backend(monkeypatch):
    ours, theirs = both(small)
    fastbpe.patch_status(ours)
    everything = {"return_offsets_mapping": True, "return_special_tokens_mask": True, "return_length": True}
    for call in [
        lambda t: t(TEXT),
        lambda t: t.encode(TEXT, add_special_tokens=False),
        lambda t: t(
            [TEXT, "a"], padding=True, truncation=True, max_length=4, return_tensors="pt", **everything
        ),
        lambda t: t.apply_chat_template([{"role": "user", "content": TEXT}], return_tensors="pt").to("cpu"),
        lambda t: t.batch_decode(t([TEXT, "a"], padding=True, return_tensors="pt").input_ids, True),
        lambda t: t.decode(256),
    ]:
        expected = outcome(call, theirs)
        with monkeypatch.context() as patch:
            for method in "encode_batch", "decode":
                patch.setattr(type(ours.backend_tokenizer), method, None)
            assert outcome(call, ours) == expected != "TypeError"


@pytest.mark.parametrize("normalizer", [None, {"type": "NFC"}, {"type": "NFKC"}])
@pytest.mark.parametrize("text", ["hello", "he\u0301llo \ufb01"])
def test_a_subclass_of_str_is_text(normalizer, text):
    ours, theirs = both(small, normalizer=normalizer)
    for given in np.str_(text), [np.str_(text)]:
        for offsets in False, True:
            assert ours(given, return_offsets_mapping=offsets) == theirs(
                given, return_offsets_mapping=offsets
            )
    assert fastbpe.patch_status(ours) == FAST


def test_undoing():
    tokenizer = small()
    attributes = set(vars(tokenizer))
    fastbpe.patch_tokenizer(tokenizer)
    assert fastbpe.patch_tokenizer(tokenizer, undo=True) is tokenizer
    assert set(vars(tokenizer)) == attributes
    assert fastbpe.patch_status(tokenizer).encode == "original: it is not patched"
    tokenizer.add_tokens(["Hell"])
    assert 261 in fastbpe.patch_tokenizer(tokenizer).encode(TEXT)


def test_patch_transformers(tmp_path):
    before = small()
    before.save_pretrained(tmp_path)
    fastbpe.patch_transformers()
    try:
        during = AutoTokenizer.from_pretrained(tmp_path)
    finally:
        fastbpe.patch_transformers(undo=True)
    assert_same(during, before)
    assert [fastbpe.patch_status(one) == FAST for one in (before, during, small())] == [False, True, False]


def test_the_status_counts_what_was_declined():
    ours, theirs = both(small)
    for options in [{"text_pair": "b"}, {"text_pair": "c"}, {"return_overflowing_tokens": True}]:
        assert ours("a", **options) == theirs("a", **options)
    assert fastbpe.patch_status(ours).declined == {"text_pair": 2, "return_overflowing_tokens": 1}


class Reversing:
    def normalize(self, text):
        text.map(str.swapcase)


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("model", models.WordLevel({"?": 0}, "?"), "'WordLevel'"),
        ("normalizer", normalizers.Normalizer.custom(Reversing()), "written in Python"),
        ("decoder", None, "no decoder"),
    ],
)
def test_what_cannot_be_reproduced_goes_to_the_original(name, value, reason):
    pair = both(small)
    for tokenizer in pair:
        setattr(tokenizer.backend_tokenizer, name, value)
    assert_same(*pair)
    assert reason in fastbpe.patch_status(pair[0]).decode


def test_other_objects():
    in_python = fastbpe.patch_tokenizer(ByT5Tokenizer())
    assert fastbpe.patch_status(in_python).encode == "original: a ByT5Tokenizer is not backed by tokenizers"
    for mistaken, advice in [
        (small().backend_tokenizer, "Tokenizer: fastbpe.load"),
        ("gpt2", "str: pass what AutoTokenizer.from_pretrained returns"),
        (AutoTokenizer, "type: pass what"),
        (SimpleNamespace(tokenizer=in_python), "SimpleNamespace: pass its .tokenizer"),
        (encodings.small(library=tiktoken), "Encoding: use fastbpe.patch_tiktoken"),
        (None, "NoneType$"),
    ]:
        with pytest.raises(TypeError, match=f"expected a transformers tokenizer, not {advice}"):
            fastbpe.patch_tokenizer(mistaken)


CHANGES = {
    "a new token": lambda t, backend: t.add_tokens(["Hell"]),
    "a special token in the vocab": lambda t, backend: backend.add_special_tokens(["ll"]),
    "a special token again as a plain one": lambda t, backend: (
        t.add_tokens(["<|end|>"]),
        setattr(t, "split_special_tokens", True),
    ),
    "a template": lambda t, backend: setattr(t, "add_eos_token", True),
    "a normalizer": lambda t, backend: setattr(backend, "normalizer", normalizers.NFD()),
    "a step, in place": lambda t, backend: setattr(backend.pre_tokenizer, "add_prefix_space", True),
    "a decoder": lambda t, backend: setattr(backend, "decoder", decoders.Fuse()),
    "dropout": lambda t, backend: setattr(backend.model, "dropout", 1.0),
    "a model": lambda t, backend: setattr(backend, "model", models.BPE(backend.get_vocab(False), [])),
    "training": lambda t, backend: (backend.train_from_iterator([TEXT]), backend.model._clear_cache()),
    "a backend": lambda t, backend: (
        setattr(t, "_tokenizer", small(added_tokens=[])._tokenizer) or t.add_tokens("e")
    ),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_changes_are_followed_and_earlier_results_are_not_changed(change):
    def results(tokenizer):
        backend, earlier = tokenizer.backend_tokenizer, tokenizer(TEXT)
        before = earlier.input_ids, tokenizer.decode(earlier.input_ids)
        change(tokenizer, backend)
        after = tokenizer.encode(TEXT), tokenizer.decode(earlier.input_ids)
        assert after != before
        return after, earlier.tokens(), earlier.word_ids()

    ours, theirs = map(results, both(small))
    assert ours == theirs


def test_a_sequence_of_steps_that_is_changed_in_place():
    pair = both(small, normalizer={"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "NFC"}]})
    before = pair[0].encode(TEXT)
    pair[1].backend_tokenizer.normalizer[1] = normalizers.NFD()
    assert pair[0].encode(TEXT) == before
    pair[0].backend_tokenizer.normalizer[1] = normalizers.NFD()
    assert pair[0].encode(TEXT) == pair[1].encode(TEXT) != before


def test_word_ids_and_the_like_come_from_the_backend_when_asked_for():
    def results(tokenizer):
        texts = [TEXT, "he"]
        padded = tokenizer(texts, padding=True, truncation=True, max_length=6)
        texts.clear()
        whole = tokenizer(TEXT)
        copies = [pickle.loads(pickle.dumps(tokenizer("a b"))), copy.deepcopy(whole), tokenizer("c").copy()]
        return [
            [padded.tokens(1), padded[0].overflowing[0].ids, padded.word_ids(0), padded.n_sequences],
            [whole.char_to_token(7), whole.is_fast, type(whole.encodings), tokenizer.tokenize(TEXT)],
            [(one.tokens(), one.data) for one in copies],
            BatchEncoding({"a": 1}).is_fast,
        ]

    ours, theirs = map(results, both(small))
    assert ours == theirs


def test_an_assistant_mask():
    template = "{% for m in messages %}> {% generation %}{{ m.content }}{% endgeneration %}{% endfor %}"
    chat = [{"role": "assistant", "content": TEXT}] * 2
    options = {"chat_template": template, "return_assistant_tokens_mask": True}
    ours, theirs = (one.apply_chat_template(chat, **options) for one in both(small))
    assert ours == theirs and set(ours["assistant_masks"]) == {0, 1}


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))])
def test_copies_are_patched_too(duplicate):
    originals = both(small)
    copies = list(map(duplicate, originals))
    for tokenizer in copies:
        tokenizer.add_tokens(["Hell"])
    assert_same(*copies)
    assert_same(*originals)
    assert fastbpe.patch_status(copies[0]) == FAST


def test_a_pickle_brings_the_patch_to_a_new_process():
    script = """
import pickle, sys
tokenizer = pickle.load(sys.stdin.buffer)
type(tokenizer.backend_tokenizer).encode_batch = None
print(tokenizer.encode("hello"))
"""
    data = pickle.dumps(fastbpe.patch_tokenizer(small()))
    done = subprocess.run([sys.executable, "-c", script], input=data, capture_output=True)
    assert done.stdout.strip() == b"[258, 111]", done.stderr


def test_the_pickled_mark_has_a_version():
    assert type(pickle.loads(b"cfastbpe._dropin.hooks\nMark\n(I1\ntR.")) is Mark
    with pytest.raises(ValueError, match="newer fastbpe"):
        pickle.loads(b"cfastbpe._dropin.hooks\nMark\n(I2\ntR.")


def test_datasets_map_with_processes():
    ours, theirs = both(small)
    fingerprint = Hasher.hash(ours)
    ours(TEXT, TEXT)
    assert Hasher.hash(ours) == fingerprint

    def encode(batch):
        return {**ours(batch["text"]), "way": [fastbpe.patch_status(ours).encode] * len(batch["text"])}

    texts = [TEXT * i for i in range(8)]
    mapped = Dataset.from_dict({"text": texts}).map(encode, batched=True, num_proc=2).to_dict()
    assert mapped == {"text": texts, **theirs(texts), "way": ["fastbpe"] * 8}


def test_the_same_files_are_saved(tmp_path):
    saved = []
    for i, tokenizer in enumerate(both(small)):
        tokenizer(TEXT, truncation=True, max_length=3)
        tokenizer.save_pretrained(tmp_path / str(i))
        saved.append({path.name: path.read_bytes() for path in (tmp_path / str(i)).iterdir()})
    assert saved[0] == saved[1] and json.loads(saved[0]["tokenizer.json"])["truncation"]["max_length"] == 3


class Shouting(TokenizersBackend):
    def _encode_plus(self, text, **options):
        return super()._encode_plus(text.upper(), **options)

    def _decode(self, token_ids, **options):
        return super()._decode(token_ids, **options) + "!"


def test_a_subclass_keeps_its_own_methods():
    ours, theirs = both(small, Shouting)
    assert_same(ours, theirs)
    assert ours.batch_decode([ours.encode("he")]) == ["HE!"]
    assert fastbpe.patch_status(ours) == FAST


def test_a_class_with_modes_for_input_and_target():
    def results(tokenizer):
        first = tokenizer("a", text_target="a")
        tokenizer._switch_to_target_mode()
        return first, tokenizer.encode("a"), tokenizer("a")

    vocab = {token: i for i, token in enumerate(["<s>", "<pad>", "</s>", "<unk>", "▁", "a"])}
    ours, theirs = map(results, both(NllbTokenizer, vocab, [], src_lang="eng_Latn", tgt_lang="fra_Latn"))
    assert ours == theirs and ours[1] == ours[0].labels != ours[2].input_ids


def test_a_method_that_is_replaced_on_the_object():
    tokenizer = fastbpe.patch_tokenizer(small())
    tokenizer._encode_plus = lambda *_, **__: {"input_ids": "encoded"}
    tokenizer._decode = lambda *_, **__: "decoded"
    assert (tokenizer.encode("a"), tokenizer.batch_decode([[1]])) == ("encoded", ["decoded"])


def test_a_class_that_is_swapped_in_later():
    ours = copy.copy(fastbpe.patch_tokenizer(small()))
    ours.__class__ = type("Cached", (Shouting,), {})  # as vLLM does
    assert_same(ours, small(Shouting))
    assert fastbpe.patch_status(ours) == FAST


def test_threads_share_a_tokenizer():
    def work():
        found.extend(ours.decode(ours(text).input_ids) for text in texts)

    ours, texts, found = fastbpe.patch_tokenizer(small()), [TEXT * i for i in range(200)], []
    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(found) == sorted(texts * 4)


def test_the_tables_are_freed_with_the_tokenizer():
    tokenizer = fastbpe.patch_tokenizer(small())
    tokenizer.decode(tokenizer(TEXT).input_ids)
    mirror = weakref.ref(mirror_of(tokenizer.backend_tokenizer))
    del tokenizer
    gc.collect()
    assert mirror() is None

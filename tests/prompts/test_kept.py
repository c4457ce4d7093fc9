"""PackedIds, filter_by_length, and samples that keep their ids."""

import array
import copy
import dataclasses
import io
import pickle
import random
import tracemalloc
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pytest

import fastbpe
from fastbpe import KeepsIds, KeptPrompt, PackedIds, filter_by_length
from fastbpe._prompts import kept as kept_module
from tests.support import chats, encodings, samples, vocabularies

IDS = [5, 0, 70_000, 2**32 - 1, 5]


@pytest.fixture
def enc():
    return chats.encoding("cl100k_base")


@pytest.mark.parametrize(
    "make",
    [list, tuple, iter, PackedIds, np.array, pa.array, lambda ids: array.array("I", ids)]
    + [lambda ids, t=t: np.repeat(np.array(ids, t), 2)[::2] for t in ("u4", ">u4", "u8", "O")],
)
def test_packed_from_any_sequence(make):
    assert PackedIds(make(IDS)).tolist() == IDS
    assert PackedIds(make([])).tolist() == []


def test_packed_is_a_sequence():
    ids = PackedIds(IDS)
    assert isinstance(ids, Sequence) and len(ids) == 5 and ids.nbytes == 20 and not PackedIds()
    assert list(ids) == [ids[i] for i in range(5)] == [ids[np.int64(i)] for i in range(-5, 0)] == IDS
    assert list(reversed(ids)) == IDS[::-1] and 70_000 in ids and 6 not in ids and "a" not in ids
    assert (ids.count(5), ids.index(5), ids.index(5, 1)) == (2, 0, 4)
    for part in slice(1, 3), slice(None, None, -2), slice(4, 1), slice(-99, 99):
        assert ids[part] == PackedIds(IDS[part])
    for index in 5, -6, 2**70:
        with pytest.raises(IndexError):
            ids[index]
    assert repr(ids[:2]) == "PackedIds([5, 0])" and repr(PackedIds(range(99))).startswith(
        "<PackedIds: 99 ids"
    )


def test_packed_is_a_value():
    ids = PackedIds(IDS)
    assert ids == PackedIds(IDS) == IDS and ids != PackedIds(IDS[1:]) and ids != IDS[1:]
    assert {ids: 1}[PackedIds(IDS)] == 1
    assert copy.copy(ids) is ids and copy.deepcopy([ids])[0] is ids
    ids.tolist().clear()
    ids.__init__([1])
    source = np.array(IDS, np.uint32)
    twin, source[:] = PackedIds(source), 0
    assert ids == twin == IDS


def test_packed_is_a_read_only_buffer():
    ids = PackedIds(IDS)
    view, values = memoryview(ids), np.asarray(ids)
    assert (view.readonly, view.format, view.shape) == (True, "I", (5,))
    assert values.dtype == np.uint32 and values.tolist() == IDS and np.shares_memory(values, np.asarray(ids))
    with pytest.raises(ValueError):
        values.flags.writeable = True
    with pytest.raises(TypeError):
        io.BytesIO(bytes(20)).readinto(ids)
    with pytest.raises(TypeError):
        ids[0] = 1


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        ([1, -1], OverflowError, "item 1 is -1"),
        (np.array([1, 2**32]), OverflowError, "item 1 is 4294967296"),
        ([1, 2.0], TypeError, "item 1 is a float"),
        (np.array([1.0]), TypeError, "float64"),
        (np.zeros((2, 2), int), ValueError, "one row"),
        ("12", TypeError, "not str"),
        (b"\1\0\0\0", TypeError, "not bytes"),
        ({1, 2}, TypeError, "not set"),
        (None, TypeError, "not iterable"),
    ],
)
def test_packed_refuses(values, error, message):
    with pytest.raises(error, match=message):
        PackedIds(values)


def test_pickles():
    frozen = (
        b"cfastbpe\nKeptPrompt\n(K\x03cbuiltins\ngetattr\n(cfastbpe\nPackedIds\nV_restore\ntR"
        b"(K\x01C\x08\x07\x00\x00\x00\x00\x01\x00\x00tRtR."
    )
    item = KeptPrompt(3, PackedIds([7, 256]))
    assert pickle.loads(frozen) == pickle.loads(pickle.dumps(item)) == item
    assert b"_core" not in pickle.dumps(item)
    with pytest.raises(fastbpe.UnsupportedError, match="format 2"):
        pickle.loads(frozen.replace(b"K\x01", b"K\x02"))


def test_packer_takes_packed(enc):
    kept = filter_by_length(enc, ["", *samples.english()[:5]], 1000)
    packed, lists = (
        [batch["input_ids"].tolist() for batch in fastbpe.Packer(rows, batch_size=2, seq_len=64, eos=0)]
        for rows in ([item.ids for item in kept], [item.ids.tolist() for item in kept])
    )
    assert packed == lists and len(packed) > 10


def test_decode_takes_packed(enc):
    assert enc.decode(PackedIds(enc.encode("one two"))) == "one two"


@pytest.mark.parametrize("name", ["cl100k_base", "pythia", "roberta", "mistral_sp", "general"])
def test_filter_equals_encoding_each(name, monkeypatch):
    monkeypatch.setattr(kept_module, "_BATCH_CHARACTERS", 3000)
    enc, rng = chats.encoding(name), random.Random(name)
    texts = [*(chats.message(rng, enc) for _ in range(100)), "", "-" * 1000, "a\ud800"]
    for options in {}, {"allowed_special": "all", "add_special_tokens": True}:
        rows = [chats.fresh(enc, text, **options) for text in texts]
        for most in 0, 1, len(rows[0]), len(rows[-2]), 10**30:
            kept = filter_by_length(enc, iter(texts), most, **options)
            assert [(k.index, k.ids) for k in kept] == [(i, r) for i, r in enumerate(rows) if len(r) <= most]


@pytest.mark.parametrize("wrap", [list, pa.array, np.array, lambda texts: [text.encode() for text in texts]])
def test_filter_against_tiktoken(enc, wrap):
    texts = samples.english()[:10] + samples.chinese()[:10]
    rows = vocabularies.tiktoken_oracle("cl100k_base").encode_ordinary_batch(texts)
    expected = [KeptPrompt(i, PackedIds(row)) for i, row in enumerate(rows) if len(row) <= 720]
    assert filter_by_length(enc, wrap(texts), 720) == expected and 0 < len(expected) < 20


@pytest.mark.parametrize("name", ["cl100k_base", "pythia", "mistral_sp", "general"])
def test_filter_gives_up_early(name):
    enc = chats.encoding(name)
    before = sum(enc.cache_info()[:2])
    assert filter_by_length(enc, ["many words " * 500_000], 100) == []
    assert sum(enc.cache_info()[:2]) - before < 10_000


def test_only_kept_ids_hold_memory(enc):
    texts = [text[: 3000 if i % 2 else 800] for i, text in enumerate(samples.english() * 8)]
    tracemalloc.start()
    try:
        kept = filter_by_length(enc, texts, 400)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert len(texts) / 3 < len(kept) < len(texts) * 2 / 3
    assert 0 < held - sum(item.ids.nbytes for item in kept) < 150 * len(kept)


def test_filter_names_what_is_wrong(enc):
    with pytest.raises(TypeError, match="document 1: expected str"):
        filter_by_length(enc, ["a", None], 5)
    with pytest.raises(ValueError, match="document 1 is not valid UTF-8 at byte offset 2"):
        filter_by_length(enc, ["a", b"ab\xff"], 5)
    with pytest.raises(TypeError, match="put it in a list"):
        filter_by_length(enc, "one text", 5)
    with pytest.raises(ValueError, match="max_length"):
        filter_by_length(enc, [], -1)


def sample_class(name, **options):
    fields = [("prompt", str), ("notes", list, dataclasses.field(default_factory=list))]
    made = globals()[name] = dataclasses.make_dataclass(name, fields, bases=(KeepsIds,), **options)
    made.__module__ = __name__
    return made


@pytest.fixture(
    params=[
        sample_class("Plain"),
        sample_class("Frozen", frozen=True),
        sample_class("Slotted", slots=True),
        sample_class("FrozenSlotted", frozen=True, slots=True),
    ]
)
def sample(request, enc):
    sample = request.param(f"one two{chats.END}")
    sample.keep_ids(enc, sample.prompt, PackedIds([1, 2, 3]))  # false ids, to tell them from new ones
    return sample


def test_siblings_share_the_ids(enc, sample):
    ids, sibling = sample.ids_for(enc, sample.prompt), copy.deepcopy(sample)
    assert ids == [1, 2, 3] and sibling == sample and sibling.notes is not sample.notes
    assert sibling.ids_for(enc, sibling.prompt) is ids
    assert copy.copy(sample).ids_for(enc, sample.prompt) is ids and copy.copy(sample).notes is sample.notes
    assert sibling.ids_for(enc, "other") is sibling.ids_for(enc, "other") == enc.encode("other")
    assert sample.ids_for(enc, sample.prompt) is ids


def test_a_sample_that_refers_to_itself(sample):
    sample.notes.append(sample)
    sibling = copy.deepcopy(sample)
    assert sibling.notes[0] is sibling


def test_the_ids_are_no_part_of_the_sample(enc, sample):
    assert dataclasses.asdict(sample) == {"prompt": sample.prompt, "notes": []}
    assert len(dataclasses.fields(sample)) == 2 and "ids" not in repr(getattr(sample, "__dict__", ""))
    pickles = [pickle.dumps(sample, protocol) for protocol in range(pickle.HIGHEST_PROTOCOL + 1)]
    assert not any(b"_ids" in data for data in pickles)
    for twin in dataclasses.replace(sample), *map(pickle.loads, pickles):
        assert twin == sample and twin.ids_for(enc, twin.prompt) == enc.encode_ordinary(sample.prompt)


def test_ids_are_never_stale(enc, sample):
    text = sample.prompt
    assert copy.copy(sample).ids_for(enc, text + "!") == enc.encode_ordinary(text + "!")
    assert copy.copy(sample).ids_for(encodings.small(), text) == list(text.encode())
    assert copy.copy(sample).ids_for(enc, text, allowed_special="all")[-1] == 100265
    assert copy.copy(sample).ids_for(enc, text, add_special_tokens=True) == enc.encode_ordinary(text)

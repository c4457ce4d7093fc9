"""Packing ids. Texts are in test_packer_texts.py."""

import array
import ctypes
import random
from collections import Counter, UserDict
from itertools import count, islice, pairwise

import numpy as np
import pyarrow as pa
import pytest

from fastbpe import Packer
from fastbpe._packing.batches import Filler, fit_rows
from tests.support.packing_reference import (
    pack,
    plain,
    positions_of,
    random_documents,
    random_layout,
    use_small_blocks,
)


def test_the_default_layout():
    options = {"max_tokens": 4, "flatten": True, "mask_documents": True, "drop_last": False, "eos": 9}
    first, second = Packer([[1, 2], [], [3, 4, 5]], **options)
    assert {key: np.asarray(value).tolist() for key, value in first.items()} == {
        "input_ids": [[1, 2, 3, 4]],
        "labels": [[2, 9, 4, 5]],
        "position_ids": [[0, 1, 0, 1]],
        "document_ids": [[0, 0, 1, 1]],
        "cu_seqlens": [0, 2, 4],
        "max_seqlen": 2,
    }
    assert second["input_ids"].tolist() == [[5, 9, 9, 9]]
    assert second["labels"].tolist() == [[9, -100, -100, -100]]
    assert second["position_ids"].tolist() == [[2, 0, 1, 2]]


def test_batches_equal_the_reference(monkeypatch):
    use_small_blocks(monkeypatch)
    rng = random.Random(0)
    for _ in range(400):
        documents = random_documents(rng, rng.randrange(40))
        options = random_layout(rng)
        options.update(labels=rng.choice(["shifted", "unshifted"]), drop_last=rng.random() < 0.5, pad=7)
        options.update(overlong=rng.choice(["split", "split", "truncate", "drop"]))
        bos, eos, masked = rng.choice([[], [0]]), rng.choice([[], [2**32 - 1]]), rng.random() < 0.3
        masks = [[rng.random() < 0.5 or not masked for _ in ids] for ids in documents]
        packer = Packer(
            [{"input_ids": ids, "mask": mask} for ids, mask in zip(documents, masks, strict=True)],
            **{"bos": next(iter(bos), None), "eos": next(iter(eos), None), **options},
            mask_field="mask" if masked else None,
        )
        documents = [bos + ids + eos for ids in documents]
        masks = [[0] * len(bos) + mask + (mask[-1:] or [0]) * len(eos) for mask in masks] if masked else None
        batches = list(packer)
        assert plain(batches) == plain(pack(documents, masks=masks, **options)), options

        stats = packer.stats
        lengths = list(map(len, positions_of(documents, None, options["labels"] == "shifted")))
        lost = stats["truncated_tokens"] + stats["dropped_tokens"] + stats["leftover_tokens"]
        assert stats["tokens"] + lost == sum(lengths)
        assert stats["tokens"] + stats["padding"] == sum(batch["labels"].size for batch in batches)
        assert (stats["batches"], stats["empty_documents"]) == (len(batches), lengths.count(0))
        if not options["drop_last"]:
            assert stats["documents"] + stats["empty_documents"] + stats["dropped_documents"] == len(lengths)


def pieces_of(batch):
    bounds = batch["cu_seqlens"] if "cu_seqlens" in batch else batch["cu_seq_lens_q"]
    columns = [batch[key][0].tolist() for key in ("input_ids", "labels")]
    return [(a, *(tuple(column[a:b]) for column in columns)) for a, b in pairwise(bounds.tolist()) if a < b]


@pytest.mark.parametrize("labels", ["shifted", "unshifted"])
@pytest.mark.parametrize("overlong", ["split", "truncate", "drop"])
@pytest.mark.parametrize(("row", "max_pieces"), [(1, None), (7, None), (32, None), (32, 9), (70_000, None)])
def test_best_fit_keeps_documents_whole(monkeypatch, labels, overlong, row, max_pieces):
    use_small_blocks(monkeypatch)
    rng, shifted = random.Random(row), labels == "shifted"
    documents = random_documents(rng, 300, longest=50)
    masks = [[rng.random() < 0.7 for _ in ids] for ids in documents]
    expected = Counter()
    for cells in positions_of(documents, masks, shifted):
        starts = range(0, len(cells), row)
        for start in starts if len(starts) < 2 else {"split": starts, "truncate": [0], "drop": []}[overlong]:
            inputs, targets, _ = zip(*cells[start : start + row], strict=True)
            expected[inputs, targets if shifted else (-100, *targets[1:])] += 1
    packer = Packer(
        [{"input_ids": ids, "mask": mask} for ids, mask in zip(documents, masks, strict=True)],
        **{"batch_size": 3, "seq_len": row, "flatten": True, "mask_documents": True, "mask_field": "mask"},
        **{"strategy": "best_fit", "overlong": overlong, "labels": labels, "max_pieces": max_pieces},
        **{"drop_last": False, "pad": 50_000},
    )
    found, padding = Counter(), 0
    for start, inputs, targets in (piece for batch in packer for piece in pieces_of(batch)):
        assert start % row + len(inputs) <= row
        if inputs[0] == 50_000:
            assert (set(inputs), set(targets), (start + len(inputs)) % row) == ({50_000}, {-100}, 0)
            padding += len(inputs)
        else:
            found[inputs, targets] += 1
    assert found == expected
    assert packer.stats["padding"] == padding


def test_rows_are_finished_with_the_best_pair():
    # Taking the largest that fits would need a third row.
    assert fit_rows(np.array([5, 4, 4, 3, 2, 2]), 10, 10).tolist() == [0, 1, 1, 0, 0, 1]


@pytest.mark.parametrize(("labels", "bounds"), [("shifted", "cu_seqlens"), ("unshifted", "cu_seq_lens_q")])
def test_max_pieces_fixes_the_shape_and_loses_nothing(labels, bounds):
    documents = random_documents(random.Random(3), 200, longest=12)
    options = {"batch_size": 2, "seq_len": 16, "flatten": True, "mask_documents": True, "labels": labels}
    batches = list(Packer(documents, max_pieces=6, drop_last=False, pad=50_000, **options))
    assert {(batch[bounds].shape, batch[bounds].dtype.name, batch[bounds][-1]) for batch in batches} == {
        ((7,), "int32", 32)
    }
    inputs = [token for batch in batches for token in batch["input_ids"][0].tolist() if token != 50_000]
    assert inputs == [token for ids in documents for token in (ids[:-1] if labels == "shifted" else ids)]


def test_an_overlong_document_is_refused_on_request():
    options = {"batch_size": 1, "seq_len": 4, "overlong": "raise"}
    assert len(list(Packer([range(5)], **options))) == 1
    with pytest.raises(ValueError, match="document 1 needs 5 positions, but a row has 4"):
        list(Packer([range(5), range(6)], **options))


def test_every_kind_of_document():
    ids = [3, 1, 4, 1, 5]
    documents = [
        tuple(ids),
        array.array("I", ids),
        memoryview(array.array("H", ids)),
        (ctypes.c_uint32 * 5)(*ids),
    ]
    documents += [np.array(ids, dtype) for dtype in [*"bBhHiIlLqQO", ">u4"]]
    documents += [np.repeat(ids, 2)[::2], list(np.array(ids)), UserDict(input_ids=ids), pa.array(ids)]
    documents.append(np.frombuffer(b"\0" + np.array(ids, np.uint32).tobytes(), np.uint32, offset=1))
    for source in (documents, np.array([ids] * 3), pa.array([ids] * 3), pa.table({"input_ids": [ids] * 3})):
        batches = Packer(source, batch_size=1, seq_len=5, labels="unshifted")
        assert [batch["input_ids"].tolist() for batch in batches] == [[ids]] * len(source)


def test_a_generator_may_reuse_its_buffer_and_never_end():
    def documents():
        buffer = np.zeros(3, np.uint32)
        for number in count():
            buffer[:] = number
            yield buffer

    packer = Packer(documents(), batch_size=1, seq_len=2)
    assert [batch["labels"][0, 0] for _ in range(2) for batch in islice(packer, 3)] == list(range(6))


@pytest.mark.parametrize(
    ("document", "error", "message"),
    [
        ([1, -1], ValueError, "id -1 is not"),
        ([2**32], ValueError, "id 4294967296 is not"),
        ([2**70], ValueError, "id 1180591620717411303424 is not"),
        (np.array([1, -1], np.int16), ValueError, "id -1 is not"),
        (np.array([2**63], np.uint64), ValueError, "id 9223372036854775808 is not"),
        ([1.0], TypeError, "holds float"),
        (np.ones(2), TypeError, "holds float"),
        (np.ones(2, bool), TypeError, "holds bool"),
        ([[1, 2]], TypeError, "holds list"),
        (np.ones((1, 2), int), TypeError, r"shape \(1, 2\)"),
        (None, TypeError, "is NoneType"),
        (7, TypeError, "is int"),
        ({1, 2}, TypeError, "is set"),
        ({"text": "a", "id": 1}, ValueError, "no field 'input_ids'; the fields are 'text', 'id'"),
        ("text", TypeError, "give the Packer an encoding"),
    ],
)
def test_bad_documents(monkeypatch, document, error, message):
    use_small_blocks(monkeypatch)
    with pytest.raises(error, match=f"document 30.* {message}"):
        list(Packer([[1, 2]] * 30 + [document], batch_size=1, seq_len=2))


@pytest.mark.parametrize("mask", [[1], [1, 1, 1], [0, 2], [-100, 5], None, "ab", [[0, 1]], [[0], 1]])
def test_bad_masks(mask):
    with pytest.raises(ValueError, match="document 0: bad mask"):
        list(Packer([{"input_ids": [1, 2], "mask": mask}], batch_size=1, seq_len=2, mask_field="mask"))


def test_a_list_that_changes_while_it_is_read():
    class Clearing:
        def __index__(self):
            ids.clear()
            return 1

    ids = [Clearing(), *range(1000)]
    with pytest.raises(ValueError, match="changed"):
        list(Packer([ids], batch_size=1, seq_len=2))


@pytest.mark.parametrize(
    "options",
    [
        *({"seq_len": None}, {"seq_len": 0}, {"seq_len": 2.0}, {"batch_size": True}, {"seq_len": 2**30}),
        *({"max_tokens": 7}, {"flatten": True}, {"labels": "x"}, {"strategy": "x"}, {"overlong": "x"}),
        *({"eos": "<|endoftext|>"}, {"bos": -1}, {"pad": 2**32}, {"steps": -1}, {"encoding": "gpt2"}),
        *({"max_pieces": 8}, {"max_pieces": 3, "flatten": True, "labels": "unshifted"}, {"prefetch": -1}),
        {"max_tokens": 6, "strategy": "best_fit", "flatten": True, "mask_documents": True},
        *({"source": source} for source in ("a.jsonl", {"train": []}, 3)),
    ],
    ids=str,
)
def test_bad_options(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        Packer(**{"source": [], "batch_size": 2, "seq_len": 4, **options})


def test_steps_run_on_into_later_epochs():
    documents, options = random_documents(random.Random(4), 10), {"batch_size": 2, "seq_len": 5}
    assert plain(Packer(documents, steps=30, **options)) == plain(islice(pack(documents * 30, **options), 30))
    assert list(Packer(documents, steps=0, **options)) == []
    rows = Packer([[1], [2], [3]], batch_size=1, seq_len=2, labels="unshifted", strategy="best_fit", steps=4)
    assert [batch["input_ids"].tolist() for batch in rows] == [[[1, 2]], [[3, 0]]] * 2


@pytest.mark.parametrize("strategy", ["concat", "best_fit"])
@pytest.mark.parametrize("source", [list, lambda: [[1], []], lambda: [range(99)], lambda: iter([[1, 2, 3]])])
def test_steps_that_cannot_be_met_are_an_error(source, strategy):
    with pytest.raises(ValueError, match=r"ran out after . of 5 steps"):
        list(Packer(source(), batch_size=1, seq_len=2, steps=5, overlong="drop", strategy=strategy))


@pytest.mark.parametrize("piece", [(0, 4, 0), (-2, 1, 0), (0, 0, 0), (2**63 - 1, 2, 0)])
def test_the_filler_checks_its_bounds(piece):
    with pytest.raises(ValueError, match="outside"):
        Filler(4, 4, True, True, 0, 0).load(np.zeros(4, np.uint32), None, np.array([piece]), 0, 0)

"""encode_padded, and the rows behind it, against tokenizers' truncation and padding."""

import random

import numpy as np
import pyarrow as pa
import pytest
from tokenizers import Tokenizer

from fastbpe._encoding import encoding_internals
from fastbpe._encoding.padding import IdRows
from tests.support import samples, vocabularies
from tests.support.encodings import real, small

SIDES = ["left", "right"]


def test_rows_equal_those_of_tokenizers():
    encoding, rng = real("roberta"), random.Random(11)
    oracle = Tokenizer.from_file(str(vocabularies.path("roberta")))
    for _ in range(200):
        texts = [samples.tricky_text(rng, rng.randint(0, 8)) for _ in range(rng.randint(1, 5))]
        side, cut, template = rng.choice(SIDES), rng.choice(SIDES), rng.random() < 0.5
        limit, multiple = rng.choice([None, 3, 10]), rng.choice([1, 8])
        oracle.enable_padding(direction=side, pad_id=1, pad_to_multiple_of=multiple)
        oracle.enable_truncation(limit or 10**6, direction=cut)
        expected = oracle.encode_batch(texts, add_special_tokens=template)
        options = {"side": side, "truncation_side": cut, "multiple_of": multiple, "pad": "<pad>"}
        batch = encoding.encode_padded(texts, max_length=limit, add_special_tokens=template, **options)
        assert {name: (rows.dtype, rows.tolist()) for name, rows in batch.items()} == {
            "input_ids": (np.int64, [row.ids for row in expected]),
            "attention_mask": (np.int64, [row.attention_mask for row in expected]),
        }
        flat, (before, after) = encoding.encode_flat(texts), encoding_internals(encoding).template(template)
        options = {"pad_left": side == "left", "cut_left": cut == "left", "multiple_of": multiple, "pad": 1}
        rows = IdRows(flat.ids, flat.offsets, before=before, after=after, max_length=limit or -1, **options)
        for kind, name in {"ids": "ids", "special": "special_tokens_mask", "zeros": "type_ids"}.items():
            assert rows.lists(kind) == rows.array(kind).tolist() == [getattr(row, name) for row in expected]
        assert rows.lengths() == [sum(row.attention_mask) for row in expected]


def test_spans_move_with_their_ids():
    ids, offsets, spans = np.arange(4, dtype=np.uint32), np.array([0, 3, 4]), np.arange(8).reshape(4, 2)
    rows = IdRows(ids, offsets, after=(9,), max_length=3, cut_left=True, pad=7, pad_left=True, min_width=4)
    assert rows.lists("ids") == [[7, 1, 2, 9], [7, 7, 3, 9]]
    assert rows.span_lists(spans) == [[(0, 0), (2, 3), (4, 5), (0, 0)], [(0, 0), (0, 0), (6, 7), (0, 0)]]
    assert np.array_equal(rows.span_array(spans), rows.span_lists(spans))


def test_rows_that_are_not_padded():
    ids = np.arange(4, dtype=np.uint32)
    rows = IdRows(ids, np.array([0, 3, 4]), before=(9,))
    assert (rows.ragged, rows.lists("ids")) == (True, [[9, 0, 1, 2], [9, 3]])
    with pytest.raises(ValueError, match="different lengths"):
        rows.array("ids")
    assert IdRows(ids, None, max_length=2).array("ids").tolist() == [[0, 1]]


def test_examples():
    gpt2 = real("gpt2")
    assert gpt2.encode_padded([])["input_ids"].shape == (0, 0)
    assert gpt2.encode_padded(["", ""])["attention_mask"].shape == (2, 0)
    assert gpt2.encode_padded(pa.array(["a b", ""]), pad=60000)["input_ids"].tolist() == [
        [64, 275],
        [60000] * 2,
    ]
    assert small().encode_padded(["ab", b"a"], max_length=10**30)["input_ids"].tolist() == [[97, 98], [97, 0]]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"side": "top"}, ValueError, "side"),
        ({"truncation_side": None}, ValueError, "truncation_side"),
        ({"pad": "<none>"}, ValueError, "pad '<none>'"),
        ({"pad": -1}, ValueError, "pad"),
        ({"multiple_of": 0}, ValueError, "multiple_of"),
        ({"max_length": 1.5}, TypeError, "max_length"),
        ({"max_length": 1, "add_special_tokens": True}, ValueError, "max_length must be at least 2"),
        ({"texts": "one"}, TypeError, "put it in a list"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        real("roberta").encode_padded(**{"texts": ["a"], **options})

"""Loss masks from spans of characters, against the offsets of each text alone."""

import random

import numpy as np
import pytest

from fastbpe import Packer
from tests.support import samples
from tests.support.encodings import real


@pytest.mark.parametrize("name", ["roberta", "modernbert", "mistral_sp"])
@pytest.mark.parametrize("with_ids", [False, True])
def test_spans_in_any_form_beside_flags_and_ids(name, with_ids):
    enc, rng = real(name), random.Random(4)
    eos, before = enc.n_vocab - 1, enc.encode("", add_special_tokens=True)[:1]
    after = [*enc.encode("", add_special_tokens=True)[1:], eos]
    records, expected = [], []
    for _ in range(120):
        text = samples.tricky_text(rng, 12) + rng.choice(["", "e\u0301", "  "])
        ids, tokens = enc.encode_with_offsets(text)
        spans = [sorted(rng.choices(range(len(text) + 1), k=2)) for _ in range(rng.randrange(4))]
        flags = [any(a < b and a < end and start < b for a, b in spans) for start, end in tokens.tolist()]
        given = rng.choice([spans, tuple(map(tuple, spans)), np.array(spans, np.uint16), flags])
        framed = not (with_ids and ids and rng.random() < 0.3)
        flags[:1] = flags[:1] if framed else [False]  # nothing predicts a document's first id
        records.append({"input_ids": text, "mask": given} if framed else {"input_ids": ids, "mask": flags})
        ends = after if framed else [eos]
        expected += [-100] * framed * len(before)
        expected += [i if flag else -100 for i, flag in zip(ids, flags, strict=True)]
        expected += ends if flags[-1:] == [True] else [-100] * len(ends)
    options = {"eos": eos, "add_special_tokens": True, "mask_field": "mask", "labels": "unshifted"}
    (batch,) = Packer(records, encoding=enc, batch_size=1, seq_len=len(expected), **options)
    assert batch["labels"][0].tolist() == expected

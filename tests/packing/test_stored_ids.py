"""Which vocabularies may read stored shards, and resume a stored state."""

import json

import pytest

from fastbpe import Corpus, Mix, Packer, Rows, load, tokenize
from tests.support import hub_fixtures, small_vocabularies
from tests.support.documents import numbered, write
from tests.support.encodings import small

SHAPE = {"batch_size": 1, "seq_len": 8}


def inputs(packer):
    return [batch["input_ids"].tolist() for batch in packer]


def test_more_special_tokens_leave_shards_readable(tmp_path):
    text, longer = write(tmp_path / "a.jsonl", numbered(9)), load(small(), special_tokens={"<new>": 900})
    for name, encoding in {"old": small(), "new": longer}.items():
        tokenize(encoding, text, tmp_path / name, eos=0)
    old, new = Corpus(tmp_path / "old"), Corpus(tmp_path / "new")
    assert inputs(Packer(old, encoding=longer, **SHAPE)) == inputs(Packer(new, encoding=small(), **SHAPE))
    mix = Mix({"old": old, "new": new}, weights={"old": 1, "new": 1})
    assert len(Rows(mix, seq_len=8)) == 2 * len(Rows(old, seq_len=8))
    assert inputs(Packer(mix, **SHAPE))


def test_a_released_state_resumes_where_a_folder_is_now_read_otherwise(tmp_path):
    files = {"tokenizer.json": small_vocabularies.tokenizer_json(), "added_tokens.json": {"<x>": 261}}
    encoding = load(hub_fixtures.write(tmp_path, files))
    packer, resumed = (Packer(numbered(9), encoding=encoding, **SHAPE) for _ in range(2))
    next(batches := iter(packer))
    state = json.loads(json.dumps(packer.state_dict()))
    released = "7a862a2420795a81b517e24a1049c2b8e4c3913c137bbad09aebea86cdbd8f85"
    assert state["settings"]["vocabulary"] != released
    state["settings"]["vocabulary"] = released
    resumed.load_state_dict(state)
    assert inputs(resumed) == inputs(batches) != []
    with pytest.raises(ValueError, match="vocabulary was"):
        Packer(numbered(9), encoding=small(), **SHAPE).load_state_dict(state)

"""Tokenized datasets with `labels` and `attention_mask`, and DataFrames."""

import json
import random
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastbpe import Corpus, Packer
from tests.support.packing_reference import plain
from tests.support.row_texts import ONE_EACH, TEXTS, texts_of

ROW = {"input_ids": [5, 6, 7, 8, 0], "labels": [-100, -100, 7, 8, -100], "attention_mask": [1, 1, 1, 1, 0]}
CLEAN = {"input_ids": [5, 6], "labels": [5, 6], "attention_mask": [1, 1]}
SHAPE = {"batch_size": 1, "seq_len": 5, "labels": "unshifted"}


@pytest.fixture(params=["list", "arrays", "table", "frame", "dataset", "jsonl", "parquet"])
def source_of(request, tmp_path):
    import datasets
    import pandas

    def corpus(rows):
        path = tmp_path / f"{len(rows)}.{request.param}"
        if request.param == "parquet":
            pq.write_table(pa.Table.from_pylist(rows), path)
        else:
            path.write_text("\n".join(map(json.dumps, rows)))
        return Corpus(path, field="input_ids")

    return {
        "jsonl": corpus,
        "parquet": corpus,
        "list": list,
        "arrays": lambda rows: [{key: np.array(values) for key, values in row.items()} for row in rows],
        "table": pa.Table.from_pylist,
        "frame": pandas.DataFrame,
        "dataset": datasets.Dataset.from_list,
    }[request.param]


@pytest.mark.parametrize("name", ["labels", "attention_mask"])
def test_a_mask_that_is_not_used_is_reported(source_of, name):
    rows = [{key: row[key] for key in ("input_ids", name)} for row in (CLEAN, CLEAN, ROW)]
    with pytest.warns(UserWarning, match=f"mask_field='{name}'"):
        list(Packer(source_of(rows), **SHAPE))
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        list(Packer(source_of(rows[:2]), **SHAPE))
        list(Packer(source_of([{"input_ids": [1, 2], name: 0}]), **SHAPE))


def test_labels_work_as_the_mask_that_they_stand_for(source_of):
    (batch,) = Packer(source_of([ROW]), mask_field="labels", **SHAPE)
    assert batch["labels"].tolist() == [ROW["labels"]]

    rng, rows = random.Random(0), []
    for _ in range(200):
        ids = [rng.randrange(3) for _ in range(rng.randint(1, 6))]  # ids that look like flags too
        flags = [rng.randrange(2) for _ in ids]
        labels = [token if flag else -100 for token, flag in zip(ids, flags, strict=True)]
        rows.append({"input_ids": ids, "flags": flags, "labels": labels})
    batches = plain(Packer(source_of(rows), mask_field="labels", eos=9, **SHAPE))
    assert batches == plain(Packer(rows, mask_field="flags", eos=9, **SHAPE))


def test_shifted_labels_are_refused():
    with pytest.raises(ValueError, match=r"document 1: .* not shifted"):
        list(Packer([CLEAN, {"input_ids": [5, 6], "labels": [6, -100]}], mask_field="labels", **SHAPE))


def test_a_data_frame_gives_its_column():
    import pandas

    frame = pandas.DataFrame({"other": [object()] * 101, "text": TEXTS}, index=range(200, 99, -1))
    for texts in (frame, frame.astype({"text": object}), frame.astype({"text": "category"}), frame["text"]):
        assert texts_of(Packer(texts, field="text", **ONE_EACH)) == TEXTS
    with pytest.raises(ValueError, match="no field 'input_ids'; the fields are 'other', 'text'"):
        Packer(frame, **ONE_EACH)

"""ArrowEncoder. Its run under Ray Data is in test_ray.py."""

import pickle
from pathlib import Path

import pyarrow as pa
import pytest

import fastbpe
from tests.support import encodings
from tests.support.shards import EOS, as_stored, documents, expected


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.binary()])
def test_it_adds_a_column_to_tables_and_batches(kind):
    encode = pickle.loads(pickle.dumps(fastbpe.ArrowEncoder(encodings.real("gpt2"))))
    table = pa.table({"text": pa.array(documents(), kind), "number": range(len(documents()))})
    result = encode(pa.concat_tables([table[3:50], table[50:]]))
    assert result.schema.field("input_ids").type == pa.list_(pa.int32())
    assert result["input_ids"].to_pylist() == expected()[3:]
    assert result.drop_columns("input_ids") == table[3:]
    assert encode(result) == result
    assert encode(table.to_batches()[0][1:9])["input_ids"].to_pylist() == expected()[1:9]
    assert encode(table[:0]).schema == result.schema


def test_its_options():
    options = {"field": "body", "output": "ids", "keep_text": False, "bos": 1, "allowed_special": "all"}
    encode = pickle.loads(pickle.dumps(fastbpe.ArrowEncoder(encodings.real("gpt2"), **options)))
    assert encode(pa.table({"body": ["a<|endoftext|>", ""]})).to_pydict() == {"ids": [[1, 64, EOS], [1]]}
    with pytest.raises(ValueError, match="no field 'body'; the fields are 'text'"):
        encode(pa.table({"text": ["a"]}))
    with pytest.raises(ValueError, match="document 1 is null"):
        encode(pa.table({"body": ["a", None]}))
    with pytest.raises(TypeError, match='batch_format="pyarrow"'):
        encode({"body": ["a"]})
    with pytest.raises(ValueError, match="not an id"):
        fastbpe.ArrowEncoder(encodings.real("gpt2"), eos=10**6)


def test_in_datasets_map():
    import datasets
    from datasets.fingerprint import Hasher

    encode = fastbpe.ArrowEncoder(encodings.real("gpt2"), eos=EOS)
    before = Hasher.hash(encode)
    dataset = datasets.Dataset.from_dict({"text": documents()}).with_format("arrow")
    for processes in (None, 2):
        mapped = dataset.map(encode, batched=True, batch_size=50, num_proc=processes)
        assert mapped.with_format(None)[:]["input_ids"] == as_stored(expected(), "megatron")
    assert Hasher.hash(encode) == before  # or its cache would never be found again


def test_a_frozen_pickle_of_format_1():
    encode = pickle.loads((Path(__file__).parents[1] / "data" / "arrow-encoder-format-1.pickle").read_bytes())
    assert encode(pa.table({"text": ["hi"]}))["input_ids"].to_pylist() == [[104, 105, 256]]
    with pytest.raises(fastbpe.UnsupportedError, match="has format 2"):
        encode.__setstate__({"format": 2})

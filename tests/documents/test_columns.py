"""Parquet and Arrow files that are damaged, or far larger when decoded."""

import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastbpe import Corpus
from fastbpe._corpus.corpus import corpus_internals
from tests.support.documents import numbered, saved, write


def test_a_page_with_a_wrong_checksum_is_a_bad_record(tmp_path):
    texts, path = numbered(30), tmp_path / "a.parquet"
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(pa.table({"text": texts}), path, row_group_size=10, write_page_checksum=True, **plain)
    saved(tmp_path, path.name, path.read_bytes().replace(b"doc 15 ", b"dog 15 "))
    with pytest.raises(ValueError, match=r"a\.parquet, row 11: .* fails its checksum"):
        list(Corpus(path))
    ranks = [Corpus(path, on_error="skip", rank=rank, world_size=4) for rank in range(4)]
    assert [text for corpus in ranks for text in corpus] == texts[:10] + texts[20:]
    assert sum(corpus.skipped for corpus in ranks) == 10


@pytest.mark.parametrize("name", ["a.arrow", "a.arrows"])
@pytest.mark.parametrize("index", [1, None])
def test_a_null_in_a_dictionary_is_a_bad_record(tmp_path, name, index):
    path = write(tmp_path / name, pa.DictionaryArray.from_arrays([0, index, 2], ["a", None, "b"]))
    with pytest.raises(ValueError, match="row 2: field 'text' is null"):
        list(Corpus(path))
    assert list(Corpus(path, on_error="skip")) == ["a", "b"]


@pytest.mark.parametrize("name", ["a.parquet", "delta.parquet", "a.arrow"])
@pytest.mark.parametrize("where", [None, bool])
def test_repeated_values_are_decoded_a_block_at_a_time(tmp_path, name, where):
    column = pa.DictionaryArray.from_arrays([0] * 100 + [1] * 200, ["short", "a" * 500_000])
    path = write(tmp_path / name, column, rows=1000)
    if name == "a.parquet":  # read back as plain strings
        pq.write_table(pa.table({"text": column}), path, store_schema=False, compression="zstd")
    elif name == "delta.parquet":
        encoding = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
        pq.write_table(pa.table({"text": ["a" * 100_000] * 300}), path, **encoding)
    before, count = pa.total_allocated_bytes(), 0
    for unit in corpus_internals(Corpus(path, where=where)).units(1 << 30):
        for block in unit.blocks():
            assert pa.total_allocated_bytes() - before < 10_000_000
            count += len(block)
    assert count == 300


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.arrows", "a.jsonl", "a.csv"])
def test_a_file_that_shrinks_while_it_is_read(tmp_path, name):
    path = write(tmp_path / name, [f"{i} {'a' * 1000}" for i in range(3000)], rows=500)
    documents = iter(Corpus(path))
    next(documents)
    os.truncate(path, 100)
    with pytest.raises(ValueError, match=f"{name} has changed"):
        list(documents)


def test_an_arrow_stream_must_end_where_its_file_does(tmp_path):
    whole = write(tmp_path / "a.arrows", numbered(10)).read_bytes()
    with pytest.raises(ValueError, match="bytes after the end of its Arrow stream"):
        list(Corpus(saved(tmp_path, "a.arrows", whole + whole)))
    with pytest.warns(UserWarning, match="may be cut short: it has no end marker after its 10 rows"):
        assert list(Corpus(saved(tmp_path, "a.arrows", whole[:-8]))) == numbered(10)
    with pytest.raises(ValueError, match="damaged"):
        list(Corpus(saved(tmp_path, "a.arrows", whole[:-30])))

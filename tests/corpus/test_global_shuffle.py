"""The shuffle of a whole corpus."""

import random
import warnings
from itertools import islice

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastbpe import Corpus
from fastbpe._corpus.corpus import corpus_internals
from fastbpe._corpus.global_shuffle import Budget, GlobalShuffle
from tests.support.documents import NAMES, numbered, write
from tests.support.global_steps import use_small_windows


def stream(corpus, cursor=None):
    return GlobalShuffle(corpus_internals(corpus), Budget.of(1), None).stream(0, cursor, False)


def texts_of(blocks):
    return [text for _, block in blocks for text in block.documents()]


@pytest.mark.filterwarnings("ignore:this corpus cannot be shuffled well")
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_each_document_comes_once_from_any_cursor_and_storage(tmp_path, monkeypatch, name, shuffle):
    use_small_windows(monkeypatch)
    texts, remote = numbered(300), f"memory://{tmp_path.name}"
    for number, part in enumerate([texts[:5], [], texts[5:200], texts[200:]]):
        path = write(tmp_path / f"{number}{name}", part or ["one"])
        fsspec.filesystem("memory").pipe(f"{remote}/{path.name}", path.read_bytes())
    texts.insert(5, "one")
    corpus = Corpus(tmp_path, shuffle=shuffle)
    blocks = list(stream(corpus))
    assert sorted(texts_of(blocks)) == sorted(texts)
    assert (texts_of(blocks) != texts) == shuffle
    assert texts_of(stream(Corpus(remote, shuffle=shuffle))) == texts_of(blocks)
    for index, (cursor, _) in islice(enumerate(blocks), 0, None, 5):
        resumed = list(stream(corpus, cursor))
        assert texts_of(resumed) == texts_of(blocks[index:])
        assert [at for at, _ in resumed] == [at for at, _ in blocks[index:]]


def distance(kinds, step=256):
    """The mean total variation between a step's mix and the whole corpus's."""
    steps = np.eye(8)[kinds[: len(kinds) // step * step]].reshape(-1, step, 8).mean(axis=1)
    return abs(steps - steps.mean(axis=0)).sum(axis=1).mean() / 2


@pytest.mark.parametrize("name", ["a.jsonl.zst", "a.parquet"])
def test_a_sorted_corpus_is_mixed_in_a_window_of_a_fortieth(tmp_path, name):
    rng = random.Random(0)
    kinds = np.sort(rng.choices(range(8), [30, 20, 15, 10, 10, 5, 5, 5], k=40_000))
    texts = [f"{kind} {rng.randbytes(20 + 3 * kind).hex()}" for kind in kinds.tolist()]
    if name == "a.jsonl.zst":
        for number in range(64):
            write(tmp_path / f"{number:02}{name}", texts[number * 625 :][:625])
    else:
        write(tmp_path / name, texts, rows=625)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        read = texts_of(stream(Corpus(tmp_path, shuffle=True, shuffle_bytes=70_000)))
    assert sorted(read) == sorted(texts)
    assert distance([int(text[0]) for text in read]) < 1.3 * distance(rng.sample(kinds.tolist(), len(kinds)))


def test_one_long_compressed_file_is_warned_of(tmp_path):
    path = write(tmp_path / "a.jsonl.gz", numbered(3000))
    with pytest.warns(UserWarning, match=r"cannot be shuffled well: 100% of it, in .*a\.jsonl\.gz"):
        next(stream(Corpus(path, shuffle=True, shuffle_bytes=20_000)))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(texts_of(stream(Corpus(path, shuffle=True)))) == 3000  # it fits the window


def test_sixteen_row_groups_are_too_few(tmp_path):
    path = write(tmp_path / "a.parquet", numbered(3200), rows=200)
    with pytest.warns(UserWarning, match="cannot be shuffled well: 6% of it"):
        next(stream(Corpus(path, shuffle=True, shuffle_bytes=20_000)))


def test_small_row_groups_hold_little_more_than_their_text(tmp_path):
    rng = random.Random(0)
    texts = [rng.randbytes(500).hex() for _ in range(6400)]
    pq.write_table(pa.table({"text": texts}), path := tmp_path / "a.parquet", row_group_size=100)
    blocks, before = stream(Corpus(path, shuffle=True, shuffle_bytes=100_000)), pa.total_allocated_bytes()
    next(blocks)
    assert pa.total_allocated_bytes() - before < 1.5 * sum(map(len, texts))

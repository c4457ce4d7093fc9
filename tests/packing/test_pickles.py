"""A pickled Corpus or Packer is plain, versioned data, which names none of our private modules."""

import copy
import pickle
from pathlib import Path

import datasets
import fsspec
import pyarrow as pa
import pytest

import fastbpe
from fastbpe import Corpus, Packer
from tests.support.documents import NAMES, numbered, write
from tests.support.encodings import small
from tests.support.packing_reference import plain

FROZEN = Path(__file__).parents[1] / "data" / "loaders-format-1.pickle"
TEXTS = numbered(60)
OPTIONS = {"encoding": small(), "batch_size": 2, "seq_len": 50, "field": "text", "eos": 0}


def twin_of(original):
    data = pickle.dumps(original)
    assert b"fastbpe._" not in data
    return pickle.loads(data)


@pytest.mark.parametrize("name", NAMES)
def test_a_corpus_reads_the_files_that_it_had_found(tmp_path, name):
    write(tmp_path / name, TEXTS)
    corpus = Corpus(tmp_path, shuffle=True, seed=5, rank=1, world_size=2)
    corpus.set_epoch(3)
    expected = list(corpus)
    write(tmp_path / f"later-{name}", TEXTS)
    assert list(twin_of(corpus)) == expected != []


def test_a_corpus_keeps_its_options(tmp_path):
    (tmp_path / "a").write_text('{"body": "one"}\noops\n{"body": "two"}\n')
    corpus = twin_of(Corpus(tmp_path / "a", format="jsonl", field="body", on_error="skip"))
    assert (list(corpus), twin_of(corpus).skipped) == (["one", "two"], 1)
    (tmp_path / "b").write_text("1;2;3;4")
    (tmp_path / "c").write_text("x;y;z")
    mix = Corpus([tmp_path / "b", tmp_path / "c"], weights=[2, 1], separator=";")
    assert list(twin_of(mix)) == list(mix) != list("1234xyz")


def test_a_file_that_changed_after_the_pickle_is_refused(tmp_path):
    data = pickle.dumps(Corpus(write(tmp_path / "a.jsonl", TEXTS)))
    write(tmp_path / "a.jsonl", TEXTS[1:])
    with pytest.raises(ValueError, match="has changed since it was listed"):
        list(pickle.loads(data))


@pytest.mark.parametrize(
    "source",
    [
        lambda folder: TEXTS,
        lambda folder: pa.array(TEXTS),
        lambda folder: datasets.Dataset.from_dict({"text": TEXTS}),
        lambda folder: Corpus(write(folder / "a.jsonl", TEXTS), shuffle=True),
    ],
    ids=["list", "arrow", "dataset", "corpus"],
)
def test_a_packer_keeps_its_options_and_its_place(tmp_path, source):
    packer = Packer(source(tmp_path), **OPTIONS, strategy="best_fit", pad=7, labels="unshifted", steps=20)
    packer.set_epoch(2)
    expected = plain(twin_of(packer))
    batches = iter(packer)
    assert plain([next(batches)]) == expected[:1]
    state, twin = packer.state_dict(), twin_of(packer)
    assert (twin.state_dict(), twin.stats) == (state, packer.stats)
    assert plain(twin) == expected
    twin.load_state_dict(state)
    assert plain(twin_of(twin)) == plain(batches) == expected[1:]


def test_padding_that_is_no_id_of_the_encoding():
    ranks = {bytes([byte]): byte + 1 for byte in range(256)}
    encoding = fastbpe.Encoding("from 1", pat_str=".", mergeable_ranks=ranks, special_tokens={})
    (batch,) = twin_of(Packer(["abc"], encoding=encoding, batch_size=1, seq_len=3, drop_last=False))
    assert batch["input_ids"].tolist() == [[98, 99, 0]]


class NamedCorpus(Corpus):
    pass


class NamedPacker(Packer):
    pass


def test_subclasses_and_their_attributes(tmp_path):
    corpus = NamedCorpus(write(tmp_path / "a.jsonl", TEXTS))
    packer = NamedPacker(corpus, **OPTIONS)
    corpus._name, packer._name = "corpus", "packer"
    expected = plain(packer)
    for twin in twin_of(packer), copy.deepcopy(packer), copy.copy(packer):
        assert (type(twin), twin._name, twin.__getstate__()["source"]._name) == (
            NamedPacker,
            "packer",
            "corpus",
        )
        assert plain(twin) == expected


def test_later_formats_and_trainers_are_refused(tmp_path):
    for loader in Corpus(write(tmp_path / "a.jsonl", TEXTS)), Packer(TEXTS, **OPTIONS):
        with pytest.raises(fastbpe.UnsupportedError, match=f"{type(loader).__name__} has format 2"):
            loader.__setstate__(loader.__getstate__() | {"format": 2})
    with pytest.raises(TypeError, match="apply_merges"):
        pickle.dumps(fastbpe.Trainer(TEXTS))


def test_frozen_pickles_of_format_1():
    """The Packer had loaded the state after its first batch."""
    fsspec.filesystem("memory").pipe("/frozen/a.txt", b"abc;de;fgh;ij")
    corpus, packer, flat, prompts, cache, reuse = pickle.loads(FROZEN.read_bytes())
    assert list(corpus) == ["abc", "de", "fgh", "ij"]
    assert [bytes(batch["input_ids"][0].tolist()) for batch in packer] == [b"de\0f", b"gh\0i"]
    assert [ids.tolist() for ids in flat] == [[256], [97]] and prompts.encode("ab") == [256]
    assert (cache.misses, reuse.calls) == (2, 0)

"""Rows against the stored ids, laid out the slow and obvious way."""

import itertools
import json
import os
import pickle
import random
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import numpy as np
import pytest

import fastbpe
from fastbpe import Corpus, Mix, Rows
from fastbpe._shards import arrays
from tests.support import encodings
from tests.support.foreign_shards import EOS, LAYOUTS, by_megatron, random_documents, write_shard
from tests.support.packing_reference import plain
from tests.support.shard_fixtures import no_waiting_for_the_disk, out, text
from tests.support.shards import FORMATS, as_stored, expected, tokenize, write_lines

__all__ = ["no_waiting_for_the_disk", "out", "text"]

FROZEN = Path(__file__).parents[1] / "data" / "rows-format-1.pickle"


def counting(path, first, count):
    """A shard in which each id tells its place."""
    np.arange(first, first + count, dtype="<u2").tofile(path)
    return path


def firsts(rows):
    return [int(row["input_ids"][0]) for row in rows]


def reference(documents, seq_len, shifted, masked, delimiter_first):
    """Each row, and the document and offset of each of its inputs."""
    tokens = [(token, n, offset) for n, ids in enumerate(documents) for offset, token in enumerate(ids)]
    for start in range(0, len(tokens) - seq_len - shifted + 1, seq_len):
        inputs, targets = tokens[start : start + seq_len], tokens[start + shifted :][:seq_len]
        row = {"input_ids": [token for token, _, _ in inputs], "labels": [token for token, _, _ in targets]}
        numbers = [number for _, number, _ in inputs]
        if masked:
            row["labels"] = [token if offset or delimiter_first else -100 for token, _, offset in targets]
            if shifted:
                row["position_ids"] = [offset for _, _, offset in inputs]
                row["document_ids"] = [len(set(numbers[: i + 1])) - 1 for i in range(seq_len)]
            else:
                row["position_ids"] = [numbers[:i].count(numbers[i]) for i in range(seq_len)]
                row["labels"][0] = -100
        arrays = {key: np.array(values, np.int64) for key, values in row.items()}
        yield arrays, [(number, offset) for _, number, offset in inputs]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_rows_and_their_origins_are_those_of_the_reference(tmp_path, monkeypatch, layout, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(arrays, "_PROBE", rng.choice([1, 2, 7, 512]))
    shards = [[[1] * 40, *random_documents(rng, 30)], [[]], *(random_documents(rng, n) for n in (1, 2, 20))]
    shards = [write_shard(tmp_path / str(n), layout, documents) for n, documents in enumerate(shards)]
    documents = [ids for shard in shards for ids in shard]
    seq_len, shifted, masked = rng.choice([1, 3, 8, 30]), seed % 2, seed > 1
    options = {"labels": "shifted" if shifted else "unshifted", "mask_documents": masked}
    rows = Rows(tmp_path, seq_len=seq_len, shuffle=False, **options)
    wanted, places = zip(*reference(documents, seq_len, shifted, masked, layout == "llmc"), strict=True)
    assert plain(rows) == plain(wanted)
    shuffled = plain(Rows(tmp_path, seq_len=seq_len, seed=seed, **options))
    assert sorted(shuffled, key=str) == sorted(plain(wanted), key=str)

    for index, row in enumerate(wanted):
        found = []
        for piece in rows.origin(index):
            assert piece["start"] == len(found)
            stored = [token for ids in shards[int(Path(piece["shard"]).stem)] for token in ids]
            length = piece["length"]
            assert stored[piece["position"] :][:length] == row["input_ids"][len(found) :][:length].tolist()
            found += [(piece["document"], piece["offset"] + n) for n in range(length)]
        indexed = layout not in ("llmc", "nanogpt")
        assert found == [(number if indexed else None, offset) for number, offset in places[index]]


def test_as_many_megatron_sequences_as_documents_need_not_be_one_each(tmp_path):
    by_megatron(tmp_path / "a", [[[1], [2]], [], [], [[3], [4]]], np.uint16)
    rows = Rows(tmp_path, seq_len=1, shuffle=False, labels="unshifted")
    found = [(piece["document"], piece["offset"]) for index in range(4) for piece in rows.origin(index)]
    assert found == [(0, 0), (0, 1), (3, 0), (3, 1)]


@pytest.mark.parametrize("layout", ["megatron", "datatrove"])
def test_a_damaged_index_is_named_or_changes_no_input(tmp_path, layout):
    write_shard(tmp_path / "a", layout, [[1, 2, 3], [], [4], [5, 6, 7, 8, 9]])
    (index,) = [*tmp_path.glob("*.idx"), *tmp_path.glob("*.index")]
    sound, refusals = index.read_bytes(), 0
    for place, bit in itertools.product(range(len(sound)), (1, 128)):
        index.write_bytes(sound[:place] + bytes([sound[place] ^ bit]) + sound[place + 1 :])
        try:
            assert firsts(Rows(tmp_path, seq_len=2, shuffle=False, mask_documents=True)) == [1, 3, 5, 7]
        except ValueError as error:
            assert str(tmp_path) in str(error)
            refusals += 1
    assert refusals > len(sound)


@pytest.mark.parametrize("format", FORMATS)
def test_our_own_shards(text, out, format):
    tokenize(text, out, format=format, shard_size=60_000)
    documents = as_stored(expected(), format)
    rows = Rows(out, seq_len=500, shuffle=False)
    flat = [token for ids in documents for token in ids]
    assert np.concatenate([row["labels"] for row in rows]).tolist() == flat[1:][: 500 * len(rows)]
    assert len(rows) == (len(flat) - 1) // 500
    rows = Rows(Corpus(out), seq_len=500, mask_documents=True)
    for index in range(0, len(rows), 7):
        row = rows[index]
        assert {(values.dtype.name, values.shape) for values in row.values()} == {("int64", (500,))}
        pieces = [documents[at["document"]][at["offset"] :][: at["length"]] for at in rows.origin(index)]
        assert [token for ids in pieces for token in ids] == row["input_ids"].tolist()


def test_origins_lead_back_to_the_text(tmp_path, out):
    texts = {f"id-{number}": f"word {number} " * (number % 5) for number in range(60)}
    path = tmp_path / "text.jsonl"
    path.write_text("".join(json.dumps({"key": key, "text": text}) + "\n" for key, text in texts.items()))
    tokenize(path, out, id_field="key", shuffle=True, shard_size=100)
    rows, lines = Rows(out, seq_len=16), path.read_text()
    for index, row in enumerate(rows):
        for piece in rows.origin(index):
            assert piece["file"] == "text.jsonl"
            assert lines[piece["record"] :].startswith(f'{{"key": "{piece["id"]}"')
            ids = [*encodings.real("gpt2").encode(texts[piece["id"]]), EOS][piece["offset"] :]
            assert row["input_ids"][piece["start"] :][: piece["length"]].tolist() == ids[: piece["length"]]


def test_ids_with_no_known_delimiter_still_make_rows(tmp_path):
    path = counting(tmp_path / "a.bin", 0, 100)
    unknown = dict.fromkeys(["source", "document", "offset", "file", "record", "id"])
    assert Rows(path, seq_len=8, shuffle=False).origin(2) == [
        {"shard": str(path), "position": 16, "start": 0, "length": 8, **unknown}
    ]
    with pytest.raises(ValueError, match="give that id as the separator"):
        Rows(path, seq_len=8, mask_documents=True)[0]
    rows = Rows(Corpus(path, separator=18), seq_len=4, shuffle=False, mask_documents=True)
    assert rows[4]["position_ids"].tolist() == [16, 17, 18, 0]


def test_each_epoch_has_every_row_once_in_a_new_order(tmp_path):
    path, stored = counting(tmp_path / "a.bin", 0, 401), list(range(0, 400, 4))
    found = firsts(Rows(path, seq_len=4, length=350))
    epochs = [found[:100], found[100:200], found[200:300], firsts(Rows(path, seq_len=4, seed=1))]
    assert all(sorted(epoch) == stored for epoch in epochs)
    assert len({*map(tuple, epochs), tuple(stored)}) == 5
    assert firsts(Rows(path, seq_len=4, length=30)) == found[:30]
    assert firsts(Rows(path, seq_len=4, length=200, shuffle=False)) == stored * 2


def test_indexes(tmp_path):
    rows = Rows(counting(tmp_path / "a.bin", 0, 41), seq_len=4, labels="unshifted")
    assert plain([rows[-1], rows[np.int32(3)]]) == plain(rows.__getitems__([9, 3]))
    for index in 10, -11:
        with pytest.raises(IndexError, match=f"no row {index}: there are 10"):
            rows[index]
    row = rows[0]
    row["labels"][:] = -100
    assert row["input_ids"].tolist() == rows[0]["labels"].tolist()


@pytest.fixture
def sources(tmp_path):
    """100, 50 and 10 rows of 4. An id's ten-thousands tell its source."""
    sizes = {"a": (0, 401), "b": (10_000, 201), "c": (20_000, 41)}
    return {name: counting(tmp_path / f"{name}.bin", *size) for name, size in sizes.items()}


def names(rows):
    return ["abc"[first // 10_000] for first in firsts(rows)]


def test_a_mix_keeps_its_shares_and_each_source_its_own_epochs(sources):
    rows = Rows(Mix(sources, weights={"a": 0.6, "b": 0.3, "c": 0.1}), seq_len=4, length=1000)
    assert Counter(names(rows)) == {"a": 600, "b": 300, "c": 100}
    assert [rows.origin(index)[0]["source"] for index in range(1000)] == names(rows)
    of_b = [first for first in firsts(rows) if first // 10_000 == 1]
    assert sorted(of_b[:50]) == sorted(of_b[50:100]) == list(range(10_000, 10_200, 4))
    assert of_b[:50] != of_b[50:100]


def test_a_phase_added_to_a_schedule_keeps_the_rows_before_it_and_each_sources_place(sources):
    old = {name: sources[name] for name in "ab"}
    before = firsts(Rows(Mix(old, weights={"a": 1, "b": 1}), seq_len=4, length=100))
    schedule = [(0, {"a": 1, "b": 1}), (4 * 40, {"a": 3, "c": 1})]
    rows = Rows(Mix(sources, weights=schedule), seq_len=4, length=80)
    assert firsts(rows)[:40] == before[:40]
    assert Counter(names(rows)[40:]) == {"a": 30, "c": 10}
    assert [first for first in firsts(rows) if first < 10_000] == [
        first for first in before if first < 10_000
    ]


def test_the_length_of_a_mix(sources):
    def rows(length=None, weights={"a": 2, "b": 1, "c": 1}, **options):  # noqa: B006
        return Rows(Mix(sources, weights=weights, **options), seq_len=4, length=length)

    for options, most in [({}, 10), ({"max_epochs": 2.5}, 25), ({"max_epochs": {"c": 30}}, 300)]:
        length = len(rows(**options))
        assert names(rows(**options)).count("c") == most
        assert names(rows(length + 1))[-1] == "c"
    assert len(rows(100, max_epochs=3)) == 100
    with pytest.raises(ValueError, match=r"source 'c' is exhausted after 12\d of the 200 rows.* is 3"):
        rows(200, max_epochs=3)
    with pytest.raises(ValueError, match="give Rows a length"):
        rows(weights={"a": 1, "b": 1, "c": 0}, max_epochs={"c": 1})


def test_many_sources_share_a_budget_of_open_files_among_threads(tmp_path):
    sources = {str(n): counting(tmp_path / f"{n}.bin", 100 * n, 9) for n in range(150)}
    before = len(os.listdir("/dev/fd"))
    rows = Rows(Mix(sources, weights=dict.fromkeys(sources, 1)), seq_len=4, length=900)
    with ThreadPoolExecutor(4) as pool:
        assert plain(pool.map(rows.__getitem__, range(900))) == plain(rows)
    assert len(os.listdir("/dev/fd")) <= before + 64
    assert {first // 100 for first in firsts(rows)} == set(range(150))


def test_what_rows_cannot_read_is_refused_by_name(sources, tmp_path):
    a, b = sources["a"], sources["b"]
    for source, error, message in [
        (write_lines(tmp_path / "a.jsonl", ["text"]), ValueError, r"a\.jsonl is not one: write shards"),
        (Mix({"x": [[1, 2]]}, weights={"x": 1}), TypeError, "source 'x' is a list"),
        (Corpus([a, b], weights=[1, 2]), ValueError, "give Rows a Mix"),
        (Corpus(a, where=bool), ValueError, "has a where or a transform"),
        (Corpus(a, transform=lambda ids, rng: ids), ValueError, "has a where or a transform"),
        (Corpus(a, rank=0, world_size=2), ValueError, "one rank's share"),
        (
            Mix(sources, weights=dict.fromkeys("abc", 1)),
            ValueError,
            "'c' has 41 tokens, and one row needs 51",
        ),
    ]:
        with pytest.raises(error, match=message):
            Rows(source, seq_len=50)
    for name, value in ("seq_len", 0), ("length", -1), ("labels", "none"):
        with pytest.raises(ValueError, match=f"{name} must be"):
            Rows(a, **{"seq_len": 4, name: value})


def test_shards_of_two_vocabularies_are_refused(tmp_path):
    text = write_lines(tmp_path / "a.jsonl", ["some text"])
    tokenize(text, tmp_path / "one")
    fastbpe.tokenize(encodings.small(specials={"<end>": 256}), text, tmp_path / "two", eos=256)
    with pytest.raises(ValueError, match=r"two/.* another vocabulary than that of .*one/"):
        Rows([tmp_path / "one", tmp_path / "two"], seq_len=2)


def test_a_shard_that_shrinks_is_an_error(sources):
    rows = Rows(sources["a"], seq_len=4, shuffle=False)
    rows[0]
    os.truncate(sources["a"], 100)
    for copy in rows, None:
        with pytest.raises(ValueError, match=r"a\.bin has changed since it was listed"):
            (copy or pickle.loads(pickle.dumps(rows)))[99]


def test_a_frozen_pickle_of_format_1():
    """Its Mix has a schedule and a limit, and its one source is this file."""
    ids = np.array([1, 2, EOS, 3, 4, 5, 6, EOS], "<u2")
    fsspec.filesystem("memory").pipe("/frozen/train.bin", ids.tobytes())
    rows = pickle.loads(FROZEN.read_bytes())
    assert firsts(rows) == [1, 4, 4, 1, 1, 4, 4]
    assert rows[0]["labels"].tolist() == [-100, 2, EOS, -100]


def test_a_pickle_is_small_plain_and_versioned(sources):
    rows = Rows(Mix(sources, weights={"a": 1, "b": 2, "c": 3}), seq_len=4, seed=3, length=10**15)
    wanted = plain(rows.__getitems__([0, 1, 10**14]))
    data = pickle.dumps(rows)
    assert len(data) < 2000
    assert b"fastbpe._" not in data
    assert plain(pickle.loads(data).__getitems__([0, 1, 10**14])) == wanted
    with pytest.raises(fastbpe.UnsupportedError, match="Rows has format 2"):
        Rows.__new__(Rows).__setstate__({**rows.__getstate__(), "format": 2})


def test_a_trillion_tokens_need_little_memory_and_only_numpy(tmp_path):
    for number in range(100):
        with open(tmp_path / f"{number:03}.bin", "wb") as file:
            file.seek(2 * 10**10 - 4)
            file.write(np.array([number, EOS], "<u2").tobytes())
    script = """
import sys, tracemalloc, fastbpe
from fastbpe import Rows
tracemalloc.start()
rows = Rows(sys.argv[1], seq_len=1000, labels="unshifted")
for index in range(0, len(rows), 10**7):
    rows[index]
print(len(rows), Rows(sys.argv[1], seq_len=1000, labels="unshifted", shuffle=False)[-1]["labels"][-2])
print(tracemalloc.get_traced_memory()[1] < 10**7, *{"torch", "pyarrow", "fsspec"} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    for path in tmp_path.iterdir():
        path.unlink()
    assert (done.stderr, done.stdout.split()) == ("", ["1000000000", "99", "True"])

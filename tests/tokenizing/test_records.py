"""Filters, transforms, ids and origins, the split by a hash, and the shuffle."""

import gzip
import json
import random
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import xxhash

import fastbpe
from fastbpe._cli import main
from fastbpe._documents.files import stat
from fastbpe._shards.origins import stored_origins
from fastbpe._tokenizing import parts, shuffling, single_process
from tests.support import encodings
from tests.support.accidents import stopped_at_every_step
from tests.support.shards import (
    content,
    numbers_in,
    origins_in,
    read_back,
    shards_only,
    small_blocks,
    tokenize,
    write_lines,
    write_records,
)

FROZEN = Path(__file__).parents[1] / "data" / "shards-with-records-version-1"


def by_ranks(paths, out, **options):
    return [tokenize(paths, out, rank=rank, world_size=3, **options) for rank in range(3)][-1]


@pytest.fixture
def records(tmp_path):
    return write_records(tmp_path / "in" / "a.jsonl", range(3000))


def coin(text, rng):
    return f"{text} {rng.integers(2)}"


@pytest.mark.parametrize("where", [lambda record: record["even"], pc.field("even")])
def test_where_and_transform_give_the_documents_of_a_corpus(records, tmp_path, out, where):
    options = {"where": where, "transform": coin, "seed": 3}
    manifest = tokenize(records, out, **options)
    assert (manifest["documents"], manifest["filtered"], manifest["skipped"]) == (1500, 1500, 0)
    corpus = fastbpe.Corpus(records, **options)
    tokenize(write_lines(tmp_path / "texts.jsonl", list(corpus)), tmp_path / "plain")
    assert shards_only(out) == shards_only(tmp_path / "plain")
    assert by_ranks(corpus, tmp_path / "ranks") == manifest


def test_another_filter_or_seed_is_another_job(records, out):
    tokenize(records, out, where=lambda record: record["even"], transform=coin)
    for key, options in [
        ("where", {"where": lambda record: not record["even"], "transform": coin}),
        ("where", {"transform": coin}),
        ("transform seed", {"where": lambda record: record["even"], "transform": coin, "seed": 1}),
    ]:
        with pytest.raises(ValueError, match=rf"other settings \({key} was"):
            tokenize(records, out, **options)


@pytest.mark.parametrize("shuffle", [False, True])
def test_each_document_keeps_its_id_and_origin(tmp_path, out, shuffle):
    folder, wanted = tmp_path / "in", {}
    for number, name in enumerate(["a.jsonl", "b.jsonl.gz", "c.parquet", "sub/a.jsonl"]):
        numbers = range(100 * number, 100 * number + 100)
        lines = write_records(path := folder / name, numbers).read_bytes().splitlines(keepends=True)
        places = np.cumsum([0, *map(len, lines[:-1])]).tolist()
        if name.endswith(".gz"):
            path.write_bytes(gzip.compress(b"".join(lines)))
        elif name.endswith(".parquet"):
            pq.write_table(pa.Table.from_pylist(list(map(json.loads, lines))), path, row_group_size=30)
            places = range(100)
        for n, place in zip(numbers, places, strict=True):
            wanted[n] = {"input": number, "file": path.name, "record": place, "id": f"id-{n}"}
    options = {"id_field": "id", "shard_size": 500, "validation": 0.2, "shuffle": shuffle}
    manifest = tokenize(folder, out, **options)
    for split in ("train", "val"):
        assert origins_in(out, split) == [wanted[number] for number in numbers_in(out, split)]
    stored = stored_origins(stat(str(out / "train_000000.bin")), manifest, manifest["shards"][0])
    assert stored.read(3, 9) == [(line["file"], line["record"], line["id"]) for line in origins_in(out)[3:9]]
    by_ranks(folder, tmp_path / "ranks", **options)
    assert content(tmp_path / "ranks") == content(out)


@pytest.mark.parametrize("by", ["id", "content"])
def test_a_hash_keeps_a_document_in_its_split_whatever_is_added(records, tmp_path, out, by):
    options = {"validation": 0.1, "validation_by": by, "id_field": "id" if by == "id" else None}
    tokenize(records, out, **options)
    keys = [json.loads(line)["id" if by == "id" else "text"] for line in records.read_text().splitlines()]
    held_out = [n for n, key in enumerate(keys) if xxhash.xxh3_64_intdigest(key.encode()) < 0.1 * 2**64]
    assert numbers_in(out, "val") == held_out
    assert 250 < len(held_out) < 350
    write_records(records.with_name("0.jsonl"), range(3000, 3077))
    by_ranks(records.parent, tmp_path / "more", shuffle=True, **options)
    assert sorted(n for n in numbers_in(tmp_path / "more", "val") if n < 3000) == held_out
    assert sorted(numbers_in(tmp_path / "more") + numbers_in(tmp_path / "more", "val")) == list(range(3077))


@pytest.mark.parametrize("seed", range(4))
def test_the_shuffle_is_a_sort_by_random_keys_whatever_the_memory(tmp_path, out, monkeypatch, seed):
    rng = random.Random(seed)
    count, run_bytes = rng.choice([900, 1500]), rng.choice([2000, 6000])
    records = write_records(tmp_path / "a.jsonl", range(count))
    tokenize(records, tmp_path / "unshuffled", validation=0.1)
    small_blocks(monkeypatch, 3000)
    monkeypatch.setattr(parts, "SEGMENT_BYTES", run_bytes // 2)
    monkeypatch.setattr(shuffling, "RUN_BYTES", run_bytes)
    monkeypatch.setattr(shuffling, "MAX_FAN_IN", 2 + seed)
    held, sort = [], shuffling.sort
    monkeypatch.setattr(
        shuffling,
        "sort",
        lambda *call, **rest: (
            held.append(sum(s.stop - s.start for s in call[2].spans)) or sort(*call, **rest)
        ),
    )
    tokenize(records, out, shuffle=True, seed=seed, validation=0.1, shard_size=2000)
    order = np.argsort(np.random.PCG64(seed).random_raw(count)).tolist()
    for split in ("train", "val"):
        members = set(numbers_in(tmp_path / "unshuffled", split))
        assert numbers_in(out, split) == [number for number in order if number in members]
    assert max(held) < run_bytes / 10 < count


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_job_with_origins_can_stop_anywhere(tmp_path, out, monkeypatch, shuffle):
    small_blocks(monkeypatch, 300)
    for module, name in (parts, "SEGMENT_BYTES"), (shuffling, "RUN_BYTES"), (single_process, "SAVE_BYTES"):
        monkeypatch.setattr(module, name, 500)
    records, encoding = write_records(tmp_path / "a.jsonl", range(12)), encodings.small(specials={"<e>": 256})
    options = {"id_field": "id", "validation": 0.3, "validation_by": "id", "shuffle": shuffle}

    def run(out):
        fastbpe.tokenize(encoding, records, out, eos=256, shard_size=100, **options)

    run(out)
    assert stopped_at_every_step(run, str, tmp_path, content(out), stride=13 if shuffle else 5) > 60


def test_a_word_too_long_to_encode_is_a_bad_record(tmp_path, out):
    text = write_lines(tmp_path / "text.jsonl", ["a"] * 2000 + ["x" * (140 << 20), "b"])
    with pytest.raises(ValueError, match=r"text\.jsonl, line 2001: the document"):
        tokenize(text, out)
    manifest = tokenize(text, out, on_error="skip")
    assert (manifest["documents"], manifest["skipped"], read_back(out)[-1]) == (2001, 1, [65, 50256])


def make_frozen(inputs, out):
    encoding = encodings.small(specials={"<end>": 256})
    options = {"id_field": "id", "validation": 0.3, "validation_by": "id", "shuffle": True, "seed": 1}
    for name, numbers in ("a.jsonl", range(8)), ("b.jsonl", range(8, 14)):
        write_records(inputs / name, numbers)
        fastbpe.tokenize(encoding, inputs, out, eos=256, append=True, **options)


def test_a_frozen_folder_with_origins_a_shuffle_and_an_append(tmp_path, out):
    make_frozen(tmp_path / "in", out)
    assert content(out) == content(FROZEN)
    copy = shutil.copytree(FROZEN, tmp_path / "copy")
    make_frozen(tmp_path / "in", copy)
    assert (main(["verify", str(copy)]), content(copy)) == (0, content(FROZEN))

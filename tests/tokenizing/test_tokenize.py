"""What tokenize writes, and that it is the same however the work is done."""

import gzip
import json
import random
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash

import fastbpe
from fastbpe._encoding import encoding_internals
from fastbpe._tokenizing import ordered
from tests.support import encodings
from tests.support.documents import zstd
from tests.support.shards import (
    EOS,
    FORMATS,
    as_stored,
    content,
    data_files,
    documents,
    expected,
    parse,
    read_back,
    shards_only,
    tokenize,
    write_lines,
)


@pytest.mark.parametrize("format", FORMATS)
def test_shards_hold_tiktokens_ids_and_the_manifest_lists_them(text, out, format):
    manifest = tokenize(text, out, format=format, shard_size=50_000)
    shards = [parse(path, format) for path in data_files(out)]
    assert [ids for shard in shards for ids in shard] == as_stored(expected(), format)
    assert manifest == json.loads((out / "manifest.json").read_text())
    assert manifest["vocabulary"]["fingerprint"] == encoding_internals(encodings.real("gpt2")).fingerprint
    counts = [(len(shard), sum(map(len, shard))) for shard in shards]
    assert [(shard["documents"], shard["tokens"]) for shard in manifest["shards"]] == counts
    listed = {file["name"]: file["xxh128"] for shard in manifest["shards"] for file in shard["files"]}
    assert listed == {name: xxhash.xxh128_hexdigest(data) for name, data in shards_only(out).items()}


@pytest.mark.parametrize("seed", range(6))
def test_each_shard_takes_documents_until_the_next_would_not_fit(tmp_path, seed):
    rng = random.Random(seed)
    limit, lengths = rng.choice([1, 7, 20]), [rng.choice([0, 1, 6, rng.randrange(30)]) for _ in range(25)]
    shards = []
    for length in lengths:
        if not shards or sum(shards[-1]) + length + 1 > limit:
            shards.append([])
        shards[-1].append(length + 1)
    text = write_lines(tmp_path / "text.jsonl", [" a" * length for length in lengths])
    for rank, size in [(0, 1), (0, 2)]:
        tokenize(text, out := tmp_path / str(size), shard_size=limit, rank=rank, world_size=size)
        assert [list(map(len, parse(path, "megatron"))) for path in data_files(out)] == shards


def test_the_shards_follow_from_the_documents_alone(text, tmp_path, monkeypatch):
    options = {"shard_size": 40_000, "validation": 0.2}
    tokenize(text, tmp_path / "plain", num_threads=1, **options)
    monkeypatch.setattr(ordered, "BUDGET_PER_THREAD", 1000)
    tokenize(text, tmp_path / "threads", num_threads=5, **options)
    assert content(tmp_path / "threads") == content(tmp_path / "plain")

    lines, mixed = text.read_bytes().splitlines(keepends=True), tmp_path / "mixed"
    mixed.mkdir()
    (mixed / "a.jsonl.gz").write_bytes(gzip.compress(b"".join(lines[:50])))
    (mixed / "b.jsonl").write_bytes(b"")
    (mixed / "c.jsonl.zst").write_bytes(zstd.compress(b"".join(lines[50:90])))
    (mixed / "d.jsonl").write_bytes(b"\xef\xbb\xbf" + b"".join(lines[90:120]).replace(b"\n", b"\r\n\r\n"))
    pq.write_table(pa.table({"text": documents()[120:]}), mixed / "e.parquet", row_group_size=10)
    tokenize(mixed, tmp_path / "other", num_threads=3, **options)
    assert shards_only(tmp_path / "other") == shards_only(tmp_path / "plain")


@pytest.mark.parametrize(
    ("format", "size"), [("megatron", 2), ("llmc", 3), ("nanogpt", 5), ("datatrove", 20)]
)
def test_ranks_in_any_order_give_the_same_bytes(text, out, tmp_path, format, size):
    options = {"format": format, "validation": 0.1, "shard_size": None if format == "nanogpt" else 30_000}
    manifest = tokenize(text, tmp_path / "alone", **options)
    ranks = random.Random(size).sample(range(size), size)
    results = [tokenize(text, out, rank=rank, world_size=size, **options) for rank in ranks]
    assert (results[0], results[-1]) == (None, manifest)
    assert content(out) == content(tmp_path / "alone")


def test_ranks_at_the_same_time(text, tmp_path):
    tokenize(text, tmp_path / "alone", shard_size=90_000)
    for attempt in range(5):
        results, out = [], tmp_path / str(attempt)

        def run(rank, results=results, out=out):
            results.append(tokenize(text, out, shard_size=90_000, rank=rank, world_size=6, num_threads=1))

        threads = [threading.Thread(target=run, args=(rank,)) for rank in range(6)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert len(results) == 6
        assert any(results)
        assert content(out) == content(tmp_path / "alone")


def test_validation_takes_its_fraction_from_all_over(tmp_path, out):
    text = write_lines(tmp_path / "text.jsonl", [str(number) for number in range(20_000)])
    tokenize(text, out, format="nanogpt", validation=0.05)
    decode = encodings.real("gpt2").decode
    train, val = (
        [int(decode(ids[:-1])) for ids in parse(out / f"{n}.bin", "nanogpt")] for n in ("train", "val")
    )
    assert sorted(train + val) == list(range(20_000))
    assert (train, val) == (sorted(train), sorted(val))
    assert abs(len(val) - 1000) <= 3
    assert max(np.diff(val)) < 50
    assert 0.45 < np.mean(np.array(val) % 2) < 0.55


@pytest.mark.parametrize(
    ("largest", "types"),
    [
        (65_498, ["<u2", "<u2", "<u2", "<u2"]),
        (65_499, ["<i4", "<u2", "<u2", "<u2"]),
        (65_535, ["<i4", "<u2", "<u2", "<u2"]),
        (65_536, ["<i4", "<u4", None, "<u4"]),
    ],
)
def test_the_width_follows_the_largest_id_not_the_count(tmp_path, largest, types):
    encoding = encodings.small(specials={"<end>": largest})
    text = write_lines(tmp_path / "text.jsonl", ["ab", "", "c"])
    for format, dtype in zip(FORMATS, types, strict=True):
        if dtype is None:
            with pytest.raises(ValueError, match="up to 65535, but this vocabulary's go up to 65536"):
                fastbpe.tokenize(encoding, text, tmp_path / format, format=format, eos="<end>")
            continue
        fastbpe.tokenize(encoding, text, tmp_path / format, format=format, eos="<end>")
        wanted = as_stored([[97, 98], [], [99]], format, largest)
        assert parse(data_files(tmp_path / format)[0], format, dtype) == wanted
        assert read_back(tmp_path / format) == wanted


@pytest.mark.parametrize(
    ("name", "options", "ids"),
    [
        ("gpt2", {"bos": "<|endoftext|>"}, [EOS, 64, EOS]),
        ("gpt2", {"bos": EOS, "format": "llmc"}, [EOS, 64]),
        ("gpt2", {"bos": 0, "eos": 198, "format": "llmc"}, [198, 0, 64]),
        ("roberta", {}, [102, 2]),
        ("roberta", {"add_special_tokens": True}, [0, 102, 2]),
        ("roberta", {"add_special_tokens": True, "bos": "<s>", "eos": "</s>"}, [0, 102, 2]),
        ("roberta", {"add_special_tokens": True, "format": "llmc"}, [2, 0, 102]),
        ("roberta", {"add_special_tokens": True, "eos": "<pad>"}, [0, 102, 2, 1]),
    ],
)
def test_delimiters_come_once_and_eos_never_removes_bos(tmp_path, out, name, options, ids):
    tokenize(write_lines(tmp_path / "text.jsonl", ["a", "a"]), out, name, **options)
    assert read_back(out) == [ids, ids]


@pytest.mark.parametrize("format", FORMATS)
def test_a_special_token_that_is_allowed_is_still_no_boundary(tmp_path, out, format):
    tokenize(
        write_lines(tmp_path / "t.jsonl", ["a<|endoftext|>b"]), out, format=format, allowed_special="all"
    )
    assert read_back(out) == as_stored([[64, EOS, 65]], format)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "npy"}, "format must be one of"),
        ({"eos": 50257}, "eos 50257 is not an id"),
        ({"bos": "<s>"}, "bos '<s>' is not a special token"),
        ({"shard_size": 0}, "at least 1"),
        ({"shard_size": 2**31, "format": "llmc"}, "at most 2147483647"),
        ({"validation": 1}, "a fraction"),
        ({"validation": float("nan")}, "a fraction"),
        ({"rank": 1}, "both rank and world_size"),
        ({"rank": 2, "world_size": 2}, "at most 1"),
        ({"ray": "local", "rank": 0, "world_size": 2}, "either ray"),
        ({"num_threads": 0}, "at least 1"),
        ({"separator": 5}, "an id for token shards"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(text, out, options, message):
    with pytest.raises(ValueError, match=message):
        tokenize(text, out, **options)
    assert not out.exists()


def test_the_delimiter_is_never_guessed(text, out):
    with pytest.raises(ValueError, match="does not say which token ends a document"):
        fastbpe.tokenize(encodings.small(specials={"<end>": 256}), text, out)


def test_a_corpus_as_the_input(tmp_path, out):
    (tmp_path / "book").write_text("a\n\nb\n")
    tokenize(fastbpe.Corpus(tmp_path / "book", separator="\n\n"), out)
    assert read_back(out) == [[64, EOS], [65, EOS]]
    with pytest.raises(ValueError, match="keep the files' order"):
        tokenize(fastbpe.Corpus(tmp_path / "book", shuffle=True), out)


@pytest.mark.parametrize("ranks", [1, 2])
def test_no_documents_make_no_shards(tmp_path, out, ranks):
    (tmp_path / "text.jsonl").write_text("\n")
    assert tokenize(tmp_path / "text.jsonl", out, rank=0, world_size=ranks)["shards"] == []
    assert list(content(out)) == ["manifest.json"]


@pytest.mark.parametrize(("source", "target"), [("megatron", "llmc"), ("llmc", "datatrove")])
def test_shards_convert_to_another_format(text, out, tmp_path, source, target):
    for format in (source, target):
        tokenize(text, tmp_path / format, format=format, bos=1)
    tokenize(tmp_path / source, out, format=target, bos=1)
    assert shards_only(out) == shards_only(tmp_path / target)
    with pytest.raises(ValueError, match="another vocabulary"):
        tokenize(tmp_path / source, tmp_path / "wrong", "roberta")


def test_a_huge_document_is_encoded_on_all_threads_with_the_same_ids(tmp_path, out):
    book = "".join(documents()).replace("\r", "") * 20
    (tmp_path / "book.txt").write_bytes(book.encode())
    tokenize(tmp_path / "book.txt", out, num_threads=2, shard_size=10)
    wanted = encodings.real("gpt2").encode_flat([book], eos=EOS, num_threads=1).ids
    assert np.array_equal(np.fromfile(out / "train_000000.bin", "<u2"), wanted)


def test_a_block_keeps_its_ids_while_its_thread_encodes_the_next(tmp_path, out):
    """uint32 is the encoder's own type, so only a copy takes the ids out of the thread's buffer."""
    text = write_lines(tmp_path / "text.jsonl", documents() * 8)
    tokenize(text, out, "cl100k_base", format="datatrove", eos=100257, num_threads=1)
    wanted = np.concatenate(as_stored(expected("cl100k_base"), "datatrove", 100257) * 8)
    assert np.array_equal(np.fromfile(out / "train_000000.ds", "<u4"), wanted)


@pytest.mark.parametrize(("validation", "split"), [(1e-9, "val"), (1 - 1e-9, "train")])
def test_a_split_with_no_document_is_told(text, out, validation, split):
    for _ in range(2):
        with pytest.warns(
            UserWarning, match=f"of the {len(documents())} documents, so .* has no {split} file"
        ):
            tokenize(text, out, format="nanogpt", validation=validation)

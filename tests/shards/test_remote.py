"""Shards behind a web server, S3 and a Hub, read with the real clients."""

import pickle
import random

import numpy as np
import pytest

from fastbpe import Corpus, Rows
from tests.support.foreign_shards import EOS, LAYOUTS, random_documents, write_shard
from tests.support.packing_reference import plain
from tests.support.shards import FORMATS, read_back, tokenize, write_lines
from tests.support.stores import s3, store, web

__all__ = ["s3", "store", "web"]


def test_every_layout_reads_as_it_does_locally(store, tmp_path):
    text = write_lines(tmp_path / "text.jsonl", ["one two three", "", "four five", "six"] * 2)
    for format in FORMATS:
        tokenize(text, tmp_path / f"our-{format}", format=format, validation=0.2)
    for layout in LAYOUTS:
        write_shard(tmp_path / layout / "a", layout, random_documents(random.Random(0), 8))
    for folder in filter(lambda path: path.is_dir(), tmp_path.iterdir()):
        corpus = Corpus(store.put_folder(folder, f"{folder.name}/"))
        assert [ids.tolist() for ids in pickle.loads(pickle.dumps(corpus))] == read_back(folder) != []
        remote, local = (Rows(source, seq_len=5, mask_documents=True) for source in (corpus, folder))
        assert plain(remote.__getitems__(range(2))) == plain(local.__getitems__(range(2)))
    for name in "a", "a.bin", "a.idx", "*.idx":
        assert read_back(f"{store.url}/megatron/{name}") == read_back(tmp_path / "megatron")


@pytest.mark.parametrize("status", [503, 429, 403])
def test_a_failed_request_for_an_index_is_never_no_index(store, tmp_path, monkeypatch, status):
    monkeypatch.setenv("FASTBPE_STORAGE_RETRIES", "1")
    wanted = write_shard(tmp_path / "a", "megatron-int32", [[1, 2, EOS], [EOS << 8]])
    url = f"{store.put_folder(tmp_path)}/a.bin"
    if status != 403:
        store.fail(status, name="a.idx")
        assert read_back(url, separator=EOS) == wanted
    store.fail(status, 100, name="a.idx")
    with pytest.raises(OSError, match=r"a\.idx"):
        read_back(url, separator=EOS)


def test_a_failed_request_for_a_manifest_is_never_no_manifest(web, text, out):
    tokenize(text, out)
    url = web.put_folder(out)
    web.fail(503, 100, name="manifest.json")
    for name in "", "/train_000000.bin":
        with pytest.raises(OSError, match=r"manifest\.json"):
            Corpus(url + name)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_signature_for_the_folder_opens_the_index_too(web, tmp_path, layout):
    wanted = write_shard(tmp_path / "a", layout, [[1, 2, 3], [4]])
    web.signature = "expires=1&signature=a/b.c"
    name = "a.ds" if layout == "datatrove" else "a.bin"
    assert read_back(f"{web.put_folder(tmp_path)}/{name}?{web.signature}") == wanted


def test_a_signature_for_one_file_reads_it_or_says_what_is_missing(web, tmp_path):
    wanted = {name: write_shard(tmp_path / name, name, [[1, 2, 3], [4]]) for name in LAYOUTS}
    web.signature = "signature=secret"
    url = f"{web.put_folder(tmp_path)}/%s.bin?{web.signature}"
    for suffix in ".idx", ".index", ".json":
        web.fail(403, 1000, name=suffix)
    assert read_back(url % "llmc") == wanted["llmc"]
    assert read_back(url % "nanogpt", format="nanogpt") == wanted["nanogpt"]
    with pytest.raises(PermissionError, match=r"does not open megatron-int32\.idx") as error:
        read_back(url % "megatron-int32")
    assert "secret" not in str(error.value)


@pytest.mark.parametrize("layout", ["megatron", "datatrove", "llmc", "nanogpt"])
def test_a_shuffled_epoch_fetches_little_more_than_the_shards(web, tmp_path, layout):
    rng, folder = random.Random(0), tmp_path / "shards"
    for number in range(3):
        write_shard(folder / str(number), layout, random_documents(rng, 300, 3000))
    url, size = web.put_folder(folder), sum(path.stat().st_size for path in folder.iterdir())
    shares = [read_back(url, shuffle=True, rank=rank, world_size=4) for rank in range(4)]
    assert sorted(ids for share in shares for ids in share) == sorted(read_back(folder))
    assert size * 0.9 < web.sent < size * 1.2

    for masked, cache_dir in (False, None), (True, tmp_path / "cache"):
        web.reset()
        for rank in range(4):
            rows = Rows(Corpus(url, cache_dir=cache_dir), seq_len=8192, mask_documents=masked)
            rows.__getitems__(range(rank, len(rows), 4))
        assert size * 0.9 < web.sent < size * 1.2


@pytest.mark.parametrize("ours", [True, False])
def test_a_rank_opens_only_the_shards_that_it_reads(web, text, out, ours):
    tokenize(text, out, shard_size=2000)
    if not ours:
        (out / "manifest.json").unlink()
    corpus = Corpus(web.put_folder(out), rank=5, world_size=40)
    assert web.opened() <= {"manifest.json"}
    assert list(corpus)
    opened = {name.partition(".")[0] for name in web.opened()}
    assert len(opened) <= (6 if ours else 22) < len(list(out.glob("*.bin"))) / 2


def test_a_remote_shard_that_shrinks_is_an_error(store, tmp_path):
    write_shard(tmp_path / "a", "nanogpt", [list(range(1000, 1100))])
    rows = Rows(store.put_folder(tmp_path), seq_len=4, shuffle=False)
    store.put("a.bin", np.arange(10, dtype="<u2").tobytes())
    for index in 0, 20:
        with pytest.raises((ValueError, OSError), match=r"a\.bin"):
            rows[index]


def test_a_remote_folder_that_is_not_whole_is_refused(s3, text, out):
    tokenize(text, out, shard_size=60_000)
    url = s3.put_folder(out)
    s3.delete("train_000001.idx")
    with pytest.raises(FileNotFoundError, match=r"train_000001\.idx is in the manifest"):
        read_back(url)
    s3.delete("manifest.json")
    s3.put(".fastbpe/job.json", "{}")
    with pytest.raises(ValueError, match="has not finished"):
        Corpus(url)

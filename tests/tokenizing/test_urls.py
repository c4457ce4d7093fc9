"""An output folder on S3."""

import json
import math
import os
import random
import signal
import subprocess
import sys
import threading

import fsspec
import pytest

from fastbpe._cli import main
from fastbpe._tokenizing import parts
from tests.support import vocabularies
from tests.support.shards import (
    content,
    read_back,
    remote_content,
    small_blocks,
    tokenize,
    write_records,
)
from tests.support.stores import SECRET

OPTIONS = {"shard_size": 1500, "validation": 0.1}


@pytest.fixture
def text(tmp_path):
    """Two parts."""
    path = write_records(tmp_path / "in" / "text.jsonl", range(500))
    path.write_text(path.read_text().replace("\n", " " * 2500 + "\n"))
    return path


@pytest.mark.parametrize("format", ["megatron", "llmc"])  # one has files beside its ids, and one a header
def test_the_bytes_are_those_on_a_disk(text, out, s3, format):
    options = {"format": format, "validation": 0.1, "id_field": "id" if format == "llmc" else None}
    assert tokenize(text, f"{s3.url}/out/", **options) == tokenize(text, out, **options)
    assert remote_content(f"{s3.url}/out") == content(out)
    s3.reset()
    tokenize(text, f"{s3.url}/out", **options)
    assert {request.method for request in s3.requests} <= {"GET", "HEAD"}


def test_options_in_place_of_the_environment_and_an_output_among_the_inputs(text, out, s3, monkeypatch):
    s3.put_folder(text.parent)
    tokenize(text, out)
    options = s3.options
    fsspec.get_filesystem_class("s3").clear_instance_cache()  # or a client made earlier would do
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"{s3.endpoint}/store-none")  # the same server answers 404 there
    for _ in range(2):
        tokenize(s3.url, f"{s3.url}/out", storage_options=options)
    assert read_back(f"{s3.url}/out", storage_options=options) == read_back(out)
    assert main(["verify", f"{s3.url}/out", "--storage-options", json.dumps(options)]) == 0
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.endpoint)
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    assert remote_content(f"{s3.url}/out") == content(out)


def test_the_command_carries_on_after_kill_9(text, out, s3):
    tokenize(text, out, **OPTIONS)
    command = [sys.executable, "-m", "fastbpe", "tokenize", "-e", vocabularies.path("gpt2"), text, "-q"]
    command += ["-o", f"{s3.url}/out", "--shard-size", "1500", "--validation", "0.1"]
    for name in ("part_000001.bin", "out/train_000001.bin"):
        with subprocess.Popen(command) as process:
            s3.fail(lambda process=process: os.kill(process.pid, signal.SIGKILL), name=name, method="PUT")
            assert process.wait() == -signal.SIGKILL
        assert main(["verify", f"{s3.url}/out"]) == 1
    s3.reset()
    tokenize(text, f"{s3.url}/out", **OPTIONS)
    assert not any(request.method == "PUT" and "part_" in request.name for request in s3.requests)
    assert remote_content(f"{s3.url}/out") == content(out)


@pytest.mark.parametrize("seed", range(2))
def test_a_store_that_fails_for_good_at_any_request_loses_nothing(text, out, s3, monkeypatch, seed):
    monkeypatch.setenv("FASTBPE_STORAGE_RETRIES", "0")
    monkeypatch.setattr(parts, "SEGMENT_BYTES", 3000)
    small_blocks(monkeypatch, 300_000)
    options, rng, stops = {**OPTIONS, "shuffle": bool(seed)}, random.Random(seed), 0
    tokenize(text, out, **options)
    while True:
        s3.faults.clear()
        s3.fail(503, math.inf, after=rng.randrange(20, 60) + 20 * stops)
        try:
            tokenize(text, f"{s3.url}/out", **options)
            break
        except OSError as error:
            assert s3.url in str(error)
            stops += 1
    s3.faults.clear()
    assert stops > 2
    assert remote_content(f"{s3.url}/out") == content(out)


def test_passing_faults_are_retried(text, out, s3):
    s3.fail(503, 2, name="part_000001.bin", method="PUT")
    s3.fail("cut", name="part_000000.bin", method="GET")
    s3.fail("drop", name="out/train_000000.bin", method="PUT")
    s3.fail(429, name="manifest.json", method="PUT")
    assert tokenize(text, f"{s3.url}/out") == tokenize(text, out)
    assert not any(fault.times for fault in s3.faults)
    assert remote_content(f"{s3.url}/out") == content(out)


def test_ranks_need_no_lock(text, out, s3):
    tokenize(text, out)
    results = []

    def run(rank):
        results.append(tokenize(text, f"{s3.url}/out", rank=rank, world_size=3))

    threads = [threading.Thread(target=run, args=(rank,)) for rank in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(results) == 3
    assert remote_content(f"{s3.url}/out") == content(out)


def test_appending_mending_and_other_peoples_files(text, out, s3):
    for output in (out, f"{s3.url}/out"):
        tokenize(text, output)
    s3.delete("out/train_000000.idx")
    tokenize(text, f"{s3.url}/out")
    more = write_records(text.with_name("more.jsonl"), range(500, 520))
    assert tokenize(more, f"{s3.url}/out", append=True) == tokenize(more, out, append=True)
    assert remote_content(f"{s3.url}/out") == content(out)
    s3.put("theirs/train_000000.bin", "mine")
    with pytest.raises(FileExistsError, match=r"theirs/train_000000\.bin"):
        tokenize(text, f"{s3.url}/theirs")
    assert remote_content(f"{s3.url}/theirs") == {"train_000000.bin": b"mine"}


def test_a_remote_input_that_is_replaced_midway_is_refused(text, out, s3):
    url = s3.put("text.jsonl", text.read_bytes())
    tokenize(url, out, rank=0, world_size=2)
    s3.put("text.jsonl", text.read_bytes().replace(b'"250 ', b'"052 '))
    with pytest.raises(ValueError, match="has changed since it began"):
        tokenize(url, out)


def test_an_unfinished_job_cannot_move_from_a_disk(text, out, s3):
    tokenize(text, out, rank=0, world_size=2)
    with pytest.raises(ValueError, match="another kind of storage"):
        tokenize(text, s3.put_folder(out, "out/"))


def test_verify_reads_a_url(text, out, store, capsys):
    tokenize(text, out, provenance=True, **OPTIONS)
    url = store.put_folder(out, "out/")
    assert main(["verify", url]) == 0
    assert "is intact: 500 documents" in capsys.readouterr().out
    store.put("out/train_000000.bin", (out / "train_000000.bin").read_bytes()[::-1])
    store.put("out/train_000009.bin", "stray")
    store.delete("out/val_000000.origins")
    assert main(["verify", url]) == 1
    printed = capsys.readouterr()
    assert printed.out.splitlines() == [
        "train_000000.bin: damaged: the checksum differs",
        "val_000000.origins: missing",
        "train_000009.bin: not in the manifest",
    ]
    assert SECRET not in printed.err


def test_a_web_server_is_no_output(text, web):
    with pytest.raises(ValueError, match="a URL that can be written to"):
        tokenize(text, f"{web.url}/out")
    assert not web.requests

"""Kills, full disks, changed minds and other people's files."""

import errno
import fcntl
import gzip
import itertools
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time

import pytest

import fastbpe
from fastbpe._tokenizing import single_process
from fastbpe._tokenizing.block_encoder import BlockEncoder
from tests.support import encodings, vocabularies
from tests.support.accidents import assert_whole, in_child, killed_at, sabotage, stopped_at
from tests.support.shards import (
    FORMATS,
    content,
    data_files,
    documents,
    shards_only,
    small_blocks,
    tokenize,
    write_lines,
)

OPTIONS = {"shard_size": 45_000, "validation": 0.15}


@pytest.fixture(autouse=True)
def eager_saves(monkeypatch):
    monkeypatch.setattr(single_process, "SAVE_BYTES", 0)
    small_blocks(monkeypatch, 30_000)


def stop_midway(text, out, **options):
    """Leaves a job that has saved some progress."""
    for step in itertools.count(60, 30):
        assert stopped_at(step, lambda: tokenize(text, out, **OPTIONS, **options))
        if data_files(out):
            return


@pytest.mark.parametrize("format", FORMATS)
def test_killed_at_random_points_again_and_again(text, tmp_path, format):
    (text.parent / "more.jsonl.gz").write_bytes(gzip.compress(text.read_bytes(), 1))
    options = {"format": format, "validation": 0.15, "shard_size": None if format == "nanogpt" else 110_000}
    tokenize(text.parent, tmp_path / "unbroken", **options)
    wanted, rng, kills = content(tmp_path / "unbroken"), random.Random(format), 0
    for attempt in range(2):
        out = tmp_path / str(attempt)

        def run(out=out):
            tokenize(text.parent, out, num_threads=rng.randint(1, 3), **options)

        for life in itertools.count():
            if not killed_at(rng.randrange(120 + 40 * life), run):
                break
            kills += 1
            assert_whole(out, wanted)
        assert content(out) == wanted
    assert kills >= 2


@pytest.mark.parametrize("ranks", [1, 2])
def test_stopped_at_every_step_of_a_short_job(tmp_path, ranks):
    encoding = encodings.small(specials={"<end>": 256})
    text = write_lines(tmp_path / "text.jsonl", ["one", "two"])

    def run(out):
        fastbpe.tokenize(encoding, text, out, eos=256, shard_size=5, rank=0, world_size=ranks)

    run(tmp_path / "unbroken")
    wanted = content(tmp_path / "unbroken")
    for step in itertools.count():
        out = tmp_path / str(step)
        if not stopped_at(step, lambda out=out: run(out)):
            break
        assert_whole(out, wanted)
        run(out)
        assert content(out) == wanted, step
    assert step > 40


def test_a_job_goes_on_with_other_numbers_of_ranks(text, tmp_path):
    tokenize(text, tmp_path / "unbroken", **OPTIONS)
    wanted, rng = content(tmp_path / "unbroken"), random.Random(0)
    for attempt in range(2):
        stop_midway(text, out := tmp_path / str(attempt))
        for _ in range(4):
            ranks = {"world_size": (size := rng.randint(1, 3)), "rank": rng.randrange(size)}
            killed_at(
                rng.randrange(120), lambda out=out, ranks=ranks: tokenize(text, out, **OPTIONS, **ranks)
            )
            assert_whole(out, wanted)
        tokenize(text, out, **OPTIONS)
        assert content(out) == wanted


@pytest.fixture
def encoded(monkeypatch):
    """The sizes of the blocks that get encoded."""
    sizes, encode = [], BlockEncoder.__call__

    def counting(self, block, threads):
        sizes.append(len(block))
        return encode(self, block, threads)

    monkeypatch.setattr(BlockEncoder, "__call__", counting)
    return sizes


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_what_was_saved_is_not_encoded_again(text, out, encoded, compress):
    text.write_bytes(compress(text.read_bytes()))
    stop_midway(text, out)
    saved = json.loads((out / ".fastbpe" / "progress.json").read_text())["documents"]
    encoded.clear()
    tokenize(text, out, **OPTIONS)
    tokenize(text, out, **OPTIONS)
    assert 0 < saved == len(documents()) - sum(encoded)


def disk_full():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize(("accident", "error"), [(disk_full, OSError), (interrupt, KeyboardInterrupt)])
def test_a_full_disk_or_an_interrupt_loses_nothing(text, out, tmp_path, accident, error, ranks):
    tokenize(text, tmp_path / "unbroken", **OPTIONS)
    wanted, rng = content(tmp_path / "unbroken"), random.Random(ranks)
    for _ in range(3):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(error):
            sabotage(patch, rng.randrange(10, 50), accident)
            for rank in range(ranks):
                tokenize(text, out, **OPTIONS, rank=rank, world_size=ranks)
        assert_whole(out, wanted)
    for rank in range(ranks):
        tokenize(text, out, **OPTIONS, rank=rank, world_size=ranks)
    assert content(out) == wanted


def test_a_write_that_the_system_cuts_short_names_its_file(text, out, tmp_path):
    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_001, 200_001))
        with pytest.raises(OSError, match=r"train\.bin"):
            tokenize(text, out, format="nanogpt")

    assert in_child(limited)
    assert list(content(out)) == [".fastbpe"]
    for output in (out, tmp_path / "unbroken"):
        tokenize(text, output, format="nanogpt")
    assert content(out) == content(tmp_path / "unbroken")


def test_the_command_under_real_signals(text, out, tmp_path):
    text.write_bytes(text.read_bytes() * 20)
    tokenize(text, tmp_path / "unbroken", shard_size=50_000)
    wanted = content(tmp_path / "unbroken")
    command = [sys.executable, "-m", "fastbpe", "tokenize", "-e", vocabularies.path("gpt2"), text, "-o", out]
    command += ["--shard-size", "50k", "--quiet"]

    def hearing():  # a shell's background jobs ignore SIGINT
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    for number, status in [(signal.SIGINT, 130), (signal.SIGKILL, -9)]:
        before = len(data_files(out))
        with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=hearing) as process:
            while len(data_files(out)) <= before + 1 and process.poll() is None:
                time.sleep(0.001)
            process.send_signal(number)
            assert (process.stderr.read(), process.wait()) == (b"", status)
        assert_whole(out, wanted)
    subprocess.run(command, check=True)
    assert content(out) == wanted


def edit_in_the_middle(path):
    data, times = path.read_bytes(), path.stat()
    middle = data.index(b" the ", len(data) // 3)
    path.write_bytes(data[:middle] + b" eht " + data[middle + 5 :])
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns - 10**9))


@pytest.mark.parametrize("finished", [False, True])
def test_another_job_in_the_same_folder_is_refused(text, out, finished):
    stop_midway(text, out)
    if finished:
        tokenize(text, out, **OPTIONS)
    before = content(out)

    def refused(message, paths=text, **options):
        for ranks in (1, 2):
            with pytest.raises(ValueError, match=message):
                for rank in range(ranks):
                    tokenize(paths, out, **{**OPTIONS, **options}, rank=rank, world_size=ranks)
            assert content(out) == before

    refused(r"another vocabulary \('gpt2'\)", name="roberta")
    refused("format was 'megatron', and is now 'llmc'", format="llmc")
    refused("shard_size was 45000, and is now 5", shard_size=5)
    refused("validation was 0.15", validation=0)
    refused("eos was 50256", eos=0)
    refused("bos was None", bos=0)
    refused("allowed_special was", allowed_special="all")
    refused("1 files, and now 2", paths=[text, write_lines(text.with_name("more.jsonl"))])
    refused("'text.jsonl' of .* is now 'more.jsonl'", paths=text.with_name("more.jsonl"))
    edit_in_the_middle(text)
    refused("they give another" if finished else "'text.jsonl' has changed")
    write_lines(text, ["short"])
    refused("is now 'text.jsonl' of 18 bytes")


def test_an_input_that_changes_during_the_job(text, out, monkeypatch):
    run = single_process.run
    monkeypatch.setattr(
        single_process, "run", lambda *arguments: (run(*arguments), edit_in_the_middle(text))[0]
    )
    with pytest.raises(ValueError, match="has changed since"):
        tokenize(text, out)
    assert "manifest.json" not in content(out)


def test_a_finished_folder_is_left_alone_or_mended(text, out, encoded):
    manifest = tokenize(text, out, **OPTIONS)
    wanted = content(out)
    text.touch()
    for documents_encoded in (len(documents()), 0):
        encoded.clear()
        assert tokenize(text, out, **OPTIONS) == manifest
        assert (sum(encoded), content(out)) == (documents_encoded, wanted)
        time.sleep(0.02)
    (out / "train_000001.bin").write_bytes(b"cut")
    with pytest.raises(ValueError, match=r"train_000001\.bin is damaged.*delete it"):
        tokenize(text, out, **OPTIONS)
    (out / "train_000001.bin").unlink()
    (out / "val_000000.idx").unlink()
    tokenize(text, out, **OPTIONS)
    assert content(out) == wanted


def test_a_shard_that_is_deleted_midway_is_noticed(text, out, tmp_path):
    stop_midway(text, out)
    tokenize(text, tmp_path / "unbroken", **OPTIONS)
    (out / "train_000000.idx").unlink()
    with pytest.raises(ValueError, match=r"train_000000\.idx is missing: run again"):
        tokenize(text, out, **OPTIONS)
    tokenize(text, out, **OPTIONS)
    assert content(out) == content(tmp_path / "unbroken")


@pytest.mark.parametrize("name", ["manifest.json", "train_000000.bin", "val.bin", "train_000007.ds.index"])
def test_files_of_others_are_never_overwritten(text, out, name):
    out.mkdir()
    (out / name).write_text("{}")
    with pytest.raises(FileExistsError, match=name):
        tokenize(text, out)
    assert content(out) == {name: b"{}"}


@pytest.mark.parametrize("links", [True, False])
@pytest.mark.parametrize("name", ["manifest.json", "train_000003.bin"])
def test_nor_are_those_that_come_later(text, out, tmp_path, monkeypatch, name, links):
    def no_link(*_, **__):
        raise OSError(errno.EPERM, "no links here")

    stop_midway(text, out)
    while (out / name).exists():  # a save that lags publishes several shards at once
        shutil.rmtree(out)
        stop_midway(text, out)
    tokenize(text, tmp_path / "unbroken", **OPTIONS)
    if not links:
        monkeypatch.setattr(os, "link", no_link)
    (out / name).write_text("mine")
    with pytest.raises(FileExistsError, match=name):
        tokenize(text, out, **OPTIONS)
    assert (out / name).read_text() == "mine"
    (out / name).rename(out / "notes.txt")
    tokenize(text, out, **OPTIONS)
    assert content(out) == {**content(tmp_path / "unbroken"), "notes.txt": b"mine"}


def test_two_runs_at_once_are_refused(text, out):
    stop_midway(text, out)
    with open(out / ".fastbpe" / "lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(OSError, match="another process is writing"):
            tokenize(text, out, **OPTIONS)


@pytest.mark.parametrize("inside", [".", "shards"])
@pytest.mark.parametrize("pattern", ["", "*"])
def test_the_output_may_lie_among_the_inputs(text, tmp_path, inside, pattern):
    stop_midway(text.parent / pattern, text.parent / inside)
    for _ in range(2):
        assert tokenize(text.parent / pattern, text.parent / inside, **OPTIONS)["documents"] == len(
            documents()
        )


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_mistake_at_the_start_leaves_no_job_behind(text, out, ranks):
    with pytest.raises(ValueError, match="line 1: no field 'body'; the fields are 'text'"):
        tokenize(text, out, field="body", rank=0, world_size=ranks)
    assert tokenize(text, out)["documents"] == len(documents())


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_first_bad_record_is_named_and_skipping_carries_on(text, out, tmp_path, ranks):
    tokenize(text, tmp_path / "clean", **OPTIONS)
    lines = text.read_text().split("\n")
    text.write_text("\n".join([*lines[:150], "{oops", *lines[150:190], "[]", *lines[190:]]))
    with pytest.raises(ValueError, match=r"text\.jsonl, line 151: not valid JSON"):
        tokenize(text, out, num_threads=4, **OPTIONS)
    assert (out / ".fastbpe" / "progress.json").exists()
    for rank in range(ranks):
        manifest = tokenize(text, out, on_error="skip", rank=rank, world_size=ranks, **OPTIONS)
    assert manifest["skipped"] == 2
    assert shards_only(out) == shards_only(tmp_path / "clean")


@pytest.mark.parametrize("name", ["../../x", "../../../x", "{}/x", "val_000000.bin"])
def test_a_name_in_a_checkpoint_cannot_lead_to_another_file(text, out, tmp_path, name):
    stop_midway(text, out)
    for folder in (out, tmp_path):
        (folder / "x").write_text("mine")
    path = out / ".fastbpe" / "shards" / "train_000000.json"
    record = json.loads(path.read_text())
    record["files"][1]["name"] = name.format(tmp_path)
    path.write_text(json.dumps(record))
    for ranks in (1, 2):
        with pytest.raises(ValueError, match=r"train_000000\.json is damaged"):
            for rank in range(ranks):
                tokenize(text, out, **OPTIONS, rank=rank, world_size=ranks)
    assert (out / "x").read_text() == (tmp_path / "x").read_text() == "mine"


def test_nor_can_the_name_of_a_part_or_a_link(text, out, tmp_path):
    tokenize(text, out, rank=0, world_size=2)
    path = out / ".fastbpe" / "parts" / "part_000000.json"
    path.write_text(path.read_text().replace("part_000000.bin", "../../../x"))
    with pytest.raises(ValueError, match=r"part_000000\.json is damaged"):
        tokenize(text, out)
    (tmp_path / "x").write_text("mine")
    (out / ".fastbpe" / "shards" / "train_000000.bin").symlink_to(tmp_path / "x")
    with pytest.raises(ValueError, match=r"train_000000\.bin is a link"):
        tokenize(text, out)
    assert (tmp_path / "x").read_text() == "mine"


@pytest.mark.parametrize("options", [{}, {"shuffle": True}])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_an_input_that_shrinks_is_an_error(text, out, monkeypatch, compress, options):
    text.write_bytes(compress(text.read_bytes()))
    half, encode = text.stat().st_size // 2, BlockEncoder.__call__
    monkeypatch.setattr(BlockEncoder, "__call__", lambda *call: os.truncate(text, half) or encode(*call))
    with pytest.raises(ValueError, match=r"text\.jsonl'? has changed"):
        tokenize(text, out, on_error="skip", num_threads=1, **options)
    assert "manifest.json" not in content(out)

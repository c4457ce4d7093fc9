"""The local copy of remote files."""

import errno
import multiprocessing
import random
import time
import warnings

import pytest

from fastbpe._documents import cache
from fastbpe._documents.files import stat
from fastbpe._documents.storage import Storage
from tests.support.stores import store, web

__all__ = ["store", "web"]
BLOCK = 1 << 15
CONTENT = random.Random(0).randbytes(20 * BLOCK + 123)


@pytest.fixture
def storage(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "BLOCK", BLOCK)
    return Storage(cache_dir=tmp_path)


def blocks(folder):
    return sorted(folder.glob("*/*.*"))


def read_at_random(file, seed):
    rng = random.Random(seed)
    for _ in range(40):
        start = rng.randrange(len(CONTENT))
        stop = start + rng.randrange(1 << rng.randrange(18))
        assert file.read(start, stop) == CONTENT[start:stop]
    assert file.read(0, len(CONTENT)) == CONTENT


def read_in_processes(file):
    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=read_at_random, args=(file, seed)) for seed in range(3)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of a fork beside the server's threads
        for process in processes:
            process.start()
    for process in processes:
        process.join(60)
        assert process.exitcode == 0


def test_processes_fetch_each_byte_once_between_them(store, storage):
    file = stat(store.put("a.bin", CONTENT), storage)
    read_in_processes(file)
    assert store.sent == len(CONTENT)
    store.reset()
    read_at_random(file, 9)
    assert store.requests == []


def test_the_bound_holds_and_other_files_stay(web, storage, tmp_path, monkeypatch):
    monkeypatch.setenv("FASTBPE_CACHE_DIR_BYTES", str(5 * BLOCK))
    (tmp_path / "mine.txt").write_text("mine")
    read_in_processes(stat(web.put("a.bin", CONTENT), storage))
    assert 0 < sum(block.stat().st_size for block in blocks(tmp_path)) <= 5 * BLOCK
    assert (tmp_path / "mine.txt").read_text() == "mine"


def test_the_least_recently_used_block_goes_first(web, storage, monkeypatch):
    monkeypatch.setenv("FASTBPE_CACHE_DIR_BYTES", str(8 * BLOCK))
    file = stat(web.put("a.bin", CONTENT), storage)
    for number in range(1, 20):
        time.sleep(0.01)  # the clock of a file system may be coarse
        file.read(0, 1)
        file.read(number * BLOCK, number * BLOCK + 1)
    assert web.sent == 20 * BLOCK


@pytest.mark.parametrize("bound", [0, BLOCK // 2])
def test_a_cache_with_no_room_keeps_nothing(web, storage, tmp_path, monkeypatch, bound):
    monkeypatch.setenv("FASTBPE_CACHE_DIR_BYTES", str(bound))
    assert stat(web.put("a.bin", CONTENT), storage).read(0, 20 * BLOCK) == CONTENT[: 20 * BLOCK]
    assert blocks(tmp_path) == []


def test_reading_goes_on_when_the_disk_is_full(web, storage, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(cache.os, "pwrite", full)
    read_at_random(stat(web.put("a.bin", CONTENT), storage), 0)


def test_damaged_blocks_are_fetched_again(web, storage, tmp_path):
    file = stat(web.put("a.bin", CONTENT), storage)
    read_at_random(file, 0)
    damages = [lambda old: b"", lambda old: old[:-1], lambda old: bytes(len(old)), lambda old: old[1:] + b"!"]
    for block, damage in zip(blocks(tmp_path), damages, strict=False):
        block.write_bytes(damage(block.read_bytes()))
    web.reset()
    read_at_random(file, 1)
    assert web.sent == 4 * BLOCK


@pytest.mark.filterwarnings("ignore:the server of .* gives neither an ETag nor a date")
@pytest.mark.parametrize("validators", [True, False])
def test_a_replaced_file_is_not_served_from_the_cache(web, storage, validators):
    web.validators = validators
    for content in (CONTENT, CONTENT[::-1]):
        assert stat(web.put("a.bin", content), storage).read(BLOCK, 2 * BLOCK) == content[BLOCK : 2 * BLOCK]

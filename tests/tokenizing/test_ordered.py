"""The threads that read and encode a job's input."""

import gzip
import threading
import time

import numpy as np
import pytest

import fastbpe
from fastbpe._corpus.corpus import corpus_internals
from fastbpe._documents.block import Block
from fastbpe._documents.reader import Options
from fastbpe._tokenizing import ordered, progress
from fastbpe._tokenizing.block_encoder import TokenBlock
from fastbpe._tokenizing.inputs import Inputs
from fastbpe._tokenizing.progress import JobProgress
from tests.support.shards import documents, write_lines


def parts_of(pattern):
    return list(
        Inputs(corpus_internals(fastbpe.Corpus(pattern)).readers, Options(block_bytes=20_000)).parts()
    )


@pytest.fixture
def parts(tmp_path, monkeypatch):
    """Four compressed files of many blocks each, and a budget of two blocks."""
    monkeypatch.setattr(progress, "SMALL_BYTES", 1000)
    monkeypatch.setattr(ordered, "BUDGET_PER_THREAD", 10_000)
    lines = write_lines(tmp_path / "lines").read_bytes()
    for number in range(4):
        (tmp_path / f"{number}.jsonl.gz").write_bytes(gzip.compress(lines, 1))
    return parts_of(tmp_path / "*.gz")


def test_threads_that_get_far_ahead_spill_and_keep_the_order(parts, tmp_path, monkeypatch):
    spills, spill, far = [], ordered._OpenUnit.spill, threading.Event()
    monkeypatch.setattr(ordered._OpenUnit, "spill", lambda *arguments: spills.append(1) or spill(*arguments))
    first = iter([True])

    def encode(block, threads):
        if next(first, False):
            assert far.wait(60)
        elif len(spills) > 50:
            far.set()
        return TokenBlock(Block(block.data.astype(np.uint16), block.offsets))

    with ordered.encoded(encode, 3, str(tmp_path), parts, JobProgress()) as results:
        places, blocks = zip(*results, strict=True)
    texts = [bytes(ids.tolist()).decode() for block in blocks for ids in block.ids.documents()]
    assert texts == documents() * 4
    done = [place.bytes for place in places]
    assert (done, done[-1]) == (sorted(done), sum(unit.size for units in parts for unit in units))


def test_threads_wait_for_a_slow_disk(parts):
    made = []
    with ordered.encoded(
        lambda b, _: made.append(1) or TokenBlock(b), 3, None, parts, JobProgress()
    ) as results:
        next(results)
        time.sleep(0.3)
        early = len(made)
        assert early < sum(1 for _ in results) // 2


def test_small_files_are_joined_and_a_resume_anywhere_gives_the_same_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "SMALL_BYTES", 30_000)
    for number in range(0, len(documents()), 2):
        write_lines(tmp_path / f"{number:03}.jsonl", documents()[number : number + 2])
    parts = parts_of(tmp_path)

    def blocks(start):
        results = (result for source in progress.sources(parts, start) for result in source)
        return [(place[:2], list(block.documents())) for place, block in results]

    whole = blocks(JobProgress())
    assert [text for _, texts in whole for text in texts] == documents()
    assert 5 < len(whole) < len(documents()) // 4
    for index, (place, _) in enumerate(whole):
        assert blocks(JobProgress(*place)) == whole[index + 1 :]

"""One pass after another: abandoned, failed and resumed passes, and the end of the process."""

import json
import pickle
import subprocess
import sys
import time
from itertools import islice

import pytest

from fastbpe import Corpus, Packer
from tests.support.documents import write
from tests.support.encodings import small
from tests.support.packing_reference import use_small_blocks
from tests.support.row_texts import ONE_EACH, TEXTS, texts_of


class OneHandle:
    """Every pass rewinds the same file. Only the first is slow, and only after its first chunks."""

    def __init__(self, file):
        self.file, self.passes = file, 0

    def __iter__(self):
        self.passes += 1
        slow = self.passes == 1
        self.file.seek(0)
        for number, line in enumerate(iter(self.file.readline, "")):
            yield line.strip()
            time.sleep(0.2 if slow and number > 12 else 0.002)


@pytest.mark.parametrize("first", ["dropped", "kept", "of another packer"])
def test_an_earlier_pass_takes_nothing_from_the_next(tmp_path, monkeypatch, first):
    use_small_blocks(monkeypatch)
    (tmp_path / "a.txt").write_text("\n".join(TEXTS))
    with (tmp_path / "a.txt").open() as file:
        source = OneHandle(file)
        packer = Packer(source, prefetch=1000, **ONE_EACH)
        batches = iter(Packer(source, prefetch=1000, **ONE_EACH) if first == "of another packer" else packer)
        next(batches)
        time.sleep(0.05)
        if first == "dropped":
            del batches
        assert texts_of(packer) == TEXTS


def test_two_passes_over_an_iterable_can_take_turns(monkeypatch):
    use_small_blocks(monkeypatch)
    packer = Packer(dict.fromkeys(TEXTS).keys(), **ONE_EACH)
    first, second = zip(*zip(packer, packer, strict=True), strict=True)
    assert texts_of(first) == texts_of(second) == TEXTS


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
@pytest.mark.parametrize("options", [{}, {"prefetch": 0}, {"steps": 101}])
def test_a_failed_pass_over_an_iterator_raises_again_and_can_be_resumed(monkeypatch, error, options):
    def failing():
        yield from TEXTS[:50]
        raise error

    use_small_blocks(monkeypatch)
    packer, resumed, seen = (
        Packer(failing(), **ONE_EACH, **options),
        Packer(iter(TEXTS), **ONE_EACH, **options),
        [],
    )
    with pytest.raises(error):
        seen.extend(packer)
    with pytest.raises(RuntimeError, match=f"ended with {error.__name__}"):
        list(packer)
    resumed.load_state_dict(packer.state_dict())
    assert seen and texts_of(seen) + texts_of(resumed) == TEXTS


def test_a_generator_that_delegates_to_a_packer_does_not_end_its_pass():
    def wrapper():
        yield from packer

    packer = Packer(iter(TEXTS), **ONE_EACH)
    assert texts_of(islice(wrapper(), 5)) + texts_of(wrapper()) == TEXTS


@pytest.mark.parametrize("stop", [5, 101 + 5, 101 + 101])
def test_a_resumed_packer_follows_its_corpuss_epoch(tmp_path, stop):
    def run(state=None, first_epoch=0):
        corpus = Corpus(write(tmp_path / "a.jsonl", TEXTS), shuffle=True)
        packer = Packer(corpus, **ONE_EACH)
        if state:
            packer.load_state_dict(json.loads(json.dumps(state)))
            corpus, packer = pickle.loads(pickle.dumps((corpus, packer)))
        for epoch in range(first_epoch, 3):
            corpus.set_epoch(epoch)
            yield from ((texts_of([batch]), packer.state_dict()) for batch in packer)

    log = list(run())
    state = log[stop - 1][1]
    assert list(run(state, state["epoch"])) == log[stop:]
    assert list(run(state, state["epoch"] + 1)) == log[101 * (state["epoch"] + 1) :]


def test_a_checkpoints_epoch_holds_while_nobody_chooses_another(tmp_path):
    corpus = Corpus(write(tmp_path / "a.jsonl", TEXTS), shuffle=True)
    first, second = Packer(corpus, **ONE_EACH), Packer(corpus, **ONE_EACH)
    first.set_epoch(4)
    second.load_state_dict(first.state_dict())
    assert texts_of(second) == texts_of(second) == texts_of(first) != texts_of(Packer(corpus, **ONE_EACH))


AT_EXIT = """
import atexit, pickle, sys, threading, time
atexit.register(lambda: print(threading.active_count()))  # runs after fastbpe's hook
import fastbpe

def slow():
    yield from ["a b c " * 200] * 1000
    reading.set()
    time.sleep(1.5)
    while True:
        yield "a b c"
        time.sleep(0.01)

reading, encoding = threading.Event(), pickle.load(sys.stdin.buffer)
sources = slow(), fastbpe.Corpus(sys.argv[1])
passes = [iter(fastbpe.Packer(s, encoding=encoding, batch_size=2, seq_len=8, steps=10**9)) for s in sources]
list(map(next, passes))
reading.wait()
"""


def test_unfinished_passes_leave_no_thread_and_no_message_at_exit(tmp_path):
    """A thread that is in native code when the interpreter ends aborts the process."""
    command = [sys.executable, "-c", AT_EXIT, write(tmp_path / "a.jsonl", TEXTS)]
    done = subprocess.run(command, input=pickle.dumps(small()), capture_output=True, timeout=300)
    assert (done.returncode, done.stdout.strip(), done.stderr) == (0, b"1", b"")

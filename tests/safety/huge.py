"""Sizes past 2^31 and 2^32, and the longest wait for a Ctrl-C. `make huge` runs these: they need 20 GiB."""

import itertools
import time

import numpy as np
import pytest

import fastbpe
from fastbpe._corpus.corpus import corpus_internals
from fastbpe._documents import records
from tests.support.encodings import real, small
from tests.support.interference import alarms, letters, pairs

LINE = " international" * 73 + " 中\n"  # few ids for its bytes, and it repeats with no merge across
LIMIT = 1 << 27


def watched(call, *arguments, **options):
    """Fails if the call ever went a second of CPU time without a chance for a signal handler."""
    times = [time.thread_time()]
    with alarms(lambda: times.append(time.thread_time())):
        try:
            return call(*arguments, **options)
        finally:
            wait = np.diff([*times, time.thread_time()]).max()
            print(f"[{call.__name__}: Ctrl-C waits up to {wait:.2f} s]", end=" ")
            assert wait < 1


def repeats(ids, pattern):
    """Whether the array is the pattern over and over."""
    rows = ids.reshape(-1, len(pattern))
    return all((rows[i : i + 4096] == pattern).all() for i in range(0, len(rows), 4096))


@pytest.mark.parametrize("threads", [1, 2])
def test_one_document_past_4_gib(threads):
    encoding, line = real("cl100k_base"), LINE.encode()
    count = 2**32 // len(line) + 1000
    data = bytearray(line) * count
    ids = watched(encoding.encode_flat, [data], num_threads=threads).ids
    assert len(ids) == count * encoding.count(LINE) and repeats(ids, encoding.encode(LINE))
    if threads == 1:
        data[-5000] = 0xFF
        with pytest.raises(ValueError, match=rf"at byte offset {len(data) - 5000}\b"):
            watched(encoding.encode_flat, [data])


def test_a_str_past_2_to_the_32_characters():
    encoding, line = real("cl100k_base"), LINE.replace("中", "é")
    count = 2**32 // len(line) + 1000
    text = line * count + " end"
    assert watched(encoding.count, text) == count * encoding.count(line) + 1
    assert watched(encoding.truncate, text, 2, side="left") == "\n end"


def test_more_than_2_to_the_32_ids():
    document = b"abcdefg " * (1 << 17)
    flat = watched(small().encode_flat, [document] * 4097)
    assert flat.offsets[-1] == len(flat.ids) == 2**32 + 2**20
    assert (np.diff(flat.offsets) == 2**20).all() and repeats(
        flat.ids, np.frombuffer(document[:1024], np.uint8)
    )
    assert flat[-1].tolist() == list(document)


def test_a_count_past_2_to_the_32():
    assert watched(small().count, "abcdefg " * (2**29 + 1)) == 2**32 + 8


def test_decoding_past_2_to_the_32():
    data = watched(small().decode_bytes, np.broadcast_to(np.uint16(97), 2**32 + 5))
    assert len(data) == data.count(b"a") == 2**32 + 5
    del data
    data = watched(small(b"ab" * 500).decode_bytes, [256] * 4_300_000 + [120])
    assert len(data) == 4_300_000_001 and data.endswith(b"ababx")


def test_documents_that_lie_past_4_gib():
    data = np.zeros(2**32 + 100, np.uint8)  # untouched pages cost nothing
    data[-3:] = 97, 98, 0xFF
    offsets = np.array([-10, -3, -1, 0]) + len(data)
    assert records.find_invalid(data, offsets) == [2]
    assert records.gather(data, offsets[1:2], offsets[2:3])[0].tobytes() == b"ab"


def test_a_file_past_4_gib(tmp_path):
    path = tmp_path / "sparse.jsonl"
    with path.open("wb") as file:
        file.write(b'{"text": "near"}\n' * 10_000)  # a file that starts with the hole would be refused
        file.seek(2**32 + 2**20)
        file.write(b'\n{"text": "far"}\n')
    *_, last = corpus_internals(fastbpe.Corpus(path)).units(1 << 20)
    assert [text for block in last.blocks() for text in block.documents()] == ["far"]


def test_a_batch_of_2_to_the_31_positions_is_refused():
    with pytest.raises(ValueError, match=r"2\*\*31|2147483647|2,147,483,647"):
        next(iter(fastbpe.Packer([[1, 2]], batch_size=2**16, seq_len=2**15)))


STRETCHES = {
    "one letter": lambda: (real("cl100k_base"), "a" * LIMIT),
    "many letters": lambda: (pairs(), letters(1 << 16).decode() * (LIMIT >> 16)),
    "white space": lambda: (real("llama3"), " \n" * (LIMIT // 2)),
    "Han": lambda: (real("o200k_base"), "中文" * (LIMIT // 6)),
    "Cyrillic": lambda: (real("o200k_base"), "я" * (LIMIT // 2)),
    "added tokens": lambda: (real("pythia"), " " * LIMIT),
    "characters": lambda: (real("mistral_sp"), "-" * LIMIT),
}


@pytest.mark.parametrize("name", STRETCHES)
def test_the_longest_stretch_with_no_cut(name):
    encoding, text = STRETCHES[name]()
    assert encoding.decode(watched(encoding.encode_flat, [text]).ids) == text


def test_a_longer_stretch_is_refused_at_once():
    with pytest.raises(ValueError, match="128 MiB"):
        watched(small().encode_flat, [bytes(2**32 + 1)])


@pytest.mark.parametrize("width", [2048, 3072, 4096, 65536])
def test_long_lines_of_one_length_are_cut(width):
    text = ("a" * (width - 1) + "\n") * (LIMIT // width + 5000)
    assert watched(small().count, text) == len(text)


def test_many_documents_and_a_long_list():
    assert len(watched(small().encode_flat, itertools.repeat("a", 1 << 26))) == 1 << 26
    assert len(watched(small().encode_ordinary, "abcdefg " * (1 << 25))) == 1 << 28


@pytest.mark.parametrize("method", ["bpe", "superbpe", "boundless", "bne"])
def test_training(method):
    texts = [letters(1 << 25, b"abcdefghijklmnopqrstuvwxyz    "), letters(1 << 24)]
    assert watched(fastbpe.train, texts, 1000, method=method).n_vocab == 1000

"""Every compiled entry point, on inputs that lie against an unreadable page: one byte too many is a crash."""

import collections
import contextlib
import ctypes
import errno
import mmap
import random
import sys

import numpy as np
import pytest

from fastbpe import PackedIds, VocabularyError
from fastbpe._core.rules import Rules
from fastbpe._core.sequences import SequenceTable
from fastbpe._core.texts import Texts
from fastbpe._documents import records
from fastbpe._encoding.decoder import DecodeTable
from fastbpe._encoding.normal_forms import normal_check
from fastbpe._formats import json_parser
from fastbpe._formats.proto_parser import parse_fields, parse_piece
from fastbpe._formats.rank_parser import parse_ranks
from fastbpe._packing.batches import Filler
from fastbpe._packing.collect import collect
from fastbpe._prompts import alignment, packed, prefixes
from fastbpe._training.learner import Learner
from fastbpe._training.replay import replay
from fastbpe._training.words import WordCounter
from fastbpe._vocabulary.model import AddedToken, TokenBytes
from tests.support import reference
from tests.support.encodings import BYTES, small
from tests.support.engines import PLAIN, WORDS, build, random_ranks

LIBC = ctypes.CDLL(None, use_errno=True)
ALPHABETS = ["ab 1'\n", "aé \xa0", "a中я \u0301", "a😀中 "]  # one for each form of str
RECENT = collections.deque(maxlen=500)  # the memory of objects that may still be in use


class Fenced:
    """Puts things at the start or the end of new memory between two unreadable pages."""

    def __init__(self, at_end):
        self.at_end = at_end

    def buffer(self, data):
        page = mmap.PAGESIZE
        room = len(data) + page - len(data) % page
        memory = mmap.mmap(-1, room + 2 * page)
        for offset in (0, page + room):
            fence = ctypes.c_void_p(np.frombuffer(memory, np.uint8).ctypes.data + offset)
            assert LIBC.mprotect(fence, ctypes.c_size_t(page), 0) == 0
        start = page + (room - len(data) if self.at_end else 0)
        memory[start : start + len(data)] = data
        return memoryview(memory)[start : start + len(data)]

    def array(self, values, dtype):
        return np.frombuffer(self.buffer(np.array(values, dtype).tobytes()), dtype)

    def object(self, value):
        """A twin of a str or bytes, which Python never frees. Its alignment leaves up to 7 bytes after it."""
        image = ctypes.string_at(id(value), sys.getsizeof(value))
        image = (1 << 29).to_bytes(8, "little") + image[8:] + bytes(-len(image) % 8)
        RECENT.append(np.frombuffer(self.buffer(image), np.uint8))
        return ctypes.cast(RECENT[-1].ctypes.data, ctypes.py_object).value


@pytest.fixture(params=["end", "start"])
def edge(request):
    return Fenced(request.param == "end")


def texts(alphabet):
    rng = random.Random(alphabet)
    return ["".join(rng.choices(alphabet, k=size)) for size in (*range(70), 127, 128, 129, 8300)]


def test_the_next_byte_is_unreadable(edge):
    array = edge.array([1], np.uint8)
    beyond = array.ctypes.data + (1 if edge.at_end else -1)
    # A system call fails where a plain read would crash.
    assert LIBC.access(ctypes.c_void_p(beyond), 0) == -1 and ctypes.get_errno() == errno.EFAULT


@pytest.mark.parametrize("alphabet", ALPHABETS)
def test_the_encoder(kernel, edge, alphabet):
    ranks = random_ranks(random.Random(1), alphabet, 100)
    added = Rules([AddedToken("aa", 999, lstrip=True, rstrip=True)], prefix="missing")
    for scanner, rules in [("o200k", PLAIN), ("none", PLAIN), ("gpt2", added), ("none", WORDS)]:
        engine = build(ranks, scanner)
        for text in texts(alphabet):
            ids = engine.encode_list(text, rules)
            for place, value in [(edge.buffer, text.encode()), (edge.object, text)]:
                placed = place(value)
                assert engine.encode_list(placed, rules) == engine.encode_array(placed, rules).tolist() == ids
                assert engine.encode_flat(Texts([placed]), rules)[0].tolist() == ids
                assert engine.count(placed, rules, len(ids)) == len(ids)
                assert engine.cut_before(placed, 10**6, rules) == engine.cut_before(value, 10**6, rules)
                assert np.array_equal(engine.split(placed), engine.split(value))


@pytest.mark.parametrize("alphabet", ALPHABETS)
def test_offsets(kernel, edge, alphabet):
    encoding = small().with_tokens([alphabet[:2]], special=False, rstrip=True)
    for text in texts(alphabet):
        spans = encoding.encode_with_offsets(text)[1]
        assert np.array_equal(encoding.encode_with_offsets(edge.object(text))[1], spans)
        assert np.array_equal(encoding.encode_flat([edge.buffer(text.encode())], spans=True).spans, spans)
        options = {"prefer": "sentence", "graphemes": True}
        assert encoding.split(edge.object(text), 40, **options) == encoding.split(text, 40, **options)


def test_a_text_that_threads_share(kernel, edge):
    engine, data = build(scanner="cl100k"), "ab 中文，".encode() * 30_000
    assert engine.encode_array(edge.buffer(data), PLAIN, 2).tolist() == list(data)


@pytest.mark.parametrize("broken", [b"\x80", b"\xc3", b"\xe4\xb8", b"\xf0\x9f\x98", b"\x80\x80\xe4\xb8\xad"])
def test_broken_characters_at_the_edges(kernel, edge, broken):
    ranks = random_ranks(random.Random(2), "a中é😀", 100)
    engine = build(ranks, "cl100k")
    for size in range(70):
        for data in (b"a" * size + broken, broken + b"a" * size):
            placed = edge.buffer(data)
            with pytest.raises(ValueError, match="not valid UTF-8"):
                engine.encode_list(placed, PLAIN)
            assert engine.encode_list(placed, WORDS) == reference.encode_word(data, ranks)
            assert engine.cut_before(placed, len(data), PLAIN) == 0
            assert normal_check("NFC").failing(Texts([placed])) == []
            assert records.find_invalid(placed, np.array([0, len(data)])) == [0]


@pytest.mark.parametrize("alphabet", ALPHABETS)
def test_other_readers_of_text(edge, alphabet):
    for text in texts(alphabet):
        data = text.encode()
        for check in map(normal_check, ("NFC", "NFKC")):
            assert check.stretches(edge.object(text)) == check.stretches(text)
            assert check.failing(Texts([edge.buffer(data)])) == ([] if check.passes(text) else [0])
        documents, offsets = Texts(), edge.array([0, len(data)], np.int64)
        documents.add_buffer(edge.buffer(data), offsets)
        assert documents[0] == data
        assert records.find_invalid(edge.buffer(data), offsets) == []
        counter = WordCounter("gpt2", None, False)
        counter.add(documents, PLAIN, (0, 0), counter.next_place(documents, PLAIN, (0, 0), 10**6))
        assert counter.counts().sum() == len(reference.split(text, "gpt2"))
        assert prefixes.common_bytes(edge.object(data), edge.object(data + b"x")) == len(data)
        tree = prefixes.Tree(b"")
        node = tree.add(tree.root, text + "x", np.zeros(1, np.uint32), [])
        assert tree.find(edge.object(text + "x"))[0] is node


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "i8", "u8"])
def test_readers_of_ids(edge, dtype):
    table = DecodeTable(*TokenBytes.from_ids(BYTES), {})
    for size in (*range(70), 1024, 1025):
        values = [i % 100 for i in range(size)]
        ids = edge.array(values, dtype)
        assert table.join(ids) == table.join(ids[::-1])[::-1] == bytes(values)
        assert collect(iter([ids]), "", None, 1)[0].tolist() == PackedIds(ids).tolist() == values
        assert records.gather(ids, [0], [size])[0].tolist() == values


def test_readers_of_uint32(edge):
    for size in range(2, 70):
        values = [i % 2 for i in range(size)]
        ids, offsets = edge.array(values, np.uint32), edge.array([0, size], np.int64)
        assert packed.to_list(ids) == packed.keep_short(ids, offsets, [0], size)[0].ids == values
        aligner = alignment.Aligner(edge.array([1, 1], np.int64), edge.array([alignment.PLAIN] * 2, np.uint8))
        assert aligner.first_unknown(ids) is None
        assert aligner.last_cut(ids, 0, ids, bytes(size), size) == ((size, size, size, 0) if size else None)
        assert replay(SequenceTable([[0, 1, 2]]), ids, offsets)[0].tolist() == [2] * (size // 2) + [0] * (
            size % 2
        )
        assert Learner(ids, offsets, np.ones(1, np.uint64), vocab_size=3).best() == (size // 2, (0, 1))
        filler = Filler(size - 1, size - 1, True, True, 0, 0)
        filler.load(ids, edge.array([1] * size, np.uint8), [[0, size - 1, 0]], 0, 0)
        assert filler.fill() and filler.take()[0][1].tolist() == values[1:]


def test_json_lines_that_are_cut_anywhere(edge):
    words = r"x\n\ud83d\ude00\u00e9 中😀 of some length" * 4 + r"\t\\ easy" * 20
    line = ('{"a": [1.5e3, true, {"b": null}], "text": "' + words + '"}').encode()
    for size in range(1, len(line) + 1):
        for indent in range(8):
            data = b" " * indent + line[:size] + b"\n"
            text, offsets = edge.buffer(bytes(len(data) + records.OUTPUT_SLACK)), np.zeros(2, np.int64)
            marks = np.zeros((2, 3), np.int64)
            found = records.extract_field(edge.object(data), 0, b"text", text, offsets, 0, [b"a"], marks)
            assert found == ((len(data), 1) if size == len(line) else (0, 0))


VOCAB = r'{"a": 0, "b": 1, "ab": 2, "\ud83d\ude00\n中😀 and more": 3}'.encode()
PARSERS = [
    (parse_ranks, b"YQ== 0\nYWJj 1\r\nYWI= 2"),
    (lambda data: json_parser.parse_vocab(data, 0), VOCAB),
    (lambda data: json_parser.locate(data, {b"vocab": "v"}), b'{"x": ["\\"", 1], "vocab": %s}' % VOCAB),
    (
        lambda data: json_parser.parse_merges(data, 0, json_parser.parse_vocab(VOCAB, 0)),
        b'["a b", ["a", "b"]]',
    ),
    (
        lambda data: json_parser.parse_tekken_vocab(data, 0, 1, 0),
        b'[{"rank": 0, "token_bytes": "YQ==", "x": 1}]',
    ),
    (parse_fields, b"\x0a\x03abc\x15\0\0\0\0\x18\xff\xff\x01\x21" + bytes(8)),
    (parse_piece, b"\x0a\x03abc\x15\0\0\0\0\x18\x01"),
]


@pytest.mark.parametrize(("parse", "whole"), PARSERS)
def test_vocabularies_that_are_cut_anywhere(edge, parse, whole):
    padding = b"\x08\x00" if parse in (parse_fields, parse_piece) else b" "
    for indent in range(8):
        for size in range(len(whole)):
            with contextlib.suppress(VocabularyError):
                parse(edge.object(padding * indent + whole[:size]))
        assert len(parse(edge.object(padding * indent + whole)))

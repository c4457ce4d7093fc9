"""The compiled JSON scanner and UTF-8 check, against Python's own."""

import itertools
import json
import random

import numpy as np
import pytest

from fastbpe import Corpus
from fastbpe._corpus.corpus import corpus_internals
from fastbpe._corpus.sharding import WorkerInfo
from fastbpe._documents.block import Block
from fastbpe._documents.records import OUTPUT_SLACK, extract_field, find_invalid, gather
from tests.support.documents import write_records

PIECES = [*'abc "\\/\n\r\t\0\x1f\x7f!#[]é中😀\u2028', "text", "a longer run of plain words", "\uffff"]
DAMAGE = [
    *(bytes([byte]) for byte in b'"\\{}[]:,.-+eE01 \t\r\0\x0c\x80\xc3\xff'),
    *(b"\\u", b"\\ud83d", b"\\uDE00", b"\\u00e9", b"null", b"NaN", b'"text":"again",', b"\xed\xa0\x80"),
]


def scan(lines):
    text, offsets = np.zeros(len(lines) + OUTPUT_SLACK, np.uint8), np.zeros(len(lines), np.int64)
    position, count = extract_field(
        lines, 0, b"text", text, offsets, 0, [], np.zeros((len(lines), 1), np.int64)
    )
    return position, list(Block(text, offsets[: count + 1]).documents())


def random_string(rng):
    return "".join(rng.choices(PIECES, k=rng.randrange(12)))


def random_value(rng, depth=0):
    kind = rng.randrange(5 if depth < 3 else 3)
    if kind == 3:
        return [random_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    if kind == 4:
        return {random_string(rng): random_value(rng, depth + 1) for _ in range(rng.randrange(3))}
    return rng.choice([None, True, False, 0, -12, 0.5, -1e-30, 1e40]) if kind else random_string(rng)


def random_line(rng):
    fields = [("text", random_string(rng)), *((f"k{i}", random_value(rng)) for i in range(rng.randrange(3)))]
    rng.shuffle(fields)
    separators = rng.choice([(",", ":"), (", ", ": "), (" ,\t", "\r: ")])
    return json.dumps(dict(fields), ensure_ascii=rng.random() < 0.5, separators=separators).encode()


def expected_text(line):
    try:
        text = json.loads(line.decode())["text"]
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


def test_sound_lines_need_no_help():
    rng = random.Random(0)
    lines = [random_line(rng) for _ in range(3000)]
    content = b"\r\n \n".join(lines) + b"\n"
    assert scan(content) == (len(content), list(map(expected_text, lines)))


@pytest.mark.parametrize(
    "pieces", [[*PIECES, "a" * 70], [*'ab"\\\\\\/\b\n\r\tfu', "plain"] * 9 + ["é", "\f"]]
)
def test_escapes_and_damage_at_every_place_of_a_wide_step(kernel, pieces):
    rng = random.Random(3)
    for _ in range(1500):
        text = "".join(rng.choices(pieces, k=rng.randrange(200)))
        line = json.dumps(
            {"text": text, "after": "a" * rng.choice([0, 200])}, ensure_ascii=rng.random() < 0.5
        ).encode()
        line = line.replace(b"/", rng.choice([b"/", b"\\/"]))
        assert scan(line + b"\n") == (len(line) + 1, [text])
        at = rng.randrange(len(line))
        line = line[:at] + rng.choice(DAMAGE) + line[at + 1 :]
        position, texts = scan(line + b"\n")
        assert texts == ([expected_text(line)] if position else []), line


def test_damaged_lines_read_as_the_json_module_reads_them(tmp_path):
    rng = random.Random(1)
    lines = []
    for _ in range(20_000):
        line = random_line(rng)
        at = rng.randrange(len(line))
        line = line[:at] + rng.choice([b"", *DAMAGE]) + line[at + rng.choice([0, 0, 1, 2, 1000]) :]
        position, texts = scan(line + b"\n")
        assert texts == ([expected_text(line)] if position and line.strip() else []), line
        lines.append(line)
    lines += [b'{"text":"x","n":%s}' % value for value in (b"1" * 200, b"[" * 80 + b"]" * 80, b"-Infinity")]
    (tmp_path / "a.jsonl").write_bytes(b"\n".join(lines))
    expected = [text for text in map(expected_text, lines) if text is not None]
    assert 2000 < len(expected) < 18_000
    assert list(Corpus(tmp_path, on_error="skip")) == expected


def test_paths_and_other_fields_read_as_the_json_module_reads_them(tmp_path):
    rng = random.Random(2)

    def record(depth):
        keys = rng.sample(["a", "b", "a.b", "id", "ab"], rng.randrange(5))
        values = (record(depth + 1) if depth < 2 and rng.random() < 0.4 else random_value(rng) for _ in keys)
        return dict(zip(keys, values, strict=True))

    records = [record(0) for _ in range(10_000)]
    expected = []
    for found in records:
        inner = found["a"].get("b") if isinstance(found.get("a"), dict) else None
        if isinstance(text := found.get("a.b", inner), str) and "id" in found:
            expected.append((text, found["id"]))
    corpus = Corpus(write_records(tmp_path / "a.jsonl", records), field="a.b", on_error="skip")
    stream = corpus_internals(corpus).stream(WorkerInfo(), 0, mask_field="id")
    assert [pair for _, b in stream for pair in zip(b.documents(), b.masks, strict=True)] == expected
    assert len(expected) > 100


def test_surrogates():
    line = rb'{"te\u0078t": "\ud83d\ude00 \ud83d \ude00\ud83d\ud83d\uDE00\ud83d\n\ud83d"}' + b"\n"
    assert scan(line)[1] == ["😀 \ufffd \ufffd\ufffd😀\ufffd\n\ufffd"]


@pytest.mark.parametrize("lead", [0, 30, 31])
def test_utf8_check(lead):
    edges = b"\x00\x7f\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xdf\xe0\xe1\xed\xef\xf0\xf3\xf4\xf5"
    cores = map(bytes, itertools.product(edges, edges, b"a\x80\xbf\xc2", b"a\x80"))
    texts = [
        b"a" * lead + core + tail for core in cores for tail in (b"", b"a" * 64, b"a" * 32 + b"\x80" * 32)
    ]
    block = Block.of(texts)
    invalid = [i for i, text in enumerate(texts) if text.decode(errors="ignore").encode() != text]
    assert find_invalid(block.data, block.offsets) == invalid


def test_bounds_are_checked():
    text, offsets = np.zeros(20, np.uint8), np.zeros(4, np.int64)
    for lines, position, count in [(b"{}", 0, 0), (b"\n", 1, 0), (b"\n", 0, 4), (b'{"text":"a"}\n', 0, 0)]:
        with pytest.raises(ValueError, match=r"whole lines|too small"):
            extract_field(lines, position, b"text", text, offsets, count, [], np.zeros((4, 1), np.int64))
    for start, stop in [(-1, 2), (3, 2), (0, 21)]:
        with pytest.raises(ValueError, match="outside"):
            gather(text, np.array([start]), np.array([stop]))
        with pytest.raises(ValueError, match="out of order"):
            find_invalid(text, np.array([start, stop]))

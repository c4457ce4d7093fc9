"""A file of documents is read, or refused by name. JSON Lines reads as the json module reads it."""

import gzip
import json
import random

import fastbpe
from fastbpe._corpus.corpus import corpus_internals
from fastbpe._documents.jsonl import JsonLinesReader
from tests.support import samples
from tests.support.documents import zstd

SUFFIXES = ("jsonl", "jsonl", "jsonl", "txt", "csv", "tsv")


def seeds(folder):
    rng = random.Random(0)
    other = {"id": -1.5e3, "meta": {"text": [1, None, True, False, {}, [], "a\\"]}}
    records = [{"text": samples.tricky_text(rng, 12), **rng.choice([{}, other])} for _ in range(6)]
    lines = ["".join(json.dumps(r, ensure_ascii=plain) + "\n" for r in records) for plain in (True, False)]
    table = 'id,text\r\n1,"a ""b""\nc"\r\n2,é\r\n'
    return [
        *(b"\0" + text.encode() for text in lines),
        *(b"\0" + pack(lines[0].encode()) for pack in (gzip.compress, zstd.compress)),
        b"\0" + lines[1].encode("utf-16"),
        b"\3" + "one\r\n\r\ntwo é\n\nthree".encode(),
        b"\4" + table.encode("utf-8-sig"),
        b"\4sep=;\n" + table.replace(",", ";").encode(),
        b"\5" + table.replace(",", "\t").encode("utf-16"),
    ]


def plain_reading(data):
    texts = []
    for line in data.split(b"\n"):
        try:
            record = json.loads(line.decode("utf-8-sig"))
        except (ValueError, RecursionError):
            continue
        if isinstance(record, dict) and isinstance(text := record.get("text"), str):
            texts.append(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
    return texts


def read(path, **options):
    try:
        return list(fastbpe.Corpus(path, separator="\n\n" if path.suffix == ".txt" else None, **options))
    except ValueError as error:
        assert path.name in str(error), error
        return None


def run(data, folder):
    path = folder / f"records.{SUFFIXES[sum(data[:1]) % len(SUFFIXES)]}"
    path.write_bytes(data[1:])
    texts = read(path, on_error="skip")
    strict = read(path)
    assert strict in (texts, None)
    corpus = fastbpe.Corpus(path, on_error="skip")
    reader = corpus_internals(corpus).readers[0]
    if texts is not None and isinstance(reader, JsonLinesReader) and reader.seekable:
        assert texts == plain_reading(data[1:])
        units = corpus_internals(corpus).units(len(data) // 3 + 1)
        assert texts == [text for unit in units for block in unit.blocks() for text in block.documents()]
    return bool(strict)

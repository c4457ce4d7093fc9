"""A small corpus, and shards read the obvious way."""

import dataclasses
import functools
import json
import struct
from itertools import pairwise

import fsspec
import numpy as np

import fastbpe
from fastbpe._tokenizing import inputs, progress
from tests.support import samples, vocabularies

FORMATS = ["megatron", "llmc", "nanogpt", "datatrove"]
EOS = 50256


@functools.cache
def documents():
    """About 0.6 MB, which makes some ten units."""
    odd = ["", "a", "before <|endoftext|> after", "", "", "line\u2028separator\x85and\r\nbreak"]
    return [*odd, *samples.english()[:100], *odd, *samples.multilingual()[:30], *samples.code()[:60], ""]


@functools.cache
def expected(name="gpt2"):
    return [vocabularies.tiktoken_oracle(name).encode_ordinary(text) for text in documents()]


def as_stored(ids, format, eos=EOS):
    return [[eos, *document] if format == "llmc" else [*document, eos] for document in ids]


def write_lines(path, texts=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts or documents()))
    return path


@functools.cache
def _encoding(name):
    """With a small cache, which a forked child has to copy."""
    return fastbpe.load(vocabularies.path(name), cache_bytes=1 << 20)


def tokenize(paths, output, name="gpt2", **options):
    return fastbpe.tokenize(_encoding(name), paths, output, **options)


def small_blocks(monkeypatch, size):
    """Gives a small input many blocks, and so many places to stop at."""
    monkeypatch.setattr(progress, "SMALL_BYTES", size // 4)
    monkeypatch.setattr(inputs, "replace", functools.partial(dataclasses.replace, block_bytes=size))


def write_records(path, numbers):
    """Each text and id tells its number."""
    path.parent.mkdir(parents=True, exist_ok=True)
    records = ({"id": f"id-{n}", "text": f"{n}{' word' * (n % 7)}", "even": n % 2 == 0} for n in numbers)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def numbers_in(folder, split="train", format="megatron"):
    """Those of the documents from `write_records`, in the order of the shards."""
    stored = (ids for path in data_files(folder, split) for ids in parse(path, format))
    return [int(_encoding("gpt2").decode([id for id in ids if id != EOS]).split()[0]) for ids in stored]


def origins_in(folder, split="train"):
    paths = sorted(folder.glob(f"{split}*.origins"))
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


def content(folder):
    """Everything in a folder, hidden or not."""
    return {path.name: path.read_bytes() if path.is_file() else "a folder" for path in folder.iterdir()}


def remote_content(url):
    """Everything below a URL, as fsspec itself reads it."""
    system, root = fsspec.url_to_fs(url, skip_instance_cache=True)
    return {path[len(root) + 1 :]: system.cat_file(path) for path in system.find(root)}


def shards_only(folder):
    return {name: data for name, data in content(folder).items() if name != "manifest.json"}


def read_back(*arguments, **options):
    return [ids.tolist() for ids in fastbpe.Corpus(*arguments, **options)]


def parse(path, format, dtype="<u2"):
    """The documents of one shard, without fastbpe."""
    data = path.read_bytes()
    if format == "llmc":
        header, data = struct.unpack("<256i", data[:1024]), data[1024:]
        kind = (20240520, 1) if dtype == "<u2" else (20240801, 7)
        assert header == (*kind, len(data) // int(dtype[-1]), *[0] * 253)
    ids = np.frombuffer(data, dtype).tolist()
    if format == "megatron":
        index = path.with_suffix(".idx").read_bytes()
        ends = np.cumsum(np.frombuffer(index, "<i4", int.from_bytes(index[18:26], "little"), 34))
    else:
        ends = np.fromfile(f"{path}.index", "<u8")
    assert ends[-1] == len(ids)
    return [ids[start:stop] for start, stop in pairwise([0, *ends.tolist()])]


def data_files(folder, split="train"):
    return sorted(path for path in folder.glob(f"{split}*") if path.suffix in (".bin", ".ds"))

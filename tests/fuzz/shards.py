"""Shards with one file replaced are refused by name, or give the same documents however they are cut.

The first byte picks the folder and its file; the rest is that file's content.
"""

import functools
import json
import shutil
from unittest import mock

import fastbpe
from fastbpe._corpus.corpus import corpus_internals
from fastbpe._documents.storage import Storage
from fastbpe._shards import manifest
from tests.support.encodings import small

TEXTS = ["one", "", "two and\0three", "é" * 20, "x"]
LAST = "<|endoftext|>"


@functools.cache
def files(folder):
    """Each file's path, its sound content, and the options that its folder is read with."""
    source, found = folder / "texts.jsonl", []
    source.write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    for format, eos in [
        ("megatron", 300),
        ("megatron", 70_000),
        ("llmc", 50256),
        ("nanogpt", 300),
        ("datatrove", 300),
    ]:
        ours = folder / f"{format}-{eos}"
        shutil.rmtree(ours, ignore_errors=True)
        fastbpe.tokenize(small(specials={LAST: eos}), source, ours, format=format, eos=LAST, progress=False)
        # As other tools leave them: with no manifest, and perhaps no index.
        variants = [(ours, (), {}), (f"{ours}-bare", (manifest.NAME,), {"format": format})]
        if format in ("llmc", "nanogpt"):
            variants.append((f"{ours}-ids", (manifest.NAME, "*.index"), {"format": format, "separator": eos}))
        for place, left_out, options in variants:
            if left_out:
                shutil.copytree(ours, place, ignore=shutil.ignore_patterns(*left_out), dirs_exist_ok=True)
            found += [(path, path.read_bytes(), options) for path in sorted((folder / place).iterdir())]
    return found


def seeds(folder):
    return [bytes([number]) + content for number, (_, content, _) in enumerate(files(folder))]


def check(path, changed, options):
    place = path.parent
    if not options and path.name != manifest.NAME:
        assert bool(list(manifest.faults(place, manifest.expect_in(place), checksums=True))) == changed
    corpus = fastbpe.Corpus(place, **options)
    documents = [ids.tolist() for ids in corpus]
    assert changed or len(documents) == len(TEXTS)
    parts = [
        ids.tolist()
        for unit in corpus_internals(corpus).units(37)
        for block in unit.blocks()
        for ids in block.documents()
    ]
    assert parts == documents
    packer = fastbpe.Packer(corpus, batch_size=2, seq_len=16, drop_last=False, prefetch=0)
    assert sum(int((batch["labels"] >= 0).sum()) for batch in packer) == sum(len(d[1:]) for d in documents)


def run(data, folder):
    path, sound, options = files(folder)[sum(data[:1]) % len(files(folder))]
    path.write_bytes(data[1:])
    try:
        with mock.patch.object(Storage, "backend", side_effect=AssertionError("a file named a remote path")):
            check(path, data[1:] != sound, options)
    except (ValueError, FileNotFoundError) as error:
        assert data[1:] != sound and str(path.parent) in str(error), error
        return False
    finally:
        path.write_bytes(sound)
    return True

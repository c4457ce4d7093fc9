"""From a file's content to a Vocabulary, and back."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from fastbpe._formats import ranks, sidecars, tokenizer_json
from fastbpe._formats.document import Document, parse
from fastbpe._formats.files import as_utf8, read_file
from fastbpe._util.errors import UnsupportedError, VocabularyError
from fastbpe._util.lazy import deferred
from fastbpe._vocabulary.vocabulary import Vocabulary

if TYPE_CHECKING:
    from fastbpe._formats import folder_writer, gguf, native, sentencepiece, tekken, vocab_merges, writing
    from fastbpe._util import atomic
else:
    atomic = deferred("fastbpe._util.atomic")
    folder_writer = deferred("fastbpe._formats.folder_writer")
    gguf = deferred("fastbpe._formats.gguf")
    native = deferred("fastbpe._formats.native")
    sentencepiece = deferred("fastbpe._formats.sentencepiece")
    tekken = deferred("fastbpe._formats.tekken")
    vocab_merges = deferred("fastbpe._formats.vocab_merges")
    writing = deferred("fastbpe._formats.writing")

# Gives the content of the other half of a vocab.json and merges.txt, by role: "vocab" or "merges".
Partner = Callable[[str], bytes | None]

_FORMATS = "a tokenizer.json, rank file, vocab.json with merges.txt, tekken.json, SentencePiece model or GGUF"
_RANK_LINE = rb"(?m)^[ \t]*[A-Za-z0-9+/][A-Za-z0-9+/=]{3,}[ \t]+[0-9]"
# How files start that are often mistaken for a vocabulary, in lower case.
_OTHER_FILES = {
    b"version https://git-lfs": "a Git LFS pointer, not the file itself: run `git lfs pull`",
    b"<!doctype html": "a web page, not a vocabulary: download the raw file",
    b"<html": "a web page, not a vocabulary: download the raw file",
    b"\x1f\x8b": "compressed with gzip: unpack it first",
    b"pk\x03\x04": "a zip archive: unpack it first",
    b"gguf": "a GGUF model, which is read only from a regular file",
    b"[pad]": "a WordPiece vocabulary, and fastbpe runs only BPE",
}


def read_path(path: str, name: str, partner: Partner) -> Vocabulary:
    """As `read`, and a GGUF model too, of which only the start is read."""
    if os.path.isfile(path):
        with open(path, "rb") as file:
            if file.read(4) == b"GGUF":
                return gguf.read(path, name)
    return read(read_file(path), name, partner)


def read(data: bytes, name: str, partner: Partner = lambda role: None) -> Vocabulary:
    """The vocabulary in a file of any format. One that names no split pattern has no pre-tokenizer."""
    if _is_sentencepiece(data):
        return sentencepiece.read(data, name)
    data = as_utf8(data)
    head = data[:4096].lstrip()
    if not head and not data.strip():
        raise VocabularyError("the file is empty")
    if (head or data.lstrip()).startswith(b"{"):
        try:
            return _read_json(parse(data), name, partner)
        except RecursionError:
            raise VocabularyError("the JSON is nested too deeply") from None
    for start, what in _OTHER_FILES.items():
        if head[:32].lower().startswith(start):
            raise UnsupportedError(f"the file is {what}")
    # Any early line will do, so that a rank file with a damaged first line is reported as one.
    if not head or (not head.startswith(b"#version") and re.search(_RANK_LINE, head)):
        return ranks.read(data, name)
    if (vocab := partner("vocab")) is not None:
        return read(vocab, name, lambda role: data if role == "merges" else None)
    if head.startswith(b"#version"):
        raise VocabularyError("this list of merges needs its vocab.json beside it")
    raise VocabularyError(f"the file is not {_FORMATS}: it starts with {head[:40]!r}")


def _read_json(document: Document, name: str, partner: Partner) -> Vocabulary:
    fields = document.fields
    if fields.get("format") == "fastbpe":
        return native.read(fields, name)
    if isinstance(fields.get("model"), dict):
        return tokenizer_json.read(document, name)
    if isinstance(fields.get("config"), dict) and "vocab" in fields:
        return tekken.read(document, name)
    if fields and 2 * sum(type(value) is int for value in fields.values()) > len(fields):
        if (merges := partner("merges")) is None:
            raise VocabularyError("this looks like a vocab.json, which needs its merges.txt beside it")
        return vocab_merges.read(document.data, as_utf8(merges), name)
    if "added_tokens" in fields or "pre_tokenizer" in fields:
        raise VocabularyError("the tokenizer.json has no model")
    raise VocabularyError(f"the JSON is not {_FORMATS}: its keys are {list(fields)[:8]}")


def _is_sentencepiece(data: bytes) -> bool:
    """A model opens with its first piece: field 1, holding a field 1 and then a score or a type."""
    if len(data) < 6 or data[0] != 10 or data[2] != 10:
        return False
    return data[3] + 2 < data[1] and data[4 + data[3] : 5 + data[3]] in (b"\x15", b"\x18")


def save(vocabulary: Vocabulary, path: str | os.PathLike[str]) -> None:
    """Writes the format that the suffix names, or a model's folder. Refuses if the ids would change."""
    path = os.fsdecode(path)
    suffix = os.path.splitext(path)[1].lower()
    write = writing.WRITERS.get(suffix)
    if write is None and (not path or (suffix and not os.path.isdir(path))):
        suffixes = " or ".join(writing.WRITERS)
        raise ValueError(
            f"cannot tell a format from {path!r}: end it with {suffixes}, or with / for a folder"
        )
    try:
        if write is not native.write:
            native.require_pairs(vocabulary.model)
        if write is not None:
            files = {path: write(vocabulary)}
        else:
            contents = folder_writer.files(vocabulary, sidecars.Folder(path))
            files = {os.path.join(path, name): data for name, data in contents.items()}
    except UnsupportedError as error:
        raise UnsupportedError(f"cannot save {path!r} without changing the ids: {error}") from None
    for file, data in files.items():
        if write is None:
            os.makedirs(os.path.dirname(file), exist_ok=True)
        _write(file, data)
    if os.path.basename(path) == "tokenizer.json":
        folder_writer.warn_if_overruled(vocabulary, sidecars.Folder(os.path.dirname(path)))


def _write(path: str, data: bytes) -> None:
    target = os.path.realpath(path)  # a symbolic link stays one
    try:
        atomic.write_atomically(target, data)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    atomic.remove_dead_drafts(target)

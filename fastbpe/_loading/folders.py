"""Finds a vocabulary among files, here or on the Hub, and completes it from the files beside it."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from functools import partial

from fastbpe import _formats
from fastbpe._formats.files import read_file
from fastbpe._loading import config, known
from fastbpe._loading.hub import Repository
from fastbpe._util.errors import UnsupportedError, VocabularyError
from fastbpe._vocabulary.vocabulary import Vocabulary

Find = Callable[[str], str | None]  # the path of a folder's file by name, if it has one

# In order of preference.
_USUAL_FILES = (
    "tokenizer.json",
    "tekken.json",
    "tokenizer.model",
    "vocab.json",
    "encoder.json",
    "tiktoken.model",
    "qwen.tiktoken",
    "spiece.model",
)
_PAIRS = (("vocab.json", "merges.txt"), ("encoder.json", "vocab.bpe"))


def _find_in(folder: str, name: str) -> str | None:
    path = os.path.join(folder, name)
    return path if os.path.isfile(path) else None


def _no_vocabulary(find: Find, place: str) -> Exception:
    if find("vocab.txt"):
        return UnsupportedError(
            f"{place} holds a WordPiece vocabulary (vocab.txt), and fastbpe runs only BPE"
        )
    return FileNotFoundError(f"{place} holds no vocabulary: looked for {', '.join(_USUAL_FILES)}")


def from_file(path: str, pattern: str | None) -> Vocabulary:
    folder, file = os.path.split(path)
    find = partial(_find_in, folder)
    if file in _USUAL_FILES or file in dict(_PAIRS).values():
        return _read(path, os.path.basename(os.path.abspath(folder)), find, pattern)
    # Settings in the same folder describe the file that has the usual name, not this one.
    return _read(path, os.path.splitext(file)[0], find, pattern, with_settings=False)


def from_folder(folder: str, pattern: str | None) -> Vocabulary:
    find = partial(_find_in, folder)
    path = next(filter(None, map(find, _USUAL_FILES)), None)
    if path is None:
        others = sorted(f for f in os.listdir(folder) if f.endswith(".tiktoken") or ".model.v" in f)
        if len(others) > 1:
            raise ValueError(f"{folder} holds several vocabularies; name one of {', '.join(others)}")
        if not others:
            raise _no_vocabulary(find, folder)
        path = os.path.join(folder, others[0])
    return _read(path, os.path.basename(os.path.abspath(folder)), find, pattern)


def from_hub(model: str, revision: str | None, pattern: str | None) -> Vocabulary:
    hub = Repository(model, revision)
    path = next(filter(None, map(hub.find, _USUAL_FILES)), None)
    if path is None and hub.unknown:
        raise hub.not_found(
            f"and the Hub is out of reach or refuses it, with no {hub.unknown[0]} of it in the cache. "
            "To work offline, copy its vocabulary and tokenizer_config.json to a folder, and load the folder"
        ) from hub.cause
    if path is None:
        raise _no_vocabulary(hub.find, f"the Hub's {model!r}")
    if "tokenizer.json" in hub.unknown:
        file = os.path.basename(path)
        message = (
            f"the Hub is out of reach: using the cached {file} of {model!r}, not any tokenizer.json it has"
        )
        warnings.warn(message, stacklevel=5)
    return _read(path, model, hub.find, pattern)


def _partner(find: Find, file: str, role: str) -> bytes | None:
    for vocab, merges in _PAIRS:
        own, other = (vocab, merges) if role == "merges" else (merges, vocab)
        # tokenizers saves a pair as NAME-vocab.json and NAME-merges.txt.
        if path := find(file.removesuffix(own) + other if file.endswith(own) else other):
            return read_file(path) if role == "merges" or file.endswith(own) else None
    return None


def _read(path: str, name: str, find: Find, pattern: str | None, *, with_settings: bool = True) -> Vocabulary:
    data = read_file(path)
    paired = []

    def partner(role: str) -> bytes | None:
        paired.append(role)
        return _partner(find, os.path.basename(path), role)

    try:
        vocabulary = completed(_formats.read(data, name, partner))
        if with_settings or paired:
            complete = vocabulary.family == "tokenizers" and not paired
            settings = config.read(find, complete=complete) if with_settings else {}
            vocabulary = config.apply(vocabulary, settings, bare=bool(paired), pattern=pattern)
    except VocabularyError as error:
        raise type(error)(f"{path}: {error}") from None
    return vocabulary


def completed(vocabulary: Vocabulary) -> Vocabulary:
    """Adds what is known of a well-known vocabulary and missing from its file."""
    name = known.recognise(vocabulary.model.tokens)
    if name is None:
        return vocabulary
    if vocabulary.family == "tiktoken" and not vocabulary.pre_tokenizer:
        return known.vocabulary(name, vocabulary.model.tokens)
    return known.with_ends(vocabulary, "gpt2" if name == "r50k_base" else name)

"""Turns what `tokenize` is given to read into a job's inputs."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from fastbpe._corpus.corpus import Corpus, corpus_internals, listed_paths
from fastbpe._corpus.listing import inputs_apart
from fastbpe._documents.reader import Options
from fastbpe._documents.selection import check_callables
from fastbpe._encoding import Encoding, encoding_internals
from fastbpe._shards.reader import ListedReader
from fastbpe._shards.store import Store
from fastbpe._tokenizing.inputs import Inputs
from fastbpe._tokenizing.iterables import IterableInputs, are_paths, peeked
from fastbpe._util.checks import check_choice
from fastbpe._util.errors import SAME_SOURCE


class Reading(NamedTuple):
    """The options that `tokenize` shares with Corpus."""

    field: str = "text"
    format: str | None = None
    separator: str | int | None = None
    on_error: Any = "raise"
    where: Any = None
    transform: Any = None
    id_field: str | None = None
    dialect: Any = None
    cache_dir: Any = None


def inputs_of(
    enc: Encoding, source: Any, reading: Reading, seed: int, output: Store
) -> tuple[Inputs, str | None]:
    """The inputs, and the format that was given for them."""
    if isinstance(source, Corpus):
        for name, value, default in zip(Reading._fields, reading, Reading(), strict=True):
            if value is not None and (default is None or value != default):
                raise ValueError(f"a Corpus has its own {name}: give that to it")
        return _files(enc, source)
    if isinstance(source, (str, bytes, os.PathLike)):
        return _files(enc, _corpus([source], reading, seed, output))
    head, items = peeked(source)
    if not are_paths(head, isinstance(source, (list, tuple, set, frozenset))):
        return _iterable(head, items, reading, seed), None
    paths = [path for entry in listed_paths(items) for path in listed_paths(entry)]
    try:
        return _files(enc, _corpus(paths, reading, seed, output))
    except FileNotFoundError as error:
        if not all(isinstance(item, str) and "/" not in item for item in head):
            raise
        advice = f"if these are documents, give each as {{{reading.field!r}: text}}"
        raise FileNotFoundError(f"{error}; {advice}") from None


def _corpus(paths: list[Any], reading: Reading, seed: int, output: Store) -> Corpus:
    patterns = inputs_apart(list(map(os.fsdecode, paths)), reading.format, output.root, output.storage)
    return Corpus(patterns, seed=seed, storage_options=output.storage.options, **reading._asdict())


def _files(enc: Encoding, corpus: Corpus) -> tuple[Inputs, str | None]:
    internals = corpus_internals(corpus)
    if internals.shuffle or internals.weights or internals.ranks:
        raise ValueError(
            "shards keep the files' order: give shuffle to tokenize, and weights and rank when you read them"
        )
    records = {str(r.vocabulary_record): r for r in internals.readers if isinstance(r, ListedReader)}
    for reader in records.values():
        if not encoding_internals(enc).reads(reader.vocabulary_record):
            raise ValueError(
                f"{reader.file} holds the ids of another vocabulary than {enc.name}: {SAME_SOURCE}"
            )
    return Inputs(internals.readers, internals.read_options()), internals.format


def _iterable(head: list[Any], items: Any, reading: Reading, seed: int) -> Inputs:
    if (reading.format, reading.separator, reading.dialect) != (None, None, None):
        raise ValueError("input_format, separator and dialect are for files, not for an iterable")
    check_choice("on_error", reading.on_error, ("raise", "skip"))
    check_callables(reading.where, reading.transform)
    options = Options(
        reading.field,
        reading.on_error == "skip",
        id_field=reading.id_field,
        where=reading.where,
        transform=reading.transform,
        seed=seed,
    )
    return IterableInputs(head, items, options)

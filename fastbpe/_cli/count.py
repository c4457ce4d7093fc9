"""Print the number of tokens in each file, and their total.

A file is one text. With --field, or another option that says how to read records, the files are a corpus.
"""

from __future__ import annotations

import argparse
import os
import shutil
import tempfile
from collections.abc import Iterator

from fastbpe import Encoding
from fastbpe._cli import shared, text_input
from fastbpe._cli.streams import report
from fastbpe._corpus.corpus import corpus_internals
from fastbpe._corpus.sharding import units_of
from fastbpe._documents.block import Block
from fastbpe._documents.files import suffix_of
from fastbpe._documents.formats import SUFFIXES
from fastbpe._documents.refusals import without_refused
from fastbpe._documents.urls import is_remote, name_of

_UNIT_BYTES = 1 << 62  # each file is read in one piece


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        metavar="FILE",
        help="files or URLs; for a corpus, also folders and globs (default: standard input)",
    )
    shared.add_encoding(parser)
    shared.add_allow_special(parser)
    shared.add_template(parser)
    shared.add_corpus(parser, field=None)


def run(args: argparse.Namespace) -> None:
    encoding = shared.load_encoding(args)
    choices = args.field, args.input_format, args.separator, args.dialect
    is_corpus = choices != (None,) * 4 or args.on_error == "skip"
    if args.files in ([], ["-"]) and is_corpus:
        counts = _count_piped_corpus(encoding, args)
    else:
        counts = (_count_corpus if is_corpus else _count_texts)(encoding, args.files or ["-"], args)
    total = 0
    for name, count in counts:
        total += count
        print(f"{count} {shared.printable(name)}" if args.files else count)
    if len(args.files) > 1 or (args.files and is_corpus):
        print(f"{total} total")


def _count_texts(encoding: Encoding, paths: list[str], args: argparse.Namespace) -> Iterator[tuple[str, int]]:
    for path in paths:
        try:
            text = text_input.read(path, args.storage_options, args.cache_dir)
        except IsADirectoryError as error:
            raise ValueError(f"{error.filename} is a directory: to count a corpus, give --field") from None
        if suffix_of(name_of(path)) in (*SUFFIXES["jsonl"], *SUFFIXES["csv"]):
            report(f"{text_input.label(path)} is counted as one text: for its records, give --field")
        allowed, template = shared.allowed_special(args), args.add_special_tokens
        count = encoding.count(text, allowed_special=allowed, add_special_tokens=template)
        yield text_input.label(path) if is_remote(path) else path, count


def _count_corpus(
    encoding: Encoding, paths: list[str], args: argparse.Namespace
) -> Iterator[tuple[str, int]]:
    def count(block: Block) -> int:
        if block.holds_ids or not len(block):
            return len(block.data)
        allowed, template = shared.allowed_special(args), args.add_special_tokens
        return len(
            encoding.encode_flat(block.texts(), allowed_special=allowed, add_special_tokens=template).ids
        )

    corpus, skipped = corpus_internals(shared.open_corpus(paths, args)), 0
    options = corpus.read_options(origins=True)
    relative = not any(map(os.path.isabs, paths))  # files are named as the user named them
    for reader in corpus.readers:
        tokens = 0
        for unit in units_of([reader], _UNIT_BYTES, options):
            for block in unit.blocks():
                try:
                    tokens += count(block)
                except ValueError:
                    block = without_refused(block, count, corpus.readers, options)
                    tokens += count(block)
                skipped += block.skipped
        file = reader.file
        yield os.path.relpath(file.path) if relative and not file.remote else str(file), tokens
    if skipped:
        report(f"bad records skipped: {skipped:,}")


def _count_piped_corpus(encoding: Encoding, args: argparse.Namespace) -> Iterator[tuple[str, int]]:
    """A Corpus reads a file more than once, so the input is copied to one."""
    with tempfile.TemporaryDirectory() as folder:
        suffix = ".txt" if args.field is None and args.separator else ".jsonl"
        path = os.path.join(folder, f"input{suffix}")
        with open(path, "wb") as file:
            shutil.copyfileobj(text_input.standard_input(), file)
        try:
            yield from (("-", count) for _, count in _count_corpus(encoding, [path], args))
        except ValueError as error:
            raise ValueError(str(error).replace(path, text_input.label("-"))) from None

"""The options and the input that several commands have in common."""

from __future__ import annotations

import argparse
import errno
import re
import sys
from typing import Any, Literal

import fastbpe
from fastbpe._util.transcoding import decode_text


def add_encoding(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-e",
        "--encoding",
        metavar="VOCAB",
        help="a vocabulary's file or folder, a tiktoken name or a Hub model id (default: gpt2)",
    )
    parser.add_argument("--pattern", help="the split pattern of a rank file: a regex or a known name")
    parser.add_argument("--revision", help="the branch, tag or commit of a Hub model")


def load_encoding(args: argparse.Namespace) -> fastbpe.Encoding:
    return fastbpe.load(
        "gpt2" if args.encoding is None else args.encoding, pattern=args.pattern, revision=args.revision
    )


def add_allow_special(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow-special", action="store_true", help="encode special tokens as their ids, not as plain text"
    )


def allowed_special(args: argparse.Namespace) -> Literal["all"] | tuple[()]:
    return "all" if args.allow_special else ()


def add_template(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--add-special-tokens", action="store_true", help="add the vocabulary's template, such as BOS and EOS"
    )


def _separator(text: str) -> str:
    return re.sub(r"\\([nt\\])", lambda match: {"n": "\n", "t": "\t", "\\": "\\"}[match[1]], text)


def add_corpus(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("input")
    add = group.add_argument
    add("--field", default="text", help="the key or column that holds the text (default: text)")
    add("--input-format", metavar="FORMAT", help="if the suffixes do not tell: jsonl, text, csv, ...")
    add("--separator", type=_separator, help=r"between a text's documents or a table's cells, as '\n\n'")
    add("--on-error", choices=("raise", "skip"), default="raise", help="what to do with a bad record")
    return group


def label(path: str) -> str:
    return "standard input" if path == "-" else path


def read_text(path: str) -> str:
    """A text file, or standard input for "-". Line ends stay as they are; a byte order mark is not text."""
    if path == "-":
        if sys.stdin is None:
            raise OSError(errno.EBADF, "it is closed", label(path))
        data = sys.stdin.buffer.read()
    else:
        with open(path, "rb") as file:
            data = file.read()
    return decode_text(data, label(path))


def printable(text: str) -> str:
    """The text with everything that a terminal would act on, or not show, written as an escape."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def printable_lines(text: str) -> str:
    """As `printable`, but line feeds and tabs are layout."""
    pieces = re.split(r"([\n\t])", text)
    pieces[::2] = map(printable, pieces[::2])
    return "".join(pieces)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def totals(manifest: dict[str, Any]) -> str:
    shards = counted(len(manifest["shards"]), f"{manifest['settings']['format']} shard")
    return f"{counted(manifest['documents'], 'document')}, {counted(manifest['tokens'], 'token')} in {shards}"

"""The options and the wording that several commands have in common. `--help` imports this, so it is light."""

from __future__ import annotations

import argparse
import json
import re
from typing import Any, Literal

import fastbpe


def add_encoding(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-e",
        "--encoding",
        metavar="VOCAB",
        help="a vocabulary's file or folder, a tiktoken name or a Hub model id (default: gpt2)",
    )
    parser.add_argument("--pattern", help="the split pattern of a rank file: a regex or a known name")
    parser.add_argument("--revision", help="the branch, tag or commit of a Hub model")
    parser.add_argument("--subfolder", help="where the files lie in a folder or a Hub model")


def load_encoding(args: argparse.Namespace) -> fastbpe.Encoding:
    source = "gpt2" if args.encoding is None else args.encoding
    return fastbpe.load(source, pattern=args.pattern, revision=args.revision, subfolder=args.subfolder)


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


def _storage_options(text: str) -> dict[str, Any]:
    """The error does not repeat the text, which may hold a secret."""
    try:
        options = json.loads(text)
    except ValueError:
        options = None
    if not isinstance(options, dict):
        raise argparse.ArgumentTypeError("""expected a JSON object, such as '{"anon": true}'""")
    return options


def add_storage(parser: argparse.ArgumentParser | argparse._ArgumentGroup) -> None:
    parser.add_argument(
        "--storage-options",
        type=_storage_options,
        metavar="JSON",
        help="""for a URL: arguments of its fsspec file system, as '{"anon": true}'""",
    )


def add_corpus(parser: argparse.ArgumentParser, field: str | None = "text") -> argparse._ArgumentGroup:
    group = parser.add_argument_group("input")
    add, default = group.add_argument, f" (default: {field})" if field else ""
    add("--field", default=field, help=f"the key or column that holds the text{default}")
    add("--input-format", metavar="FORMAT", help="if the suffixes do not tell: jsonl, text, csv, ...")
    add("--separator", type=_separator, help=r"between a text's documents or a table's cells, as '\n\n'")
    add("--dialect", choices=("excel", "backslash", "unquoted"), help="how a table's cells are quoted")
    add("--on-error", choices=("raise", "skip"), default="raise", help="what to do with a bad record")
    add_storage(group)
    add("--cache-dir", metavar="DIR", help="keep a local copy of what is fetched from URLs")
    return group


def corpus_options(args: argparse.Namespace) -> dict[str, Any]:
    """The options from `add_corpus` that `Corpus` and `tokenize` name alike: all but the format."""
    names = ("field", "separator", "dialect", "on_error", "storage_options", "cache_dir")
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def open_corpus(paths: list[str], args: argparse.Namespace) -> fastbpe.Corpus:
    """The whole corpus, whatever rank the environment names."""
    return fastbpe.Corpus(paths, format=args.input_format, rank=0, world_size=1, **corpus_options(args))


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

"""What `inspect --row` does: it shows a row of `Rows` as text."""

from __future__ import annotations

import argparse
import json
from typing import Any

from fastbpe import Corpus, Mix, Rows
from fastbpe._cli import shared, text_input
from fastbpe._cli.inspect_shards import encoding_for, open_shards

_OPTIONS = ("seq_len", "shuffle", "seed", "length", "labels")  # all that decide which ids a row has


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = "Give the arguments that Rows was given. For a Mix, DIR is a .json file of its arguments."
    add = parser.add_argument_group("for a row of Rows", about).add_argument
    add("--row", type=int, metavar="N", help="print this row as text, counting from 0")
    add("--seq-len", type=int, metavar="N", help="the length of a row")
    add("--seed", type=int, metavar="N", help="default: 0")
    add("--no-shuffle", dest="shuffle", action="store_const", const=False, help="as shuffle=False")
    add("--length", type=int, metavar="N", help="the number of rows (default: one epoch)")
    add("--labels", choices=("shifted", "unshifted"), help="default: shifted")
    add("--origin", action="store_true", help="print instead where its pieces come from, as JSON Lines")


def wanted(args: argparse.Namespace) -> bool:
    return args.origin or any(getattr(args, name) is not None for name in ("row", *_OPTIONS))


def run(args: argparse.Namespace) -> None:
    if args.row is None or args.seq_len is None or args.document is not None:
        raise ValueError("to see a row, give both --row and --seq-len, and no --document")
    options = {name: getattr(args, name) for name in _OPTIONS if getattr(args, name) is not None}
    source: Corpus | Mix
    if args.target.endswith(".json"):
        source, first = _read_mix(args)
    else:
        source, first = _corpus(args.target, args), args.target
    rows = Rows(source, **options)
    try:
        ids = rows[args.row]["input_ids"].tolist()
    except IndexError as error:
        raise ValueError(f"{error}; later epochs need --length") from None
    if args.origin:
        print(*map(json.dumps, rows.origin(args.row)), sep="\n")
    else:
        print(shared.printable_lines(encoding_for(args, open_shards(first, args)[0]).decode(ids)))


def _corpus(paths: Any, args: argparse.Namespace) -> Corpus:
    if args.split:
        targets = [paths] if isinstance(paths, str) else paths
        paths = [reader.file.path for target in targets for reader in open_shards(target, args)[1]]
        if not paths:
            raise ValueError(f"there are no {args.split} shards in {text_input.label(targets[0])}")
    return Corpus(paths, separator=args.delimiter, storage_options=args.storage_options)


def _read_mix(args: argparse.Namespace) -> tuple[Mix, str]:
    """The Mix that a JSON file describes, and the path of some of its shards."""
    text = text_input.read(args.target, args.storage_options)
    try:
        arguments = json.loads(text)
        sources = arguments.pop("sources")
        mix = Mix({name: _corpus(paths, args) for name, paths in sources.items()}, **arguments)
    except (json.JSONDecodeError, AttributeError, KeyError, TypeError, RecursionError) as error:
        shape = '{"sources": {"web": "shards/web", ...}, "weights": {"web": 0.7, ...}}'
        raise ValueError(f"{text_input.label(args.target)} is not a Mix ({error}): write {shape}") from None
    first = next(iter(sources.values()))
    return mix, first if isinstance(first, str) else first[0]

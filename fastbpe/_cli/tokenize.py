"""Turn a corpus into token shards.

If it is stopped, the same command carries on.
"""

from __future__ import annotations

import argparse
import re
from fractions import Fraction

from fastbpe._cli import shared
from fastbpe._tokenizing.tokenize import tokenize


def _count(text: str) -> int:
    match = re.fullmatch(r"(\d{1,20}(?:\.\d{1,20})?(?:e\d\d?)?)([kmgb]?)", re.sub("[_,]", "", text.lower()))
    if match:
        number = Fraction(match[1]) * {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "b": 10**9}[match[2]]
        if number.denominator == 1:
            return int(number)
    raise argparse.ArgumentTypeError(f"expected a number of tokens, such as 500000 or 100M, not {text!r}")


def _token(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="files, folders, globs or URLs")
    add("-o", "--output", required=True, metavar="DIR", help="the folder for the shards")
    shared.add_encoding(parser)

    add = parser.add_argument_group("shards").add_argument
    formats = ("megatron", "llmc", "nanogpt", "datatrove")
    add("--format", choices=formats, default="megatron", help="default: megatron")
    sizes = "default: 1B; llmc 100M; nanogpt no limit"
    add("--shard-size", type=_count, metavar="TOKENS", help=f"the most tokens in a shard ({sizes})")
    add("--validation", type=float, default=0.0, metavar="FRACTION", help="of the documents, to hold out")
    add("--bos", type=_token, metavar="TOKEN", help="a special token or id to put before each document")
    add("--eos", type=_token, metavar="TOKEN", help="the delimiter (default: the vocabulary's own)")
    shared.add_allow_special(parser)
    shared.add_template(parser)

    add = shared.add_corpus(parser).add_argument
    add("--delimiter", dest="separator", type=int, metavar="ID", help="the separator of shards with no index")

    add = parser.add_argument_group("work").add_argument
    add("-j", "--workers", type=int, metavar="N", help="threads (default: one for each core)")
    add("--ray", metavar="ADDRESS", help='run on this Ray cluster; "local" starts one')
    add("--rank", type=int, help="this process's number among those that share the job, from 0")
    add("--world-size", type=int, metavar="N", help="how many share the job")
    add("-q", "--quiet", action="store_true", help="show no progress")


def run(args: argparse.Namespace) -> None:
    manifest = tokenize(
        shared.load_encoding(args),
        args.files,
        args.output,
        format=args.format,
        shard_size=args.shard_size,
        validation=args.validation,
        bos=args.bos,
        eos=args.eos,
        allowed_special=shared.allowed_special(args),
        add_special_tokens=args.add_special_tokens,
        field=args.field,
        input_format=args.input_format,
        separator=args.separator,
        on_error=args.on_error,
        num_threads=args.workers,
        ray=args.ray,
        rank=args.rank,
        world_size=args.world_size,
        progress=not args.quiet,
    )
    if manifest is None:
        print(f"rank {args.rank} has done its part; the last rank to finish writes the shards")
        return
    notes = [f"{shared.printable(args.output)}: {shared.totals(manifest)}"]
    if args.validation:
        held_out = sum(shard["documents"] for shard in manifest["shards"] if shard["split"] == "val")
        notes.append(f"documents for validation: {held_out:,}")
    if manifest["skipped"]:
        notes.append(f"bad records skipped: {manifest['skipped']:,}")
    print("; ".join(notes))

"""Turn a corpus into token shards.

If it is stopped, the same command carries on.
"""

from __future__ import annotations

import argparse
import re
from fractions import Fraction

from fastbpe._cli import shared
from fastbpe._documents.urls import shown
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
    add("-o", "--output", required=True, metavar="DIR", help="the folder for the shards, or its URL")
    shared.add_encoding(parser)

    add = parser.add_argument_group("shards").add_argument
    formats = ("megatron", "llmc", "nanogpt", "datatrove")
    add("--format", choices=formats, default="megatron", help="default: megatron")
    sizes = "default: 1B; llmc 100M; nanogpt no limit"
    add("--shard-size", type=_count, metavar="TOKENS", help=f"the most tokens in a shard ({sizes})")
    add("--validation", type=float, default=0.0, metavar="FRACTION", help="of the documents, to hold out")
    chooses = "what chooses them; a hash of the id or content stays the same when files are added"
    add("--validation-by", choices=("position", "id", "content"), default="position", help=chooses)
    add("--shuffle", action="store_true", help="write the documents in a random order")
    add("--seed", type=int, default=0, help="of the shuffle (default: 0)")
    add("--provenance", action="store_true", help="store each document's file and record beside its shard")
    add("--append", action="store_true", help="add the files that a finished folder lacks")
    add("--bos", type=_token, metavar="TOKEN", help="a special token or id to put before each document")
    add("--eos", type=_token, metavar="TOKEN", help="the delimiter (default: the vocabulary's own)")
    shared.add_allow_special(parser)
    shared.add_template(parser)

    add = shared.add_corpus(parser).add_argument
    add("--delimiter", dest="separator", type=int, metavar="ID", help="the separator of shards with no index")
    add(
        "--id-field",
        metavar="FIELD",
        help="the key or column of each document's id, to store with its origin",
    )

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
        input_format=args.input_format,
        num_threads=args.workers,
        ray=args.ray,
        rank=args.rank,
        world_size=args.world_size,
        progress=not args.quiet,
        id_field=args.id_field,
        provenance=args.provenance,
        validation_by=args.validation_by,
        shuffle=args.shuffle,
        seed=args.seed,
        append=args.append,
        **shared.corpus_options(args),
    )
    if manifest is None:
        print(f"rank {args.rank} has done its part; the last rank to finish writes the shards")
        return
    notes = [f"{shared.printable(shown(args.output))}: {shared.totals(manifest)}"]
    if args.validation:
        held_out = sum(shard["documents"] for shard in manifest["shards"] if shard["split"] == "val")
        notes.append(f"documents for validation: {held_out:,}")
        if args.format == "datatrove":
            notes.append('to keep them out of training, give datatrove filename_pattern="train_*.ds"')
    if manifest["skipped"]:
        notes.append(f"bad records skipped: {manifest['skipped']:,}")
    print("; ".join(notes))

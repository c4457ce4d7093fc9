"""What `inspect` does with shards."""

from __future__ import annotations

import argparse
import os
from typing import Any

from fastbpe._cli import shared
from fastbpe._corpus.listing import readers_for
from fastbpe._documents.files import File
from fastbpe._documents.reader import Options
from fastbpe._encoding import Encoding, encoding_internals
from fastbpe._loading.hub import is_model_id
from fastbpe._loading.registry import list_encoding_names
from fastbpe._shards import manifest, summary
from fastbpe._shards.finding import Shards
from fastbpe._shards.reader import ShardReader
from fastbpe._shards.summary import Summary

_BAR = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for a folder of shards").add_argument
    add("--document", type=int, metavar="N", help="print this document as text, counting from 0")
    add("--split", choices=("train", "val"), help="look at these shards only")
    add("--delimiter", type=int, metavar="ID", help="between the documents of shards that have no index")


def wanted(args: argparse.Namespace) -> bool:
    """Whether the argument names shards. With -e it is a text, unless options or a manifest say otherwise."""
    if (args.document, args.split, args.delimiter) != (None, None, None):
        return True
    if args.encoding is not None:
        return os.path.isfile(os.path.join(args.target, "manifest.json"))
    is_shard = args.target.endswith((".bin", ".ds")) and os.path.isfile(args.target)
    return is_shard or os.path.isdir(args.target) or (args.target.endswith("/") and " " not in args.target)


def run(args: argparse.Namespace) -> None:
    listing, readers = _open(args.target)
    if args.split:
        readers = [reader for reader in readers if (reader.split or "train") == args.split]
    options = Options(delimiter=args.delimiter)
    if args.document is not None:
        ids = summary.document(readers, options, args.document)
        text = _encoding(args, listing).decode(ids.tolist())
        print(shared.printable_lines(text))
        return
    whole, rows = summary.summarise(readers, options), {}
    if listing:
        settings, vocabulary = listing["settings"], listing["vocabulary"]
        rows["format"] = f"{settings['format']}, {settings['dtype']} ids, delimiter {settings['eos']}"
        rows["vocabulary"] = shared.printable(f"{vocabulary['name']} ({vocabulary['fingerprint'][:12]})")
    rows |= {
        "shards": f"{len(readers):,}",
        "documents": f"{whole.documents:,}",
        "tokens": f"{whole.tokens:,}",
    }
    if listing and not args.split:
        if held_out := [shard for shard in listing["shards"] if shard["split"] == "val"]:
            documents, tokens = (sum(shard[key] for shard in held_out) for key in ("documents", "tokens"))
            rows["validation"] = f"{documents:,} of the documents, {tokens:,} of the tokens"
        if listing["skipped"]:
            rows["skipped"] = f"{listing['skipped']:,}"
    if whole.documents:
        rows["lengths"] = (
            f"{whole.shortest:,} to {whole.longest:,}, mean {whole.tokens / whole.documents:,.1f}"
        )
    print(*(f"{name:<11} {value}" for name, value in rows.items()), *_histogram(whole), sep="\n")


def _open(target: str) -> tuple[dict[str, Any] | None, list[ShardReader]]:
    if listing := manifest.read_in(target):
        shards, files = Shards(None), [shard["files"][0] for shard in listing["shards"]]
        folder = os.path.abspath(target)
        return listing, [shards.open(File(f"{folder}/{file['name']}", file["bytes"])) for file in files]
    readers = [reader for reader in readers_for([target], None) if isinstance(reader, ShardReader)]
    if not readers:
        raise ValueError(f"there are no shards in {target}; to see that word's tokens, give -e")
    return Shards(None).listing(readers[0].file) if os.path.isfile(target) else None, readers


def _encoding(args: argparse.Namespace, listing: dict[str, Any] | None) -> Encoding:
    if listing is None:
        if args.encoding is None:
            raise ValueError("these shards have no manifest to name their vocabulary: give it with -e")
        return shared.load_encoding(args)
    name = listing["vocabulary"]["name"]
    advice = f"the shards were made with the vocabulary {name!r}: give its file or name with -e"
    if args.encoding is None and not _is_public(name):
        raise ValueError(advice)
    try:
        chosen = name if args.encoding is None else args.encoding
        encoding = shared.load_encoding(argparse.Namespace(**{**vars(args), "encoding": chosen}))
    except (ValueError, OSError):
        if args.encoding is None:
            raise ValueError(advice) from None
        raise
    if encoding_internals(encoding).fingerprint != listing["vocabulary"]["fingerprint"]:
        raise ValueError(f"{advice} (the {encoding.name!r} just loaded has another fingerprint)")
    return encoding


def _is_public(name: str) -> bool:
    """Whether `load` would take the name for one of tiktoken's or a Hub model's, and not for a path.

    A manifest may come from anyone, and must not choose a file to open. A name with no owner is that of a
    local file or folder, which the Hub should not be told.
    """
    return (name in list_encoding_names() or ("/" in name and is_model_id(name))) and not os.path.exists(name)


def _histogram(whole: Summary) -> list[str]:
    if not whole.documents:
        return []
    lines = ["", f"{'tokens':>23} {'documents':>13}"]
    for bits in range(whole.shortest.bit_length(), whole.longest.bit_length() + 1):
        low, high, count = 2**bits // 2, 2**bits - 1, whole.histogram[bits]
        label = f"{low:,}" if low == high else f"{low:,} - {high:,}"
        lines.append(f"{label:>23} {count:>13,} {'#' * -(-_BAR * count // max(whole.histogram))}".rstrip())
    return lines

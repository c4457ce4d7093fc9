"""What `inspect` does with shards."""

from __future__ import annotations

import argparse
import os
import re
from typing import Any

from fastbpe._cli import shared
from fastbpe._corpus.listing import readers_for
from fastbpe._documents.files import File, stat
from fastbpe._documents.finding import root_of
from fastbpe._documents.options import Options
from fastbpe._documents.storage import Storage
from fastbpe._documents.urls import is_remote, join, name_of, shown
from fastbpe._encoding import Encoding, encoding_internals
from fastbpe._loading.hub import is_model_id
from fastbpe._loading.registry import list_encoding_names
from fastbpe._shards import manifest, summary
from fastbpe._shards.finding import Shards
from fastbpe._shards.reader import ShardReader
from fastbpe._shards.summary import Summary

_BAR = 40
_FILE_SUFFIXES = (".bin", ".ds", ".idx")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for shards")
    add = group.add_argument
    add("--document", type=int, metavar="N", help="print this document as text, counting from 0")
    add("--split", choices=("train", "val"), help="look at these shards only")
    add("--delimiter", type=int, metavar="ID", help="between the documents of shards that have no index")
    shared.add_storage(group)


def wanted(args: argparse.Namespace) -> bool:
    """Whether the argument names shards. With -e it is a text, unless options or a manifest say otherwise."""
    target: str = args.target
    if (args.document, args.split, args.delimiter, args.storage_options) != (None,) * 4:
        return True
    is_url = re.fullmatch(r"\w+://\S+", target) is not None
    if args.encoding is not None:
        path = join(target, manifest.NAME)
        return stat(path) is not None if is_url else os.path.isfile(path)
    is_shard = target.endswith(_FILE_SUFFIXES) and os.path.isfile(target)
    return is_url or is_shard or os.path.isdir(target) or (target.endswith("/") and " " not in target)


def run(args: argparse.Namespace) -> None:
    listing, readers = open_shards(args.target, args)
    options = Options(delimiter=args.delimiter)
    if args.document is not None:
        ids = summary.document(readers, options, args.document)
        print(shared.printable_lines(encoding_for(args, listing).decode(ids.tolist())))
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


def open_shards(target: str, args: argparse.Namespace) -> tuple[dict[str, Any] | None, list[ShardReader]]:
    """The manifest, if the shards have one, and a reader for each shard of the chosen split, or of both."""
    storage = Storage(args.storage_options)
    folder = target if is_remote(target) else os.path.abspath(os.path.expanduser(target))
    may_be_folder = root_of(folder) == folder and not name_of(folder).endswith(_FILE_SUFFIXES)
    file = stat(join(folder, manifest.NAME), storage) if may_be_folder or os.path.isdir(folder) else None
    if file and (listing := manifest.read(file)):  # to a Corpus, the folder is only its training shards
        entries = [shard["files"][0] for shard in listing["shards"]]
        files = [File(join(file.folder, entry["name"]), entry["bytes"], None, storage) for entry in entries]
        readers = list(map(Shards(None).open, files))
    else:
        readers = [
            reader for reader in readers_for([target], None, storage) if isinstance(reader, ShardReader)
        ]
        if not readers:
            advice = "give it on standard input" if is_remote(target) else "give -e"
            raise ValueError(f"there are no shards in {shown(target)}; to see that word's tokens, {advice}")
        listing = Shards(None).listing(readers[0].file) if readers[0].vocabulary else None
    return listing, [reader for reader in readers if args.split in (None, reader.split or "train")]


def encoding_for(args: argparse.Namespace, listing: dict[str, Any] | None) -> Encoding:
    """The vocabulary that -e or else the manifest names. It must be the one that made the shards."""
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
    if not encoding_internals(encoding).reads(listing["vocabulary"]):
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

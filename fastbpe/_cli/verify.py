"""Check a folder's shards against its manifest."""

from __future__ import annotations

import argparse
import sys

from fastbpe._cli import shared
from fastbpe._documents.storage import Storage
from fastbpe._documents.urls import shown
from fastbpe._shards import manifest
from fastbpe._shards.store import open_store
from fastbpe._util.progress import byte_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="the folder of the shards, or its URL")
    shared.add_storage(parser)


def run(args: argparse.Namespace) -> int:
    store = open_store(args.folder, Storage(args.storage_options))
    listing, folder = manifest.expect_in(args.folder, store.storage), shared.printable(shown(args.folder))
    size = sum(entry["bytes"] for entry in manifest.files_of(listing).values())
    with byte_bar(True, "checking", size) as bar:
        faults = list(manifest.faults(store, listing, True, bar.reach))
    for name, fault in faults:
        print(f"{name}: {fault}")
    if faults:
        print(
            f"fastbpe: {folder} differs from its manifest in {shared.counted(len(faults), 'file')}",
            file=sys.stderr,
        )
        return 1
    print(f"{folder} is intact: {shared.totals(listing)}")
    return 0

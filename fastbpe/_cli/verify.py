"""Check a folder's shards against its manifest."""

from __future__ import annotations

import argparse
import sys

from fastbpe._cli import shared
from fastbpe._shards import manifest
from fastbpe._util.progress import byte_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR")


def run(args: argparse.Namespace) -> int:
    listing, folder = manifest.expect_in(args.folder), shared.printable(args.folder)
    size = sum(file["bytes"] for shard in listing["shards"] for file in shard["files"])
    with byte_bar(True, "checking", size) as shown:
        faults = list(manifest.faults(args.folder, listing, True, shown.reach))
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

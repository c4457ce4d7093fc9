"""Check a folder's shards against its manifest."""

from __future__ import annotations

import argparse
import sys
from typing import Any

from fastbpe._cli import shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def totals(manifest: dict[str, Any]) -> str:
    shards = counted(len(manifest["shards"]), f"{manifest['settings']['format']} shard")
    return f"{counted(manifest['documents'], 'document')}, {counted(manifest['tokens'], 'token')} in {shards}"


def run(args: argparse.Namespace) -> int:
    from fastbpe._pipeline.progress import bar
    from fastbpe._shards import manifest

    listing, folder = manifest.expect_in(args.folder), shared.printable(args.folder)
    size = sum(file["bytes"] for shard in listing["shards"] for file in shard["files"])
    with bar(True, "checking", size) as shown:
        faults = list(manifest.faults(args.folder, listing, True, shown.reach))
    for name, fault in faults:
        print(f"{name}: {fault}")
    if faults:
        print(
            f"fastbpe: {folder} differs from its manifest in {counted(len(faults), 'file')}", file=sys.stderr
        )
        return 1
    print(f"{folder} is intact: {totals(listing)}")
    return 0

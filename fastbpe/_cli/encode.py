"""Print the ids of a text, separated by spaces."""

import argparse
import sys

from fastbpe._cli import shared, text_input

_IDS_PER_WRITE = 1 << 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", default="-", metavar="FILE", help="or a URL (default: standard input)"
    )
    shared.add_encoding(parser)
    shared.add_allow_special(parser)
    shared.add_template(parser)
    shared.add_storage(parser)


def run(args: argparse.Namespace) -> None:
    ids = shared.load_encoding(args).encode_to_numpy(
        text_input.read(args.file, args.storage_options),
        allowed_special=shared.allowed_special(args),
        disallowed_special=(),
        add_special_tokens=args.add_special_tokens,
    )
    for start in range(0, len(ids), _IDS_PER_WRITE):
        sys.stdout.write(" " * bool(start) + " ".join(map(str, ids[start : start + _IDS_PER_WRITE].tolist())))
    print()

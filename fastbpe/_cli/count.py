"""Print the number of tokens in each file, and their total."""

import argparse

from fastbpe._cli import shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help="default: standard input")
    shared.add_encoding(parser)
    shared.add_allow_special(parser)
    shared.add_template(parser)


def run(args: argparse.Namespace) -> None:
    encoding = shared.load_encoding(args)
    total = 0
    for path in args.files or ["-"]:
        count = encoding.count(
            shared.read_text(path),
            allowed_special=shared.allowed_special(args),
            add_special_tokens=args.add_special_tokens,
        )
        total += count
        print(f"{count} {shared.printable(path)}" if args.files else count)
    if len(args.files) > 1:
        print(f"{total} total")

"""Print the text of ids that are separated by white space or commas."""

import argparse
import re
import sys
from array import array

from fastbpe._cli import shared, text_input


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", default="-", metavar="FILE", help="or a URL (default: standard input)"
    )
    shared.add_encoding(parser)
    shared.add_storage(parser)


def run(args: argparse.Namespace) -> None:
    encoding = shared.load_encoding(args)
    ids = array("q")
    listed = text_input.read(args.file, args.storage_options)
    for match in re.finditer(r"[^\s,\[\]]+", listed):  # a JSON list will do
        word = match[0]
        if not (word.isascii() and word.isdigit() and len(word) <= 10):
            raise ValueError(
                f"{text_input.label(args.file)}: item {len(ids) + 1}, {word[:30]!r}, is not an id"
            )
        ids.append(int(word))
    if sys.stdout.isatty():  # a terminal would obey control characters
        text = encoding.decode(ids).replace("\r\n", "\n")
        sys.stdout.write(shared.printable_lines(text))
    else:
        sys.stdout.buffer.write(encoding.decode_bytes(ids))

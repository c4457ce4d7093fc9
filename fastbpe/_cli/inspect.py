"""Show what shards hold, a row of `Rows` as text, or how a text is cut into tokens; or check its ids."""

import argparse
import os
import sys
from itertools import cycle

from fastbpe._cli import inspect_check, inspect_rows, inspect_shards, shared, text_input
from fastbpe._cli.streams import report

_BACKGROUNDS = (153, 223, 157, 218, 189, 229)  # pale colours of the 256, under black text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        nargs="?",
        metavar="DIR|TEXT",
        help='a folder or URL of shards; or the text, or "-" for standard input',
    )
    shared.add_encoding(parser)
    shared.add_allow_special(parser)
    shared.add_template(parser)
    parser.add_argument(
        "--color",
        choices=("auto", "always", "never"),
        default="auto",
        help="auto: on a terminal, unless NO_COLOR",
    )
    inspect_shards.add_arguments(parser)
    inspect_rows.add_arguments(parser)
    inspect_check.add_arguments(parser)
    parser.set_defaults(refuse=parser.error)


def run(args: argparse.Namespace) -> int:
    if (args.target is None) == (args.check is None):
        args.refuse("give either DIR|TEXT or --check FILE")
    if args.check is not None:
        return inspect_check.run(args)
    if inspect_rows.wanted(args):
        inspect_rows.run(args)
    elif inspect_shards.wanted(args):
        inspect_shards.run(args)
    else:
        _show_tokens(args)
    return 0


def _show_tokens(args: argparse.Namespace) -> None:
    if os.path.exists(args.target):
        report(f"the name {args.target} is read as a text: pipe a file to -, or leave out -e for shards")
    encoding = shared.load_encoding(args)
    ids = encoding.encode(
        text_input.read("-") if args.target == "-" else args.target,
        allowed_special=shared.allowed_special(args),
        disallowed_special=(),
        add_special_tokens=args.add_special_tokens,
    )
    tokens = [_shown(token) for token in encoding.decode_tokens_bytes(ids)]
    automatic = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    if args.color == "always" or (args.color == "auto" and automatic):
        print(_coloured(tokens), _coloured([f" {token_id} " for token_id in ids]), sep="\n")
    else:
        print("|".join(tokens), " ".join(map(str, ids)), sep="\n")
    print(f"{shared.counted(len(ids), 'token')} ({shared.printable(encoding.name)}, {encoding.path} path)")


def _shown(token: bytes) -> str:
    """Parts of characters appear as escapes."""
    return shared.printable(token.decode("utf-8", "backslashreplace"))


def _coloured(texts: list[str]) -> str:
    return "".join(f"\x1b[30;48;5;{colour}m{text}\x1b[0m" for text, colour in zip(texts, cycle(_BACKGROUNDS)))

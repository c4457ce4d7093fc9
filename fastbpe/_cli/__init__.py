"""The command line: arguments and printing, nothing else.

A command is a module of this package, named in COMMANDS. Its docstring is its help, and it has
`add_arguments(parser)` and `run(args)`, which may return an exit status. Only the command that
is run is imported, so that `fastbpe --help` is quick.
"""

from __future__ import annotations

import argparse
import gc
import os
import sys
import warnings
from collections.abc import Container, Sequence
from importlib import import_module
from typing import NoReturn

import fastbpe
from fastbpe._cli.shared import printable
from fastbpe._cli.streams import STDOUT, checked_stdout, report

# Each command, and its line in `fastbpe --help`.
COMMANDS = {
    "encode": "print the ids of a text",
    "decode": "print the text of ids",
    "count": "count the tokens in files",
    "tokenize": "turn a corpus into token shards",
    "inspect": "show what shards hold, or how a text is cut into tokens",
    "train": "learn a vocabulary from a corpus, or extend one",
    "verify": "check a folder's shards against its manifest",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)} (see {self.prog} --help)\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(f"fastbpe {fastbpe.__version__}, {fastbpe.kernel()} kernel")
        parser.exit()


def _parser(wanted: Container[str] = COMMANDS) -> argparse.ArgumentParser:
    """Only the `wanted` commands are imported and get their options."""
    parser = _Parser(prog="fastbpe", description="Exact, fast BPE token ids.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and the kernel in use")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        if name in wanted:
            import_module("fastbpe._core")  # first, since it explains the failure if nothing is compiled
            module = import_module(f"{__name__}.{name}")
            command.description = module.__doc__
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status. A user's mistake is one line on standard error."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        with checked_stdout():
            args = _parser([word for word in arguments if word in COMMANDS][:1]).parse_args(arguments)
            with warnings.catch_warnings():
                warnings.simplefilter("default", UserWarning)
                warnings.showwarning = lambda message, *_, **__: report(message)
                return int(args.run(args) or 0)
    except KeyboardInterrupt:
        return 130
    except (ValueError, KeyError, OverflowError, OSError, ImportError, MemoryError) as error:
        if isinstance(error, BrokenPipeError) and error.filename == STDOUT:
            return 141  # the reader has seen enough, as `head` does
        report(_describe(error))
        return 1


def program() -> int:
    """`main`, with the settings that suit a process which does nothing else."""
    # No command multiplies matrices, and NumPy's OpenBLAS would start a spinning thread for each core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)  # modules and lists of files are many objects, and none is garbage
    try:
        return main()
    finally:
        gc.freeze()  # spares the collections at exit


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return "out of memory"
    message = str(error.args[0] if isinstance(error, KeyError) and error.args else error)
    return " ".join(line.strip() for line in message.splitlines()) or type(error).__name__

"""Learn a vocabulary from a corpus, or extend one."""

from __future__ import annotations

import argparse
import errno
import os
import tempfile
import warnings
from typing import Any

from fastbpe import load, train
from fastbpe._cli import shared
from fastbpe._formats.native import SUFFIX


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="files, folders, globs or URLs")
    add("--vocab-size", type=int, required=True, metavar="N", help="ids in all, special tokens included")
    add("-o", "--output", required=True, metavar="FILE", help=".json, .tiktoken or .fastbpe")
    add("--method", choices=("bpe", "superbpe", "boundless", "bne"), default="bpe", help="default: bpe")
    add("--pattern", help="a regex or a known name (default: o200k); with --base, that of a rank file")
    add("--base", metavar="VOCAB", help="a vocabulary to extend; it keeps its ids")
    add("--revision", help="the branch, tag or commit of a base on the Hub")
    add("--special-token", action="append", default=[], metavar="TEXT", help="may be given several times")
    add("--min-frequency", type=int, default=1, metavar="N", help="learn no merge from fewer occurrences")
    add("--max-token-bytes", type=int, metavar="N", help="learn no longer token")
    add("--transition-size", type=int, metavar="N", help="superbpe: the size from which merges cross spaces")
    add("--max-parts", type=int, metavar="N", help="bne: the most tokens in one merge (default: 4)")
    add("-j", "--workers", type=int, metavar="N", help="threads (default: one for each core)")
    add("-q", "--quiet", action="store_true", help="show no progress")
    shared.add_corpus(parser)


def run(args: argparse.Namespace) -> None:
    if args.revision is not None and args.base is None:
        raise ValueError("--revision is for a --base on the Hub")
    base = None if args.base is None else load(args.base, pattern=args.pattern, revision=args.revision)
    corpus = shared.open_corpus(args.files, args)
    options = {
        "method": args.method,
        "special_tokens": args.special_token,
        "base": base,
    }
    if base is None and args.pattern is not None:
        options["pattern"] = args.pattern
    _check_output(args, options)
    encoding = train(
        corpus,
        args.vocab_size,
        min_frequency=args.min_frequency,
        max_token_bytes=args.max_token_bytes,
        transition_size=args.transition_size,
        max_parts=args.max_parts,
        num_threads=args.workers,
        progress=False if args.quiet else None,
        **options,
    )
    encoding.save(args.output)
    skipped = f"; bad records skipped: {corpus.skipped:,}" if corpus.skipped else ""
    print(f"{shared.printable(args.output)}: {encoding.n_vocab} ids{skipped}")


def _check_output(args: argparse.Namespace, options: dict[str, Any]) -> None:
    """Fails before the training if its result could not be saved, by saving one with no merges."""
    path, base = args.output, options["base"]
    if args.method in ("bne", "boundless") and not path.lower().endswith(SUFFIX):
        raise ValueError(f"only a {SUFFIX} file can hold a {args.method} vocabulary, and not {path!r}")
    if os.path.isdir(path):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if os.path.exists(path) and any(os.path.exists(f) and os.path.samefile(f, path) for f in args.files):
        raise ValueError(f"the output {path!r} is also an input")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        size = (256 if base is None else base.n_vocab) + len(args.special_token)
        unlearned = train(["\0"], size, progress=False, **options)
    trial = ""
    try:
        with tempfile.TemporaryDirectory(dir=os.path.dirname(os.path.realpath(path))) as folder:
            trial = os.path.join(folder, os.path.basename(path))
            unlearned.save(trial)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    except ValueError as error:
        raise ValueError(str(error).replace(repr(trial), repr(path))) from None

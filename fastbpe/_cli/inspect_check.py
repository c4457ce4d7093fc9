"""`inspect --check`: compares our ids for a file with those of the vocabulary's own library."""

from __future__ import annotations

import argparse
from collections.abc import Iterable
from itertools import count

from fastbpe import Corpus, Encoding
from fastbpe._cli import shared, text_input
from fastbpe._documents.files import suffix_of
from fastbpe._documents.formats import SUFFIXES
from fastbpe._documents.urls import name_of
from fastbpe._loading.oracles import Request, oracles

_CONTEXT, _SHOWN = 30, 6  # characters on either side of a difference, and ids from it on


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("to compare with the vocabulary's own library")
    group.add_argument("--check", metavar="FILE", help="a text, or JSON Lines or a table of texts")
    group.add_argument("--check-field", metavar="KEY", default="text", help="where a record has its text")


def run(args: argparse.Namespace) -> int:
    """Succeeds if one library agrees throughout: transformers and a model's own files may differ."""
    encoding, texts = shared.load_encoding(args), _texts(args)
    request = Request(
        args.encoding or "gpt2", args.revision, args.subfolder, args.allow_special, args.add_special_tokens
    )
    options = {"allowed_special": shared.allowed_special(args), "add_special_tokens": args.add_special_tokens}
    status = 1
    for library, encode in oracles(encoding, request):
        documents = tokens = 0
        for text in texts:
            ours, theirs = encoding.encode(text, disallowed_special=(), **options), encode(text)
            if ours != theirs:
                index = next(i for i in count() if ours[i : i + 1] != theirs[i : i + 1])
                spans = encoding.encode_with_offsets(text, **options)[1]
                position = int(spans[index, 0]) if index < len(spans) else len(text)
                line = text.count("\n", 0, position) + 1
                print(f"{library} differs in document {documents}, line {line}, at token {index}:")
                print(f"  text: {text[max(position - _CONTEXT, 0) : position + _CONTEXT]!r}")
                print(f"  fastbpe: {_shown(encoding, ours[index:][:_SHOWN])}")
                print(f"  {library}: {_shown(encoding, theirs[index:][:_SHOWN])}")
                break
            documents, tokens = documents + 1, tokens + len(ours)
        else:
            totals = f"{shared.counted(tokens, 'token')} in {shared.counted(documents, 'document')}"
            print(f"{library} gives the same ids: {totals}")
            status = 0
    return status


def _texts(args: argparse.Namespace) -> Iterable[str]:
    records = [suffix for kind, suffixes in SUFFIXES.items() if kind != "text" for suffix in suffixes]
    if suffix_of(name_of(args.check)) not in records:
        return [text_input.read(args.check, args.storage_options)]
    return Corpus(
        args.check, field=args.check_field, rank=0, world_size=1, storage_options=args.storage_options
    )


def _shown(encoding: Encoding, ids: list[int]) -> str:
    return " ".join(f"{i} {encoding.decode([i], unknown='skip')!r}" for i in ids) or "nothing more"

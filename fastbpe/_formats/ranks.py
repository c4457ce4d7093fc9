"""Rank files: tiktoken's, and Llama's tokenizer.model."""

from __future__ import annotations

import numpy as np

from fastbpe._formats.rank_parser import parse_ranks
from fastbpe._util.errors import VocabularyError
from fastbpe._vocabulary.model import Model, TokenBytes
from fastbpe._vocabulary.vocabulary import Vocabulary


def read(data: bytes, name: str) -> Vocabulary:
    table = parse_ranks(data)
    tokens, _ = table.lay_out()
    require_every_byte(tokens)
    empty = table.get(b"")  # Whisper's file has one
    return Vocabulary(name, Model(tokens), gaps={} if empty is None else {empty: b""})


def missing_bytes(tokens: TokenBytes) -> list[int]:
    """The bytes that are not a token on their own."""
    starts = tokens.offsets[:-1][np.diff(tokens.offsets) == 1]
    return sorted(set(range(256)).difference(np.frombuffer(tokens.data, np.uint8)[starts].tolist()))


def require_every_byte(tokens: TokenBytes) -> None:
    """tiktoken fails on a byte that has no rank, so there are no ids to reproduce."""
    if missing := missing_bytes(tokens):
        raise VocabularyError(
            f"{len(missing)} of the 256 bytes have no token, from 0x{missing[0]:02X} on: is it cut short?"
        )

"""A tokenizer.json's decoder, step by step: for unusual decoders, and for broken byte fallback."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import groupby

from fastbpe._encoding.aligned import AlignedText
from fastbpe._encoding.decoder import DecodeTable
from fastbpe._encoding.normalizers import replace
from fastbpe._vocabulary.alphabet import spell, unspell
from fastbpe._vocabulary.steps import ByteFallback, ByteLevel, Decoder, Fuse, Metaspace, Replace, Strip
from fastbpe._vocabulary.vocabulary import Vocabulary

_BYTE = re.compile(r"<0x([0-9a-fA-F]{2})>")


def decode_by_steps(vocabulary: Vocabulary, table: DecodeTable, ids: Iterable[int]) -> str:
    model = vocabulary.model
    reads_bytes = any(isinstance(step, ByteLevel) for step in vocabulary.decoder)
    names = {i: f"<0x{byte:02X}>" for byte, i in enumerate(model.byte_fallback or ())}
    names |= {t.id: spell(t.text.encode()) if reads_bytes else t.text for t in reversed(vocabulary.added)}

    def as_in_file(token_id: int) -> str:
        if token_id in names:
            return names[token_id]
        token = table.token(token_id)
        if not model.characters:
            return spell(token)
        return model.marked(token.decode("utf-8", "replace"))

    tokens = [as_in_file(int(token_id)) for token_id in ids]
    for step in vocabulary.decoder:
        tokens = _apply(step, tokens)
    return "".join(tokens)


def _apply(step: Decoder, tokens: list[str]) -> list[str]:
    if isinstance(step, Fuse):
        return ["".join(tokens)]
    if isinstance(step, ByteLevel):
        return [b"".join(map(_unspelled, tokens)).decode("utf-8", "replace")]
    if isinstance(step, ByteFallback):
        runs = groupby(tokens, lambda token: _BYTE.fullmatch(token) is not None)
        return [token for are_bytes, run in runs for token in (_from_bytes(run) if are_bytes else run)]
    if isinstance(step, Replace):
        return [replace(step, AlignedText(token)).text if token else token for token in tokens]
    if isinstance(step, Metaspace):
        first = " " if step.prepend_scheme == "never" else ""
        return [token.replace(step.mark, " " if i else first) for i, token in enumerate(tokens)]
    return [_strip(step, token) for token in tokens]


def _unspelled(token: str) -> bytes:
    try:
        return unspell(token)
    except UnicodeEncodeError:
        return token.encode()


def _from_bytes(run: Iterable[str]) -> list[str]:
    data = bytes(int(token[3:5], 16) for token in run)
    try:
        return [data.decode()]
    except UnicodeDecodeError:
        return ["\ufffd"] * len(data)


def _strip(step: Strip, token: str) -> str:
    start = min(step.start, len(token) - len(token.lstrip(step.content)))
    return token[start : max(len(token) - step.stop, len(token.rstrip(step.content)))]

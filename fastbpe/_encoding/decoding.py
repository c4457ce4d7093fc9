"""Ids back to text. The usual decoders come down to a table of bytes, and a rule for the leading space."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from fastbpe._encoding.decoder import DecodeTable
from fastbpe._util.errors import UnsupportedError
from fastbpe._util.text import CONTINUATIONS, inside_character
from fastbpe._vocabulary.steps import (
    ByteFallback,
    ByteLevel,
    Fuse,
    Metaspace,
    Prepend,
    Replace,
    Squeeze,
    Strip,
)
from fastbpe._vocabulary.vocabulary import Vocabulary

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    TokenIds = Sequence[int] | NDArray[np.integer]

_PER_BYTE = "fastbpe.replace_each_byte"


def _replace_each_byte(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return "\ufffd", error.start + 1


codecs.register_error(_PER_BYTE, _replace_each_byte)


class Decoding:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        model = vocabulary.model
        self.table = DecodeTable(model.tokens.data, model.tokens.offsets, _overrides(vocabulary))
        self.knows = self.table.knows
        self.tabular = _is_tabular(vocabulary)
        self._fallback = frozenset(model.byte_fallback or ())
        # How many spaces the text loses at its start; and whether its first token loses all of its own.
        self._strips = sum(step.start for step in vocabulary.decoder if isinstance(step, Strip))
        self._bares_first = any(
            isinstance(step, Metaspace) and step.prepend_scheme != "never" for step in vocabulary.decoder
        )
        self._sentencepiece = vocabulary.family == "sentencepiece"
        self._literal = self._fallback.union(token.id for token in vocabulary.added if token.special)
        self._squeezes = self._sentencepiece and any(isinstance(s, Squeeze) for s in vocabulary.normalizer)
        if self._sentencepiece and any(isinstance(s, (Prepend, Squeeze)) for s in vocabulary.normalizer):
            self._strips = 1
        self._trims = self._strips > 0 or self._bares_first
        self._joins = self.tabular and not self._trims

    def to_bytes(self, ids: TokenIds) -> bytes:
        data = self.table.join(ids)
        if not self.tabular:
            return self._by_steps(ids).encode()
        if not self._trims:
            return data
        head, length, lead = [], 0, _Lead(self)
        for token_id in ids:
            token = self.table.token(token_id)
            head.append(lead.trim(token_id, token))
            length += len(token)
            if lead.done:
                break
        return b"".join([*head, memoryview(data)[length:]])

    def to_text(self, ids: TokenIds, errors: str) -> str:
        data = self.table.join(ids) if self._joins else self.to_bytes(ids)
        if errors != "replace" or not self._fallback:
            return data.decode("utf-8", errors)
        try:
            return data.decode()
        except UnicodeDecodeError:  # each library has its own count of U+FFFD for fallback bytes
            return self._by_steps(ids) if self._vocabulary.decoder else data.decode("utf-8", _PER_BYTE)

    def with_offsets(self, ids: TokenIds) -> tuple[str, list[int]]:
        self._need_table("decode_with_offsets")
        text = self.to_bytes(ids).decode()
        offsets, characters = [], 0
        for token in self._trimmed(ids):
            offsets.append(characters - inside_character(token, 0))
            characters += len(token.translate(None, CONTINUATIONS))
        return text, offsets

    def stream(self) -> DecodeStream:
        self._need_table("decode_stream")
        return DecodeStream(self.table, _Lead(self), _PER_BYTE if self._fallback else "replace")

    def _trimmed(self, ids: Iterable[int]) -> Iterator[bytes]:
        lead = _Lead(self)
        return (lead.trim(token_id, self.table.token(token_id)) for token_id in ids)

    def _by_steps(self, ids: Iterable[int]) -> str:
        from fastbpe._encoding.decoder_steps import decode_by_steps

        return decode_by_steps(self._vocabulary, self.table, ids)

    def _need_table(self, method: str) -> None:
        if not self.tabular:
            steps = ", ".join(type(step).__name__ for step in self._vocabulary.decoder)
            raise UnsupportedError(
                f"{method} does not support this decoder, which needs the whole text: {steps}"
            )


class _Lead:
    """Takes from the first tokens of a text the space that encoding put there."""

    def __init__(self, decoding: Decoding) -> None:
        self._decoding = decoding
        self._strips = decoding._strips
        self.done = not decoding._trims

    def trim(self, token_id: int, token: bytes) -> bytes:
        decoding = self._decoding
        if self.done:
            return token
        if decoding._bares_first:
            self.done = True
            for added in decoding._vocabulary.added:
                if added.id == token_id:  # its plain spaces stay
                    return added.text.replace(decoding._vocabulary.model.space_mark or "", "").encode()
            return token.replace(b" ", b"")
        if decoding._sentencepiece:
            kept = token if token_id in decoding._literal else token.removeprefix(b" ")
            self.done = bool(kept if decoding._squeezes else token)
            return kept
        cut = min(self._strips, len(token) - len(token.lstrip(b" ")))
        self._strips -= cut
        self.done = cut < len(token) or not self._strips
        return token[cut:]


class DecodeStream:
    """Turns ids into text as they arrive. It holds back only an unfinished character: three bytes at most."""

    def __init__(self, table: DecodeTable, lead: _Lead, errors: str) -> None:
        self._table = table
        self._lead = lead
        self._errors = errors
        self._held = b""

    def push(self, token: int) -> str:
        """The text that this id completes, which may be empty."""
        data = self._held + self._lead.trim(token, self._table.token(token))
        text, used = codecs.utf_8_decode(data, self._errors, False)
        self._held = data[used:]
        return text

    def flush(self) -> str:
        """Gives up an unfinished character as U+FFFD. The stream can go on afterwards."""
        held, self._held = self._held, b""
        return held.decode("utf-8", self._errors)


def _overrides(vocabulary: Vocabulary) -> dict[int, bytes]:
    """The bytes of the ids that the model's tokens lack, or have otherwise."""
    model = vocabulary.model
    overrides = {i: bytes([byte]) for byte, i in enumerate(model.byte_fallback or ())}
    for token in reversed(vocabulary.added):  # of two that share an id, the first decodes
        if vocabulary.family != "tiktoken" or not model.tokens.get(token.id):
            overrides[token.id] = model.unmarked(token.text).encode()
    return overrides | dict(vocabulary.gaps)


def _is_tabular(vocabulary: Vocabulary) -> bool:
    """Whether the decoder's steps only undo the model's spelling, and drop leading spaces."""
    model, steps = vocabulary.model, list(vocabulary.decoder)
    if not steps:
        return True

    def take(kind: type, *fields: object) -> bool:
        found = bool(steps) and isinstance(steps[0], kind) and steps[0][: len(fields)] == fields
        del steps[:found]
        return found

    if not model.characters:
        fused = take(ByteLevel)
        if not fused:
            return False
    else:
        if take(Metaspace, model.space_mark):
            return not steps and not model.byte_fallback
        if model.space_mark and not take(Replace, model.space_mark, " ", False):
            return False
        if not take(ByteFallback) and model.byte_fallback:
            return False
        fused = take(Fuse)
    return not steps or (
        fused and all(isinstance(s, Strip) and (s.content, s.stop) == (" ", 0) for s in steps)
    )

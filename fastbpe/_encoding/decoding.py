"""Ids back to text. The usual decoders come down to a table of bytes, and a rule for the leading space."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from fastbpe._encoding.decoder import DecodeTable
from fastbpe._encoding.decoder_steps import decode_by_steps
from fastbpe._util.errors import UnsupportedError
from fastbpe._util.text import CONTINUATIONS, inside_character
from fastbpe._vocabulary.steps import ByteFallback, Decoder, Fuse, Replace, StripDecoder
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
    """Decodes by joining each id's bytes if the vocabulary is `tabular`, and by running its steps if not."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        model = vocabulary.model
        self.table = DecodeTable(model.tokens.data, model.tokens.offsets, _overrides(vocabulary))
        self.knows = self.table.knows
        self.tabular = _is_tabular(vocabulary)
        self._has_fallback = bool(model.byte_fallback)
        self._prefix = _PrefixRule(vocabulary)
        self._only_joins = self.tabular and not self._prefix.applies

    def to_bytes(self, ids: TokenIds) -> bytes:
        data = self.table.join(ids)
        if not self.tabular:
            return self._by_steps(ids).encode()
        if not self._prefix.applies:
            return data
        head, length, trimmer = [], 0, _PrefixTrimmer(self._prefix)
        for token_id in ids:
            token = self.table.token(token_id)
            head.append(trimmer.trim(token_id, token))
            length += len(token)
            if trimmer.done:
                break
        return b"".join([*head, memoryview(data)[length:]])

    def to_text(self, ids: TokenIds, errors: str) -> str:
        data = self.table.join(ids) if self._only_joins else self.to_bytes(ids)
        if errors != "replace" or not self._has_fallback:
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
        return DecodeStream(
            self.table, _PrefixTrimmer(self._prefix), _PER_BYTE if self._has_fallback else "replace"
        )

    def _trimmed(self, ids: Iterable[int]) -> Iterator[bytes]:
        trimmer = _PrefixTrimmer(self._prefix)
        return (trimmer.trim(token_id, self.table.token(token_id)) for token_id in ids)

    def _by_steps(self, ids: Iterable[int]) -> str:
        return decode_by_steps(self._vocabulary, self.table, ids)

    def _need_table(self, method: str) -> None:
        if not self.tabular:
            steps = ", ".join(step.schema.name for step in self._vocabulary.decoder)
            raise UnsupportedError(
                f"{method} does not support this decoder, which needs the whole text: {steps}"
            )


class _PrefixRule:
    """How a vocabulary's decoder drops the space that encoding put before a text."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.spaces = sum(step.stripped_spaces for step in vocabulary.decoder)  # the most that a text loses
        self.strips_first_token = any(step.strips_first_token for step in vocabulary.decoder)
        self.sentencepiece = vocabulary.family == "sentencepiece"
        self.collapses = any(step.collapses_spaces for step in vocabulary.normalizer)
        if self.sentencepiece and (self.collapses or any(step.adds_prefix for step in vocabulary.normalizer)):
            self.spaces = 1
        # SentencePiece takes no space from fallback bytes or special tokens.
        specials = (token.id for token in vocabulary.added if token.special)
        self.untouched = frozenset(vocabulary.model.byte_fallback or ()).union(specials)
        self.applies = self.spaces > 0 or self.strips_first_token


class _PrefixTrimmer:
    """Applies that rule to the first tokens of one text."""

    def __init__(self, rule: _PrefixRule) -> None:
        self._rule = rule
        self._spaces = rule.spaces
        self.done = not rule.applies

    def trim(self, token_id: int, token: bytes) -> bytes:
        if self.done:
            return token
        rule = self._rule
        if rule.strips_first_token:
            self.done = True
            for added in rule.vocabulary.added:
                if added.id == token_id:  # its plain spaces stay
                    return added.text.replace(rule.vocabulary.model.space_mark or "", "").encode()
            return token.replace(b" ", b"")
        if rule.sentencepiece:
            kept = token if token_id in rule.untouched else token.removeprefix(b" ")
            self.done = bool(kept if rule.collapses else token)
            return kept
        cut = min(self._spaces, len(token) - len(token.lstrip(b" ")))
        self._spaces -= cut
        self.done = cut < len(token) or not self._spaces
        return token[cut:]


class DecodeStream:
    """Turns ids into text as they arrive. It holds back only an unfinished character: three bytes at most."""

    def __init__(self, table: DecodeTable, trimmer: _PrefixTrimmer, errors: str) -> None:
        self._table = table
        self._trimmer = trimmer
        self._errors = errors
        self._held = b""

    def push(self, token: int) -> str:
        """The text that this id completes, which may be empty."""
        data = self._held + self._trimmer.trim(token, self._table.token(token))
        text, used = codecs.utf_8_decode(data, self._errors, False)
        self._held = data[used:]
        return text

    def flush(self) -> str:
        """Gives up an unfinished character as U+FFFD. The stream can go on afterwards."""
        held, self._held = self._held, b""
        return held.decode("utf-8", self._errors)


def _overrides(vocabulary: Vocabulary) -> dict[int, bytes]:
    """The bytes of the ids that are gaps in the model's tokens, or that decode to other bytes."""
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

    def take(step: Decoder) -> bool:
        found = steps[:1] == [step]
        del steps[:found]
        return found

    if not model.characters:
        fused = steps.pop(0).reads_byte_alphabet
        if not fused:
            return False
    else:
        if model.space_mark and steps[0].restored_mark == model.space_mark:
            return len(steps) == 1 and not model.byte_fallback
        if model.space_mark and not take(Replace(model.space_mark, " ")):
            return False
        if not take(ByteFallback()) and model.byte_fallback:
            return False
        fused = take(Fuse())
    return not steps or (fused and all(step == StripDecoder(" ", step.stripped_spaces) for step in steps))

"""Ids back to text. The usual decoders come down to a table of bytes, and a rule for the leading space."""

from __future__ import annotations

import codecs
import sys
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from fastbpe._encoding.decoder import DecodeTable, on_host
from fastbpe._encoding.decoder_steps import decode_by_steps
from fastbpe._encoding.stream import DecodeStream
from fastbpe._util.errors import UnsupportedError
from fastbpe._util.text import CONTINUATIONS, inside_character
from fastbpe._vocabulary.steps import ByteFallback, Decoder, Fuse, Replace, StripDecoder
from fastbpe._vocabulary.vocabulary import Vocabulary

if TYPE_CHECKING:
    from fastbpe._encoding.decoder import TokenIds as TokenIds

_PER_BYTE = "fastbpe.replace_each_byte"


def _replace_each_byte(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return "\ufffd", error.start + 1


codecs.register_error(_PER_BYTE, _replace_each_byte)


class Decoding:
    """Decodes by joining each id's bytes if the vocabulary is `tabular`, and by running its steps if not.

    It leaves out the ids in `skipped`, and with `skip_unknown` those that have no token. Negative ones count
    as unknown only with `skip_negative` too.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        skipped: Collection[int] = (),
        skip_unknown: bool = False,
        skip_negative: bool = False,
    ) -> None:
        self._vocabulary = vocabulary
        self.tabular = _is_tabular(vocabulary)
        self._prefix = _PrefixRule(vocabulary)
        tokens, overrides = vocabulary.model.tokens, _overrides(vocabulary)
        self.table = DecodeTable(
            tokens.data, tokens.offsets, overrides, self._prefix, skipped, skip_unknown, skip_negative
        )
        self.knows = self.table.knows
        self._has_fallback = bool(vocabulary.model.byte_fallback)

    def variant(self, skipped: Collection[int], skip_unknown: bool, skip_negative: bool = False) -> Decoding:
        """One that skips other ids. It has a table of its own, so keep it."""
        return Decoding(self._vocabulary, skipped, skip_unknown, skip_negative)

    def to_bytes(self, ids: TokenIds) -> bytes:
        data = self.table.join(ids)  # in any case, to refuse what is not a sequence of ids
        return data if self.tabular else self._by_steps(ids).encode()

    def to_text(self, ids: TokenIds, errors: str) -> str:
        data = self.table.join(ids) if self.tabular else self.to_bytes(ids)
        if errors != "replace" or not self._has_fallback:
            return data.decode("utf-8", errors)
        try:
            return data.decode()
        except UnicodeDecodeError:  # each library has its own count of U+FFFD for fallback bytes
            return self._by_steps(ids) if self._vocabulary.decoder else data.decode("utf-8", _PER_BYTE)

    def to_texts(self, batch: Iterable[TokenIds] | TokenIds, errors: str) -> list[str]:
        to_text = self.to_text
        return [to_text(ids, errors) for ids in on_host(batch)]

    def with_offsets(self, ids: TokenIds) -> tuple[str, list[int]]:
        self._need_table("decode_with_offsets")
        text = self.to_bytes(ids).decode()
        offsets, characters, spaces = [], 0, self._prefix.spaces
        for token_id in on_host(ids):
            token = self.table.token(token_id)
            if spaces:
                token, spaces = self._prefix.trim(spaces, token_id, token)
            offsets.append(characters - inside_character(token, 0))
            characters += len(token.translate(None, CONTINUATIONS))
        return text, offsets

    def stream(self, prompt: TokenIds | int | None, stop: tuple[str, ...]) -> DecodeStream:
        self._need_table("decode_stream")
        return DecodeStream(self.table, _PER_BYTE if self._has_fallback else "replace", prompt, stop)

    def _by_steps(self, ids: TokenIds) -> str:
        return decode_by_steps(self._vocabulary, self.table, self.table.kept(ids))

    def _need_table(self, method: str) -> None:
        if not self.tabular:
            steps = ", ".join(step.schema.name for step in self._vocabulary.decoder)
            raise UnsupportedError(
                f"{method} does not support this decoder, which needs the whole text: {steps}"
            )


class _PrefixRule:
    """How a vocabulary's decoder drops the space that encoding put before a text."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._strips_first_token = any(step.strips_first_token for step in vocabulary.decoder)
        self._sentencepiece = vocabulary.family == "sentencepiece"
        self._collapses = any(step.collapses_spaces for step in vocabulary.normalizer)
        prefixed = self._collapses or any(step.adds_prefix for step in vocabulary.normalizer)
        # The most spaces that a text loses. While some are left to lose, each token goes through `trim`.
        self.spaces = min(sum(step.stripped_spaces for step in vocabulary.decoder), sys.maxsize)
        if self._strips_first_token or (self._sentencepiece and prefixed):
            self.spaces = 1
        # SentencePiece takes no space from fallback bytes or special tokens.
        specials = (token.id for token in vocabulary.added if token.special)
        self._untouched = frozenset(vocabulary.model.byte_fallback or ()).union(specials)

    def trim(self, spaces: int, token_id: int, token: bytes) -> tuple[bytes, int]:
        """What is kept of one of a text's first tokens, and the spaces left to lose after it."""
        if self._strips_first_token:
            for added in self._vocabulary.added:
                if added.id == token_id:  # its plain spaces stay
                    return added.text.replace(self._vocabulary.model.space_mark or "", "").encode(), 0
            return token if self._vocabulary.has_plain_spaces(token_id) else token.replace(b" ", b""), 0
        if self._sentencepiece:
            kept = token if token_id in self._untouched else token.removeprefix(b" ")
            return kept, int(not (kept if self._collapses else token))
        cut = min(spaces, len(token) - len(token.lstrip(b" ")))
        return token[cut:], 0 if cut < len(token) else spaces - cut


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

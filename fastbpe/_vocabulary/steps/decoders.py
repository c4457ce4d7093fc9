"""Decoders, which turn tokens as the file spells them back into text. Replace and Metaspace are ones too."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import groupby
from typing import Protocol

from fastbpe._vocabulary.alphabet import unspell
from fastbpe._vocabulary.fields import Fields, character_field, count_field, field
from fastbpe._vocabulary.schema import Schema
from fastbpe._vocabulary.steps.base import Step


class DecodedText(Protocol):
    """What a decoder works on. _encoding/decoder_steps.py implements it."""

    tokens: list[str]

    def replace(self, pattern: str, content: str, regex: bool) -> None:
        """Replaces within each token."""


class Decoder(Step):
    def decode(self, text: DecodedText) -> None:
        raise NotImplementedError

    @property
    def reads_byte_alphabet(self) -> bool:
        """Whether it takes tokens that are spelled in GPT-2's byte alphabet."""
        return False

    @property
    def restored_mark(self) -> str | None:
        """The mark that it turns back into spaces, if it does nothing else but `strips_first_token`."""
        return None

    @property
    def stripped_spaces(self) -> int:
        """The most spaces that it drops from the start of a token, if that is all that it does. Else 0."""
        return 0

    @property
    def strips_first_token(self) -> bool:
        """Whether it drops every space mark of the first token."""
        return False


class ByteLevelDecoder(Decoder):
    """Reads each character of GPT-2's byte alphabet as its byte. Its options are stored, but do nothing."""

    schema = Schema("ByteLevel", "add_prefix_space", "use_regex")
    json_types = ("ByteLevel",)
    reads_byte_alphabet = True

    def __init__(self, add_prefix_space: bool = False, use_regex: bool = True) -> None:
        self.add_prefix_space = add_prefix_space
        self.use_regex = use_regex

    def to_json(self) -> Fields:
        return {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True, "trim_offsets": True}

    def decode(self, text: DecodedText) -> None:
        text.tokens = [b"".join(map(self._to_bytes, text.tokens)).decode("utf-8", "replace")]

    @staticmethod
    def _to_bytes(token: str) -> bytes:
        try:
            return unspell(token)
        except UnicodeEncodeError:
            return token.encode()


class ByteFallback(Decoder):
    """Reads tokens such as <0x41> as bytes. A run that is not UTF-8 becomes a U+FFFD for each byte."""

    schema = Schema("ByteFallback")
    json_types = ("ByteFallback",)

    def decode(self, text: DecodedText) -> None:
        is_byte = re.compile(r"<0x[0-9a-fA-F]{2}>").fullmatch
        runs = groupby(text.tokens, lambda token: bool(is_byte(token)))
        text.tokens = [token for are_bytes, run in runs for token in (self._join(run) if are_bytes else run)]

    @staticmethod
    def _join(run: Iterable[str]) -> list[str]:
        data = bytes(int(token[3:5], 16) for token in run)
        try:
            return [data.decode()]
        except UnicodeDecodeError:
            return ["\ufffd"] * len(data)


class Fuse(Decoder):
    """Joins the tokens, so that later steps see one text."""

    schema = Schema("Fuse")
    json_types = ("Fuse",)

    def decode(self, text: DecodedText) -> None:
        text.tokens = ["".join(text.tokens)]


class StripDecoder(Decoder):
    """Drops `content` from each token, up to `start` times from the front and `stop` times from the back."""

    schema = Schema("Strip", "content", "start", "stop")
    json_types = ("Strip",)

    def __init__(self, content: str, start: int, stop: int = 0) -> None:
        self.content = content
        self.start = start
        self.stop = stop

    @classmethod
    def from_json(cls, fields: Fields, where: str) -> StripDecoder:
        content = character_field(fields, "content", where)
        return cls(content, count_field(fields, "start", where), count_field(fields, "stop", where))

    def to_json(self) -> Fields:
        return {"type": "Strip", "content": self.content, "start": self.start, "stop": self.stop}

    def decode(self, text: DecodedText) -> None:
        text.tokens = list(map(self._strip, text.tokens))

    def _strip(self, token: str) -> str:
        start = min(self.start, len(token) - len(token.lstrip(self.content)))
        return token[start : max(len(token) - self.stop, len(token.rstrip(self.content)))]

    @property
    def stripped_spaces(self) -> int:
        return self.start if self.content == " " and not self.stop else 0


class SuffixDecoder(Decoder):
    """Makes a space of the suffix that ends a word, except in the last token."""

    schema = Schema("BPEDecoder", "suffix")
    json_types = ("BPEDecoder",)

    def __init__(self, suffix: str) -> None:
        self.suffix = suffix

    @classmethod
    def from_json(cls, fields: Fields, where: str) -> SuffixDecoder:
        return cls(field(fields, "suffix", str, where))

    def to_json(self) -> Fields:
        return {"type": "BPEDecoder", "suffix": self.suffix}

    def decode(self, text: DecodedText) -> None:
        last = len(text.tokens) - 1
        text.tokens = [token.replace(self.suffix, " " * (i < last)) for i, token in enumerate(text.tokens)]


class PrefixDecoder(Decoder):
    """Puts a space before each token that lacks the prefix. `cleanup` takes it back before punctuation."""

    schema = Schema("WordPiece", "prefix", "cleanup")
    json_types = ("WordPiece",)
    _CLEANUPS = (
        *((f" {mark}", mark) for mark in ".?!,"),
        *((" ' ", "'"), (" n't", "n't"), (" 'm", "'m"), (" do not", " don't")),
        *((f" {ending}", ending) for ending in ("'s", "'ve", "'re")),
    )

    def __init__(self, prefix: str, cleanup: bool) -> None:
        self.prefix = prefix
        self.cleanup = cleanup

    @classmethod
    def from_json(cls, fields: Fields, where: str) -> PrefixDecoder:
        return cls(field(fields, "prefix", str, where), field(fields, "cleanup", bool, where))

    def to_json(self) -> Fields:
        return {"type": "WordPiece", "prefix": self.prefix, "cleanup": self.cleanup}

    def decode(self, text: DecodedText) -> None:
        text.tokens[1:] = [
            token.removeprefix(self.prefix) if token.startswith(self.prefix) else f" {token}"
            for token in text.tokens[1:]
        ]
        for old, new in self._CLEANUPS if self.cleanup else ():
            text.replace(old, new, False)

"""Normalizers, which rewrite each section of a text (a part between added tokens) before it is split."""

from __future__ import annotations

from typing import Literal, Protocol

from fastbpe._util.errors import UnsupportedError
from fastbpe._vocabulary.fields import Fields, field
from fastbpe._vocabulary.schema import Schema
from fastbpe._vocabulary.steps.base import Dialect, Step, read_pattern, write_pattern
from fastbpe._vocabulary.steps.decoders import DecodedText, Decoder

Form = Literal["NFC", "NFKC"]


class NormalizedText(Protocol):
    """What a normalizer works on. _encoding/normalizers.py implements it, and keeps the offsets right."""

    def to_normal_form(self, form: Form) -> None: ...
    def prepend(self, prefix: str) -> None: ...
    def replace(self, pattern: str, content: str, regex: bool) -> None: ...
    def strip(self, front: str, back: str) -> None:
        """Drops the characters in `front` from the start, and those in `back` from the end."""

    def collapse_spaces(self) -> None:
        """Keeps one space of each run."""


class Normalizer(Step):
    def normalize(self, text: NormalizedText) -> None:
        """Rewrites a text that is not empty."""
        raise NotImplementedError

    @property
    def normal_form(self) -> Form | None:
        """The Unicode normal form that it gives, if that is all that it does. ASCII then stays as it is."""
        return None

    @property
    def adds_prefix(self) -> bool:
        return False

    @property
    def collapses_spaces(self) -> bool:
        return False

    def changes_only_spaces(self, mark: str | None) -> bool:
        """Whether it only adds, drops or respells spaces, for which the vocabulary may write `mark`."""
        return False

    def space_mark_after(self, mark: str | None) -> str | None:
        """What stands for every space after this step, if `mark` did before it. None: spaces may remain."""
        return None


class Normalize(Normalizer):
    """A Unicode normal form."""

    schema = Schema("Normalize", "form")
    json_types = ("NFC", "NFKC")

    def __init__(self, form: Form) -> None:
        self.form = form

    @classmethod
    def from_json(cls, fields: Fields, where: str) -> Normalize:
        return cls(fields["type"])

    def to_json(self) -> Fields:
        return {"type": self.form}

    def normalize(self, text: NormalizedText) -> None:
        text.to_normal_form(self.form)

    @property
    def normal_form(self) -> Form:
        return self.form

    def space_mark_after(self, mark: str | None) -> str | None:
        return mark if self.form == "NFC" else None  # NFKC makes a space of U+00A0, among others


class Prepend(Normalizer):
    """Puts `text` first, as SentencePiece does its dummy prefix."""

    schema = Schema("Prepend", "text")
    json_types = ("Prepend",)
    adds_prefix = True

    def __init__(self, text: str) -> None:
        self.text = text

    @classmethod
    def from_json(cls, fields: Fields, where: str) -> Prepend:
        return cls(field(fields, "prepend", str, where))

    def to_json(self) -> Fields:
        return {"type": "Prepend", "prepend": self.text}

    def normalize(self, text: NormalizedText) -> None:
        text.prepend(self.text)

    def changes_only_spaces(self, mark: str | None) -> bool:
        return self.text in (" ", mark)

    def space_mark_after(self, mark: str | None) -> str | None:
        return None if " " in self.text else mark


class Replace(Normalizer, Decoder):
    """Replaces a string, or the matches of a regex in tokenizers' dialect."""

    schema = Schema("Replace", "pattern", "content", "regex")
    json_types = ("Replace",)

    def __init__(self, pattern: str, content: str, regex: bool = False) -> None:
        self.pattern = pattern
        self.content = content
        self.regex = regex

    @classmethod
    def from_json(cls, fields: Fields, where: str) -> Replace:
        pattern, regex = read_pattern(fields, where)
        return cls(pattern, field(fields, "content", str, where), regex)

    def to_json(self) -> Fields:
        pattern = write_pattern(self.pattern, self.regex)
        return {"type": "Replace", "pattern": pattern, "content": self.content}

    def normalize(self, text: NormalizedText) -> None:
        text.replace(self.pattern, self.content, self.regex)

    def decode(self, text: DecodedText) -> None:
        text.replace(self.pattern, self.content, self.regex)

    @property
    def regexes(self) -> list[tuple[str, Dialect]]:
        return [(self.pattern, "tokenizers")] if self.regex else []

    def changes_only_spaces(self, mark: str | None) -> bool:
        return not self.regex and {self.pattern, self.content} == {" ", mark}

    def space_mark_after(self, mark: str | None) -> str | None:
        if (self.pattern, self.content) == (" ", "▁"):
            return self.content
        return None if " " in self.content else mark


class Squeeze(Normalizer):
    """SentencePiece's remove_extra_whitespaces. It comes before Prepend and Replace."""

    schema = Schema("Squeeze", "mark")
    collapses_spaces = True

    def __init__(self, mark: str = "▁") -> None:
        self.mark = mark  # dropped at the end of the text, as spaces are

    def to_json(self) -> Fields:
        raise UnsupportedError("a tokenizer.json has nothing like SentencePiece's remove_extra_whitespaces")

    def normalize(self, text: NormalizedText) -> None:
        text.strip(" ", " " + self.mark)
        text.collapse_spaces()

    def changes_only_spaces(self, mark: str | None) -> bool:
        return True

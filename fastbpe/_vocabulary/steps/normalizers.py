"""Normalizers, which rewrite each section of a text (a part between added tokens) before it is split."""

from __future__ import annotations

import binascii
from typing import Literal, Protocol

from fastbpe._unicode import WHITE_SPACE
from fastbpe._util.errors import UnsupportedError, VocabularyError
from fastbpe._vocabulary.fields import Fields, field
from fastbpe._vocabulary.schema import Schema
from fastbpe._vocabulary.steps.base import Dialect, Step, read_pattern, write_pattern
from fastbpe._vocabulary.steps.decoders import DecodedText, Decoder

Form = Literal["NFC", "NFKC"]
Decomposition = Literal["NFD", "NFKD"]

_WHITE_SPACE = "".join(chr(code) for first, last in WHITE_SPACE for code in range(first, last + 1))


class NormalizedText(Protocol):
    """What a normalizer works on. _encoding/normalizers.py implements it, and keeps the offsets right."""

    def to_normal_form(self, form: Form) -> None: ...
    def decompose(self, form: Decomposition) -> None: ...
    def lowercase(self) -> None: ...
    def apply_rules(self, step: Precompiled) -> None: ...
    def prepend(self, prefix: str) -> None: ...
    def replace(self, pattern: str, content: str, regex: bool) -> None: ...
    def strip(self, front: str, back: str) -> None:
        """Drops the characters in `front` from the start, and those in `back` from the end."""

    def collapse_spaces(self) -> None:
        """Keeps one space of each run."""

    def rewrite_each(self, characters: str, template: str) -> None:
        """Formats each character of a set of _unicode/normalizer_tables.py with `template`."""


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


class Decompose(Normalizer):
    """NFD or NFKD. It names no `normal_form`, since the quick check knows only the composed ones."""

    schema = Schema("Decompose", "form")
    json_types = ("NFD", "NFKD")

    def __init__(self, form: Decomposition) -> None:
        self.form = form

    @classmethod
    def from_json(cls, fields: Fields, where: str) -> Decompose:
        return cls(fields["type"])

    def to_json(self) -> Fields:
        return {"type": self.form}

    def normalize(self, text: NormalizedText) -> None:
        text.decompose(self.form)


class Lowercase(Normalizer):
    """Character by character, so a final sigma is like any other."""

    schema = Schema("Lowercase")
    json_types = ("Lowercase",)

    def normalize(self, text: NormalizedText) -> None:
        text.lowercase()


class Strip(Normalizer):
    """Drops the white space at either end."""

    schema = Schema("StripSpaces", "left", "right")
    json_types = ("Strip",)

    def __init__(self, left: bool = True, right: bool = True) -> None:
        self.left = left
        self.right = right

    @classmethod
    def from_json(cls, fields: Fields, where: str) -> Strip:
        return cls(field(fields, "strip_left", bool, where), field(fields, "strip_right", bool, where))

    def to_json(self) -> Fields:
        return {"type": "Strip", "strip_left": self.left, "strip_right": self.right}

    def normalize(self, text: NormalizedText) -> None:
        text.strip(_WHITE_SPACE * self.left, _WHITE_SPACE * self.right)


class StripAccents(Normalizer):
    """Drops combining marks. It does not decompose first."""

    schema = Schema("StripAccents")
    json_types = ("StripAccents",)

    def normalize(self, text: NormalizedText) -> None:
        text.rewrite_each("marks", "")


class Nmt(Normalizer):
    """Drops control characters, and makes spaces of others."""

    schema = Schema("Nmt")
    json_types = ("Nmt",)

    def normalize(self, text: NormalizedText) -> None:
        text.rewrite_each("nmt_controls", "")
        text.rewrite_each("nmt_spaces", " ")


class BertNormalizer(Normalizer):
    """BERT's, which GPT-1 has too."""

    schema = Schema("BertNormalizer", "clean_text", "handle_chinese_chars", "strip_accents", "lowercase")
    json_types = ("BertNormalizer",)

    def __init__(
        self, clean_text: bool, handle_chinese_chars: bool, strip_accents: bool, lowercase: bool
    ) -> None:
        self.clean_text = clean_text
        self.handle_chinese_chars = handle_chinese_chars
        self.strip_accents = strip_accents
        self.lowercase = lowercase

    @classmethod
    def from_json(cls, fields: Fields, where: str) -> BertNormalizer:
        clean, chinese, lowercase = (
            field(fields, key, bool, where) for key in ("clean_text", "handle_chinese_chars", "lowercase")
        )
        return cls(clean, chinese, field(fields, "strip_accents", bool, where, lowercase), lowercase)

    def to_json(self) -> Fields:
        return {"type": "BertNormalizer", **{key: getattr(self, key) for key in self.schema.fields}}

    def normalize(self, text: NormalizedText) -> None:
        if self.clean_text:
            text.rewrite_each("bert_controls", "")
            text.rewrite_each("bert_spaces", " ")
        if self.handle_chinese_chars:
            text.rewrite_each("bert_chinese", " {} ")
        if self.strip_accents:
            text.decompose("NFD")
            text.rewrite_each("bert_marks", "")
        if self.lowercase:
            text.lowercase()


class Precompiled(Normalizer):
    """SentencePiece's normalization rules, such as nmt_nfkc, in base64.

    sentencepiece takes the longest rule at each position outside its `protected` pieces. tokenizers goes
    `by_grapheme`, and replaces a short one whole by the shortest rule that it starts with.
    """

    schema = Schema("Precompiled", "rules", "by_grapheme", "protected")
    json_types = ("Precompiled",)

    def __init__(self, rules: str, by_grapheme: bool = True, protected: tuple[str, ...] = ()) -> None:
        self.rules = rules
        self.by_grapheme = by_grapheme
        self.protected = protected

    @classmethod
    def from_json(cls, fields: Fields, where: str) -> Precompiled:
        return cls(field(fields, "precompiled_charsmap", str, where))

    def to_json(self) -> Fields:
        if not self.by_grapheme:
            raise UnsupportedError("tokenizers applies SentencePiece's normalization rules in another way")
        return {"type": "Precompiled", "precompiled_charsmap": self.rules}

    def normalize(self, text: NormalizedText) -> None:
        text.apply_rules(self)

    @property
    def charsmap(self) -> bytes:
        try:
            return binascii.a2b_base64(self.rules)
        except ValueError:
            raise VocabularyError("the precompiled_charsmap is not in base64") from None

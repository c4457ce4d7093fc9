"""Pre-tokenizers, which split a section into words. No merge crosses from one word to the next."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, Protocol, get_args

from fastbpe._unicode import NEWER_NUMBERS, NEWER_PUNCTUATION, OLDER_PUNCTUATION, Range
from fastbpe._util.errors import VocabularyError
from fastbpe._vocabulary import patterns
from fastbpe._vocabulary.fields import Fields, character_field, choice_field, field
from fastbpe._vocabulary.model import Prefix
from fastbpe._vocabulary.schema import Schema
from fastbpe._vocabulary.steps.base import Dialect, Step, read_pattern, write_pattern
from fastbpe._vocabulary.steps.decoders import DecodedText, Decoder

Behavior = Literal["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
PrependScheme = Literal["always", "first", "never"]


def _listed(ranges: Sequence[Range]) -> str:
    return "".join(f"{chr(first)}-{chr(last)}" for first, last in ranges)


_NUMERIC = rf"[\p{{N}}{_listed(NEWER_NUMBERS)}]"
_PUNCTUATION = rf"[$+<=>^`|~\p{{P}}{_listed(OLDER_PUNCTUATION)}&&[^{_listed(NEWER_PUNCTUATION)}]]"
_WORD = r"\w\u200c\u200d"  # the \w of Rust's regex crate


class SplitText(Protocol):
    """What a pre-tokenizer works on. _encoding/pre_tokenizers.py implements it."""

    def split(self, split: Split) -> None:
        """Splits each word further."""

    def mark_spaces(self, mark: str) -> None:
        """Writes the character `mark` for each space."""

    def prefix_words(self, mark: str, only_first: bool) -> None:
        """Puts `mark` before each word that lacks it, or only before one at the start of the document."""


class PreTokenizer(Step):
    """One that only splits needs to define only `as_split`."""

    def pre_tokenize(self, text: SplitText) -> None:
        if split := self.as_split:
            text.split(split)

    @property
    def as_split(self) -> Split | None:
        """The splitting that it does, if any."""
        raise NotImplementedError

    @property
    def rewrites_text(self) -> bool:
        """Whether it adds or changes characters, besides splitting."""
        return False

    @property
    def spells_bytes(self) -> bool:
        """Whether later steps, and the file's tokens, have each byte as a character of GPT-2's alphabet."""
        return False

    @property
    def prefix(self) -> Prefix:
        """When it puts a space before a word."""
        return "never"

    def space_mark_after(self, mark: str | None) -> str | None:
        """What stands for every space after this step, if `mark` did before it. None: spaces may remain."""
        return None if self.rewrites_text else mark

    def scanner_after(self, earlier: Sequence[PreTokenizer], mark: str | None) -> str | None:
        """The scanner that splits as the `earlier` steps and then this last one do, if there is one.

        `mark` is the model's space mark. A regex tells it from a space, and most scanners cannot.
        """
        return None

    def without_splitting(self) -> PreTokenizer | None:
        """What is left of it when a scanner does the splitting, if anything."""
        return None


class Split(PreTokenizer):
    """Splits at the matches of a regex or a string."""

    schema = Schema("Split", "pattern", "behavior", "invert", "regex", "dialect")
    json_types = ("Split",)

    def __init__(
        self,
        pattern: str,
        behavior: Behavior = "Isolated",
        invert: bool = False,
        regex: bool = True,
        dialect: Dialect = "tokenizers",
    ) -> None:
        self.pattern = pattern
        self.behavior = behavior
        self.invert = invert
        self.regex = regex
        self.dialect = dialect

    @classmethod
    def tiktoken(cls, pattern: str) -> Split:
        """tiktoken's way: the matches are the words, and anything between them is dropped."""
        return cls(pattern, "Removed", invert=True, dialect="tiktoken")

    @classmethod
    def from_json(cls, fields: Fields, where: str) -> Split:
        pattern, regex = read_pattern(fields, where)
        behavior: Behavior = choice_field(fields, "behavior", get_args(Behavior), where)
        return cls(pattern, behavior, field(fields, "invert", bool, where, False), regex)

    def to_json(self) -> Fields:
        """The caller sees to it that the pattern means the same in tokenizers' dialect."""
        pattern = write_pattern(self.pattern, self.regex)
        return {"type": "Split", "pattern": pattern, "behavior": self.behavior, "invert": self.invert}

    @property
    def as_split(self) -> Split:
        return self

    @property
    def keeps_matches(self) -> bool:
        """Whether each match is a word."""
        return self.behavior == "Isolated" or (self.behavior == "Removed" and self.invert)

    def joins(self, left: bool, right: bool) -> bool:
        """Whether two neighbouring parts make one word, given whether each is a delimiter."""
        if self.behavior == "Contiguous":
            return left == right
        joined = {"MergedWithPrevious": (False, True), "MergedWithNext": (True, False)}
        return (left, right) == joined.get(self.behavior)

    @property
    def scanner(self) -> str | None:
        """The scanner that splits as this step alone does, if any."""
        # A known pattern matches every character, so keeping its matches equals isolating them.
        if self.regex and self.keeps_matches:
            return patterns.scanner_for(self.pattern, self.dialect, self.behavior == "Isolated")
        return None

    def scanner_after(self, earlier: Sequence[PreTokenizer], mark: str | None) -> str | None:
        if mark is not None:
            return None
        if not earlier:
            return self.scanner
        steps = [*earlier, self]
        isolating = [
            split.pattern for step in steps if (split := step.as_split) and step == Split(split.pattern)
        ]
        return patterns.scanner_for_steps(isolating) if len(isolating) == len(steps) else None


class Digits(PreTokenizer):
    """Isolates each numeric character, or each run of them."""

    schema = Schema("Digits", "individual")
    json_types = ("Digits",)

    def __init__(self, individual: bool = False) -> None:
        self.individual = individual

    @classmethod
    def from_json(cls, fields: Fields, where: str) -> Digits:
        return cls(field(fields, "individual_digits", bool, where))

    def to_json(self) -> Fields:
        return {"type": "Digits", "individual_digits": self.individual}

    @property
    def as_split(self) -> Split:
        return Split(_NUMERIC, "Isolated" if self.individual else "Contiguous")


class Punctuation(PreTokenizer):
    """Splits at each punctuation character. All of ASCII's symbols count."""

    schema = Schema("Punctuation", "behavior")
    json_types = ("Punctuation",)

    def __init__(self, behavior: Behavior = "Isolated") -> None:
        self.behavior = behavior

    @classmethod
    def from_json(cls, fields: Fields, where: str) -> Punctuation:
        return cls(choice_field(fields, "behavior", get_args(Behavior), where, "Isolated"))

    def to_json(self) -> Fields:
        return {"type": "Punctuation", "behavior": self.behavior}

    @property
    def as_split(self) -> Split:
        return Split(_PUNCTUATION, self.behavior)


class Whitespace(PreTokenizer):
    """Keeps each run of word characters and each run of symbols, and drops white space."""

    schema = Schema("Whitespace")
    json_types = ("Whitespace",)
    as_split = Split(rf"[{_WORD}]+|[^{_WORD}\s]+", "Removed", invert=True)


class WhitespaceSplit(PreTokenizer):
    """Splits at white space, and drops it."""

    schema = Schema("WhitespaceSplit")
    json_types = ("WhitespaceSplit",)
    as_split = Split(r"\s", "Removed")


class BertPreTokenizer(PreTokenizer):
    """Drops white space, and isolates each punctuation character."""

    schema = Schema("BertPreTokenizer")
    json_types = ("BertPreTokenizer",)
    as_split = Split(rf"{_PUNCTUATION}|[^\s{_PUNCTUATION}]+", "Removed", invert=True)


class CharDelimiterSplit(PreTokenizer):
    """Splits at one character, and drops it."""

    schema = Schema("CharDelimiterSplit", "delimiter")
    json_types = ("CharDelimiterSplit",)

    def __init__(self, delimiter: str) -> None:
        self.delimiter = delimiter

    @classmethod
    def from_json(cls, fields: Fields, where: str) -> CharDelimiterSplit:
        return cls(character_field(fields, "delimiter", where))

    def to_json(self) -> Fields:
        return {"type": "CharDelimiterSplit", "delimiter": self.delimiter}

    @property
    def as_split(self) -> Split:
        return Split(self.delimiter, "Removed", regex=False)


class FixedLength(PreTokenizer):
    """Makes a word of every `length` characters."""

    schema = Schema("FixedLength", "length")
    json_types = ("FixedLength",)

    def __init__(self, length: int = 5) -> None:
        self.length = length

    @classmethod
    def from_json(cls, fields: Fields, where: str) -> FixedLength:
        length = field(fields, "length", int, where, 5)
        if length < 1:
            raise VocabularyError(f"{where} has the length {length}, which must be at least 1")
        return cls(length)

    def to_json(self) -> Fields:
        return {"type": "FixedLength", "length": self.length}

    @property
    def as_split(self) -> Split:
        return Split(rf"[\s\S]{{1,{self.length}}}")


class ByteLevel(PreTokenizer):
    """Splits by GPT-2's regex if asked to, and then writes each byte as a printable character."""

    schema = Schema("ByteLevel", "add_prefix_space", "use_regex")
    json_types = ("ByteLevel",)
    rewrites_text = True
    spells_bytes = True

    def __init__(self, add_prefix_space: bool = False, use_regex: bool = True) -> None:
        self.add_prefix_space = add_prefix_space
        self.use_regex = use_regex

    @classmethod
    def from_json(cls, fields: Fields, where: str) -> ByteLevel:
        prefix = field(fields, "add_prefix_space", bool, where)
        return cls(prefix, field(fields, "use_regex", bool, where, True))

    def to_json(self) -> Fields:
        options = {"add_prefix_space": self.add_prefix_space, "use_regex": self.use_regex}
        return {"type": "ByteLevel", **options, "trim_offsets": True}

    def pre_tokenize(self, text: SplitText) -> None:
        """Leaves the spelling of bytes to the caller, who skips it unless a later step would see it."""
        if self.add_prefix_space:
            text.prefix_words(" ", only_first=False)
        super().pre_tokenize(text)

    @property
    def as_split(self) -> Split | None:
        return Split(patterns.GPT2) if self.use_regex else None

    @property
    def prefix(self) -> Prefix:
        return "missing" if self.add_prefix_space else "never"

    def scanner_after(self, earlier: Sequence[PreTokenizer], mark: str | None) -> str | None:
        if mark is not None:
            return None
        if not earlier:
            return "gpt2" if self.use_regex else "none"
        if self.add_prefix_space or any(step.rewrites_text for step in earlier):
            return None
        if self.use_regex:
            return "gpt2_digits" if list(earlier) == [Digits(individual=True)] else None
        return earlier[-1].scanner_after(earlier[:-1], mark)

    def without_splitting(self) -> ByteLevel | None:
        return ByteLevel(add_prefix_space=True, use_regex=False) if self.add_prefix_space else None


class Metaspace(PreTokenizer, Decoder):
    """Writes `mark` for each space, and may start a word there. As a decoder, it does the reverse."""

    schema = Schema("Metaspace", "mark", "prepend_scheme", "split")
    json_types = ("Metaspace",)
    rewrites_text = True

    def __init__(self, mark: str = "▁", prepend_scheme: PrependScheme = "always", split: bool = True) -> None:
        self.mark = mark
        self.prepend_scheme = prepend_scheme
        self.split = split

    @classmethod
    def from_json(cls, fields: Fields, where: str) -> Metaspace:
        prefix = field(fields, "add_prefix_space", bool, where, True)  # the older spelling
        default: PrependScheme = "always" if prefix else "never"
        scheme = choice_field(fields, "prepend_scheme", get_args(PrependScheme), where, default)
        if not prefix and scheme != "never":
            raise VocabularyError(f"{where} has add_prefix_space off, but prepend_scheme {scheme!r}")
        mark = character_field(fields, "replacement", where)
        return cls(mark, scheme, field(fields, "split", bool, where, True))

    def to_json(self) -> Fields:
        options = {"prepend_scheme": self.prepend_scheme, "split": self.split, "replacement": self.mark}
        return {"type": "Metaspace", **options}

    def pre_tokenize(self, text: SplitText) -> None:
        text.mark_spaces(self.mark)
        if self.prepend_scheme != "never":
            text.prefix_words(self.mark, only_first=self.prepend_scheme == "first")
        super().pre_tokenize(text)

    def decode(self, text: DecodedText) -> None:
        first = "" if self.strips_first_token else " "
        text.tokens = [token.replace(self.mark, " " if i else first) for i, token in enumerate(text.tokens)]

    @property
    def as_split(self) -> Split | None:
        return Split(self.mark, "MergedWithNext", regex=False) if self.split else None

    @property
    def prefix(self) -> Prefix:
        return "missing" if self.prepend_scheme == "always" else self.prepend_scheme

    @property
    def restored_mark(self) -> str:
        return self.mark

    @property
    def strips_first_token(self) -> bool:
        return self.prepend_scheme != "never"

    def space_mark_after(self, mark: str | None) -> str | None:
        return None if self.mark == " " else mark or self.mark

    def scanner_after(self, earlier: Sequence[PreTokenizer], mark: str | None) -> str | None:
        if earlier or mark != self.mark:
            return None
        return "metaspace" if self.split else "none"

    def without_splitting(self) -> Metaspace:
        return Metaspace(self.mark, self.prepend_scheme, split=False)

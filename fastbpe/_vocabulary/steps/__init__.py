"""A whole tokenizer as plain data: a Model, and the steps before and after it.

Steps carry the names and meanings of tokenizer.json's components, with sequences flattened. They are
tuples, so tell them apart with isinstance, not with ==.
"""

from typing import Literal, NamedTuple

from fastbpe._vocabulary.patterns import scanner_for

Dialect = Literal["tiktoken", "tokenizers"]
Behavior = Literal["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]


class Normalize(NamedTuple):
    """Normalizer: a Unicode normal form."""

    form: Literal["NFC", "NFKC"]


class Prepend(NamedTuple):
    """Normalizer: puts `text` before a stretch that is not empty. SentencePiece's dummy prefix."""

    text: str


class Replace(NamedTuple):
    """Normalizer or decoder: replaces a string, or the matches of a regex in tokenizers' dialect."""

    pattern: str
    content: str
    regex: bool = False


class Squeeze(NamedTuple):
    """Normalizer: SentencePiece's remove_extra_whitespaces. It comes before Prepend and Replace."""

    mark: str = "▁"  # dropped at the end of the text, as spaces are


class Split(NamedTuple):
    """Pre-tokenizer: cuts at the matches of a regex or a string."""

    pattern: str
    behavior: Behavior = "Isolated"
    invert: bool = False
    regex: bool = True
    dialect: Dialect = "tokenizers"

    @classmethod
    def tiktoken(cls, pattern: str) -> "Split":
        """tiktoken's way: the matches are the words, and anything between them is dropped."""
        return cls(pattern, "Removed", invert=True, dialect="tiktoken")

    @property
    def keeps_matches(self) -> bool:
        """Whether each match is a word."""
        return self.behavior == "Isolated" or (self.behavior == "Removed" and self.invert)

    @property
    def scanner(self) -> str | None:
        """The scanner that cuts as this step does, if any."""
        # A known pattern matches every character, so keeping its matches equals isolating them.
        if self.regex and self.keeps_matches:
            return scanner_for(self.pattern, self.dialect, self.behavior == "Isolated")
        return None


class Digits(NamedTuple):
    """Pre-tokenizer: isolates each numeric character, or each run of them."""

    individual: bool = False


class ByteLevel(NamedTuple):
    """Pre-tokenizer: GPT-2's regex if asked, then a printable character per byte. Decoder: the reverse."""

    add_prefix_space: bool = False
    use_regex: bool = True


class Metaspace(NamedTuple):
    """Pre-tokenizer: writes `mark` for each space, and may start a word there. Decoder: the reverse."""

    mark: str = "▁"
    prepend_scheme: Literal["always", "first", "never"] = "always"
    split: bool = True


class ByteFallback(NamedTuple):
    """Decoder: reads the ids of `Model.byte_fallback` as bytes."""


class Fuse(NamedTuple):
    """Decoder: joins the tokens, so that later steps see one text."""


class Strip(NamedTuple):
    """Decoder: drops `content`, up to `start` times from the front and `stop` times from the back."""

    content: str
    start: int
    stop: int = 0


Normalizer = Normalize | Prepend | Replace | Squeeze
PreTokenizer = Split | Digits | ByteLevel | Metaspace
Decoder = ByteLevel | Metaspace | Replace | ByteFallback | Fuse | Strip

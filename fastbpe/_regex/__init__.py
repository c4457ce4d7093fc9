"""The general regex engine: Python's `re`, run on the classes of characters instead of the characters.

Characters that no set in a pattern tells apart are one class, and a pattern has a few dozen at most. So a
text is first translated to one class number per character. That pins Unicode to our tables, and makes
each test a look-up in a small bitmap where \\p{L} would be hundreds of ranges.
"""

from __future__ import annotations

import codecs
import functools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbpe._regex.charsets import EVERYTHING, SIZE, as_mask
from fastbpe._regex.syntax import translate
from fastbpe._util.errors import UnsupportedError
from fastbpe._vocabulary.steps.base import Dialect

if TYPE_CHECKING:
    from numpy.typing import NDArray

_BULK = 200  # from this many characters on, NumPy translates faster than str does
_LONG = 1 << 20  # findall would hold too many strings, and put off a Ctrl-C for too long


class Regex:
    """A compiled pattern. With no dialect, the pattern is a plain string."""

    def __init__(self, pattern: str, dialect: Dialect | None) -> None:
        self._classes = ""  # the class of each code point
        self._nullable = not pattern
        source = re.escape(pattern) if dialect is None else self._translate(pattern, dialect)
        try:
            self._regex = re.compile(source)
        except re.error as error:
            raise UnsupportedError(f"the regex {pattern!r} is not supported: {error.msg}") from None

    def subject(self, text: str) -> str:
        """The class of each character, which the other methods search. Its indexes are the text's."""
        if not self._classes:
            return text
        if len(text) < _BULK or text.isascii():
            return text.translate(self._classes)
        return _as_text(self._table.take(np.frombuffer(codecs.utf_32_le_encode(text)[0], "<u4")))

    def spans(self, subject: str) -> Iterator[tuple[int, int]]:
        """The start and end of each match."""
        return (
            self._spans_with_empty(subject)
            if self._nullable
            else map(re.Match.span, self._regex.finditer(subject))
        )

    def tiles(self, subject: str) -> list[int] | None:
        """The lengths of the matches if they leave no gaps, or None. It is quicker than `spans`."""
        if self._nullable:
            return None
        regex = self._regex
        if regex.groups or len(subject) > _LONG:
            lengths = [len(match[0]) for match in regex.finditer(subject)]
        else:
            lengths = list(map(len, regex.findall(subject)))
        return lengths if sum(lengths) == len(subject) else None

    def _spans_with_empty(self, subject: str) -> Iterator[tuple[int, int]]:
        """Unlike `re`, both dialects move on after an empty match, and skip one that ends the last match."""
        position, last = 0, -1
        while position <= len(subject) and (match := self._regex.search(subject, position)):
            start, end = match.span()
            if end != last:
                yield start, end
            position, last = end + (start == end), end

    def _translate(self, pattern: str, dialect: Dialect) -> str:
        """Builds the table of classes, and returns the pattern for `re` over their numbers."""
        parts, self._nullable = translate(pattern, dialect)
        sets = list(dict.fromkeys(part for part in parts if isinstance(part, int)))
        classes = [EVERYTHING]
        for members in sets:
            classes = [part for old in classes for part in (old & members, old ^ (old & members)) if part]
            if len(classes) > 1024:
                raise UnsupportedError(f"the regex {pattern!r} tells over 1024 kinds of character apart")
        self._table = np.zeros(SIZE, "u1" if len(classes) <= 256 else "<u2")
        for number, members in enumerate(classes):
            self._table[as_mask(members)] = number
        self._classes = _as_text(self._table)
        spelled = {}
        for members in sets:
            inside = "".join(f"\\u{number:04x}" for number, part in enumerate(classes) if part & members)
            spelled[members] = f"[{inside}]" if inside else r"[^\s\S]"
        return "".join(part if isinstance(part, str) else spelled[part] for part in parts)


def _as_text(numbers: NDArray[Any]) -> str:
    # Naming a codec such as "utf-16-le" would import its module in the middle of a call.
    decode = codecs.latin_1_decode if numbers.itemsize == 1 else codecs.utf_16_le_decode
    return decode(numbers.data)[0]


@functools.lru_cache(maxsize=32)
def compiled(pattern: str, dialect: Dialect | None) -> Regex:
    return Regex(pattern, dialect)

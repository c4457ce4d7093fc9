"""Python's `re`, run on the classes of characters instead of the characters.

It serves normalizers, and the split patterns that `automaton` cannot compile.

Characters that no set in a pattern tells apart are one class, and a pattern has a few dozen at most. So a
text is first translated to one class number per character. That pins Unicode to our tables, and makes
each test a look-up in a small bitmap where \\p{L} would be hundreds of ranges.
"""

from __future__ import annotations

import codecs
import functools
import itertools
import re
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbpe._regex.charsets import SIZE, CharSet, contains, edges
from fastbpe._regex.syntax import parse
from fastbpe._regex.tree import Node
from fastbpe._unicode import any_of
from fastbpe._util.errors import UnsupportedError
from fastbpe._vocabulary.steps.base import Dialect

if TYPE_CHECKING:
    from numpy.typing import NDArray

NATIVE_ATOMIC = sys.version_info >= (3, 11, 5)  # earlier releases lack atomic groups, or get them wrong
_FEW_RANGES = 64  # up to this many, `re` tests a character about as fast as it would its class
_BULK = 200  # from this many characters on, NumPy translates faster than str does


class Regex:
    """A compiled pattern. With no dialect, the pattern is a plain string."""

    def __init__(self, pattern: str, dialect: Dialect | None) -> None:
        self._classes = ""  # the class of each code point
        self._nullable = not pattern
        self._on_text: str | None = None  # the pattern over characters, if it has few ranges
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

    def replace_all(self, text: str, content: str) -> str | None:
        """The text with `content` for each match, or None where that needs `spans`."""
        if self._on_text is None or self._nullable:
            return None
        return re.sub(self._on_text, content.replace("\\", r"\\"), text)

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
        tree = parse(pattern, dialect)
        self._nullable = tree.nullable
        sets = list(dict.fromkeys(tree.sets()))
        starts = edges(sets)
        inside = np.array([contains(members, starts) for members in [0, *sets]])
        classes, numbers = np.unique(inside, axis=1, return_inverse=True)
        if classes.shape[1] > 1024:
            raise UnsupportedError(f"the regex {pattern!r} tells over 1024 kinds of character apart")
        narrow = numbers.ravel().astype("u1" if classes.shape[1] <= 256 else "<u2")
        self._table = narrow.repeat(np.diff(starts, append=SIZE))
        self._classes = _as_text(self._table)
        if len(starts) <= _FEW_RANGES:
            spans = np.stack([starts, np.append(starts[1:], SIZE) - 1], axis=1)
            on_text = {members: any_of(spans[row]) for members, row in zip(sets, inside[1:], strict=True)}
            self._on_text = _source(tree, on_text, itertools.count())
        spelled = {}
        for members, row in zip(sets, classes[1:], strict=True):
            spelled[members] = any_of((number, number) for number in np.flatnonzero(row))
        return _source(tree, spelled, itertools.count())


def _source(node: Node, spelled: dict[CharSet, str], groups: Iterator[int]) -> str:
    """The node in the syntax of `re`, as one item that a repeat may follow."""
    if node.kind == "set":
        return spelled[node.members]
    inner = ("|" if node.kind == "choice" else "").join(
        [_source(it, spelled, groups) for it in node.children]
    )
    if node.kind == "repeat":
        return f"(?:{inner}{{{node.least},{node.most or ''}}}{'?' * node.lazy})"
    if node.kind in ("ahead", "behind"):
        return f"(?:(?{'<' * (node.kind == 'behind')}{'!' if node.negated else '='}{inner}))"
    if node.kind == "atomic" and not NATIVE_ATOMIC:
        name = f"g{next(groups)}"  # a look-ahead never gives back what it has matched
        return f"(?:(?=(?P<{name}>{inner}))(?P={name}))"
    return f"(?>{inner})" if node.kind == "atomic" else f"(?:{inner})"


def _as_text(numbers: NDArray[Any]) -> str:
    # Naming a codec such as "utf-16-le" would import its module in the middle of a call.
    decode = codecs.latin_1_decode if numbers.itemsize == 1 else codecs.utf_16_le_decode
    return decode(numbers.data)[0]


@functools.lru_cache(maxsize=32)
def compiled(pattern: str, dialect: Dialect | None) -> Regex:
    return Regex(pattern, dialect)

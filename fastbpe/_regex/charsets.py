"""Sets of characters at Unicode 16, as integers with a bit per code point."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from fastbpe._unicode import ranges, script
from fastbpe._unicode.tables import SCRIPTS

if TYPE_CHECKING:
    from numpy.typing import NDArray

CharSet = int
SIZE = 0x110000
EVERYTHING = (1 << SIZE) - 1
ASCII = (1 << 0x80) - 1

_LONG_NAMES = {
    "Letter": "L",
    "Uppercase_Letter": "Lu",
    "Lowercase_Letter": "Ll",
    "Mark": "M",
    "Number": "N",
    "Punctuation": "P",
    "Symbol": "S",
    "Separator": "Z",
}
_CATEGORIES = {"L": "ultmo", "M": "nce", "N": "dlo", "P": "cdseifo", "S": "mcko", "Z": "slp", "C": "cfon"}


def single(char: str) -> CharSet:
    return 1 << ord(char)


def between(first: str, last: str) -> CharSet:
    return (2 << ord(last)) - (1 << ord(first))


def _as_bytes(members: CharSet) -> NDArray[np.uint8]:
    """The last byte is always zero."""
    return np.frombuffer(members.to_bytes(members.bit_length() // 8 + 2, "little"), np.uint8)


def contains(members: CharSet, points: NDArray[np.int64]) -> NDArray[np.bool_]:
    return np.asarray(_as_bytes(members).take(points >> 3, mode="clip") >> (points & 7) & 1, bool)


def edges(sets: Iterable[CharSet]) -> NDArray[np.int64]:
    """The first code point of each range within which none of the sets begins or ends."""
    changes = 1
    for members in sets:
        changes |= members ^ members << 1
    return np.flatnonzero(np.unpackbits(_as_bytes(changes & EVERYTHING), bitorder="little").view(bool))


def _from_ranges(spans: Iterable[tuple[int, int]]) -> CharSet:
    mask = np.zeros(SIZE, np.uint8)
    for first, last in spans:
        mask[first : last + 1] = 1
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


@functools.cache
def _categories(*names: str) -> CharSet:
    return _from_ranges(ranges(*names))


def named(name: str) -> CharSet | None:
    """The set of \\p{name}: a general category or a script. None if we have no table for it."""
    if name in SCRIPTS:
        return _from_ranges(script(name))
    name = _LONG_NAMES.get(name, name)
    known = len(name) <= 2 and name[:1] in _CATEGORIES and name[1:] in _CATEGORIES[name[0]]
    return _categories(name) if known or name == "White_Space" else None


def shorthand(letter: str) -> CharSet:
    """The set of \\d or \\s."""
    return _categories("Nd" if letter == "d" else "White_Space")


def word(oniguruma: bool, bracketed: bool) -> CharSet:
    """The set of \\w. Oniguruma's lacks the joiners, and outside a class has the numbers of Latin-1."""
    members = _categories("Word")
    if not oniguruma:
        return members
    return members & ~between("\u200c", "\u200d") | (0 if bracketed else sum(map(single, "²³¹¼½¾")))


def has_case(members: CharSet) -> bool:
    """Whether ignoring case could add to the set."""
    others = single("\u0345") | between("\u2160", "\u217f") | between("\u24b6", "\u24e9")
    return bool(members) and bool(members & (_categories("Lu", "Ll", "Lt") | others))


def fold_ascii(members: CharSet) -> CharSet:
    """The set with every other case of its ASCII letters, the long s and the Kelvin sign included."""
    for letter in "abcdefghijklmnopqrstuvwxyz":
        cases = sum(map(single, letter + letter.upper() + {"s": "\u017f", "k": "\u212a"}.get(letter, "")))
        if members & cases:
            members |= cases
    return members

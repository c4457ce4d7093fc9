"""The symbols that an automaton reads, one for each byte of a window.

Characters that no set in the patterns tells apart share a symbol, which stands at their first byte. Their
other bytes have a symbol that is skipped, except by a step after ByteLevel, to which each is a character.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from fastbpe._core.automaton import BARRIER_BYTE, SEPARATOR_BYTE
from fastbpe._regex.automaton.machine import Numbering, OutOfReach, firsts
from fastbpe._regex.charsets import SIZE, CharSet, contains, edges
from fastbpe._vocabulary.alphabet import ALPHABET

if TYPE_CHECKING:
    from fastbpe._regex.automaton.machine import Table

BARRIER, SEPARATOR = 0, 1  # both end a text. A separator is then dropped
_INNER_BYTES = np.arange(0x80, 0xC0)
# The least code point with each first byte.
_LEAST_POINTS = np.r_[0:0x80, 0x80:0x800:0x40, 0x800, 0x1000:0x10000:0x1000, 0x10000, 0x40000:SIZE:0x40000]
_FIRST_BYTES = np.r_[0:0x80, 0xC2:0xF5]


class Alphabet:
    def __init__(self, sets: Iterable[CharSet], byte_sets: Iterable[CharSet], space: str) -> None:
        """`byte_sets` are those of the steps after ByteLevel. The others see `space` for a space."""
        distinct, spelled = list(dict.fromkeys(sets)), list(dict.fromkeys(byte_sets))
        starts = np.sort(np.r_[edges(distinct), _LEAST_POINTS])
        points = np.where(starts == 32, ord(space), starts)
        leads = _FIRST_BYTES[_LEAST_POINTS.searchsorted(starts, "right") - 1]
        shown = np.array([ord(char) for char in ALPHABET])[np.r_[_INNER_BYTES, leads]]

        # A row for the barrier, the separator, each continuation byte, and each range of characters.
        kinds = np.repeat(np.arange(4, dtype=np.uint8), [1, 1, len(_INNER_BYTES), len(starts)])
        rows = np.zeros((len(kinds), 1 + len(distinct) + len(spelled)), np.uint8)
        rows[:, 0] = kinds
        for column, members in enumerate(distinct, 1):
            rows[-len(starts) :, column] = contains(members, points)
        for column, members in enumerate(spelled, 1 + len(distinct)):
            rows[2:, column] = contains(members, shown)
        symbols = Numbering()(rows)
        if symbols.max() > 255:
            raise OutOfReach
        kept = rows[firsts(symbols)]
        self.size = len(kept)
        self.continues: Table = kept[:, 0] == 2
        keys = [*((it, False) for it in distinct), *((it, True) for it in spelled)]
        self._members: dict[tuple[CharSet, bool], Table] = dict(zip(keys, kept.T[1:] > 0, strict=True))

        self.by_point = symbols[-len(starts) :].astype(np.uint8).repeat(np.diff(starts, append=SIZE))
        self.by_byte = np.zeros(256, np.uint8)  # but for the first byte of a wider character
        self.by_byte[:0x80], self.by_byte[_INNER_BYTES] = self.by_point[:0x80], symbols[kinds == 2]
        self.by_byte[[BARRIER_BYTE, SEPARATOR_BYTE]] = BARRIER, SEPARATOR

    def members(self, members: CharSet, spelled: bool) -> Table:
        """Whether each symbol is in one of the sets."""
        return self._members[members, spelled]

"""Finds safe cuts: positions where a text's ids are provably those of its left part and then of the rest.

Cuts are dense at the end of a text, where the next prompt is likely to differ, and thin out before it.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from fastbpe._core.texts import Texts
from fastbpe._encoding.aligned import character_starts
from fastbpe._encoding.normal_forms import normal_check
from fastbpe._encoding.normalizers import normalize_text

if TYPE_CHECKING:
    from fastbpe._encoding.router import Ids, Router
    from fastbpe._encoding.selection import Selection
    from fastbpe._vocabulary.vocabulary import Vocabulary

_NEAREST, _FARTHEST = 16, 1024  # the least and the most characters from one cut to the next
_NEVER_COMPOSE = ' \n\t,.!?:;()"，。、；：！？'  # none of these composes with a combining mark after it


class Cutter:
    """Encodes a text in parts, between safe cuts. This base finds none, which suits any vocabulary."""

    reach = 1  # how many characters after a cut decide that it is safe
    # Whether the start of a text is special, as where a space is put there. A part is then encoded with the
    # character before it, and that character's own ids, which include the prefix, are dropped.
    overlaps = False

    def __init__(self, router: Router, selection: Selection) -> None:
        self.router = router
        self.selection = selection

    def encode(self, text: str, known: int, count: int) -> tuple[Ids, list[tuple[int, int]]]:
        """Encodes what follows a known prefix. Returns those ids, and a mark for each safe cut among them.

        A mark `(known, count)` says that every text with the same first `known` characters has the same
        first `count` ids. Its cut lies `reach` characters before `known`.
        """
        start = known - self.reach if known else 0
        overlap = int(self.overlaps and start > 0)
        start -= overlap
        rest = text[start:]
        bounds = [overlap, *reversed([cut for cut in self._cuts(rest) if cut > overlap]), len(rest)]
        if self.overlaps:
            ids, ends = self._encode_overlapping(rest, bounds)
        else:
            ids, ends = self._encode([rest[a:b] for a, b in pairwise(bounds)])
        start += self.reach
        return ids, [(start + bounds[i], count + ends[i]) for i in range(1, len(bounds) - 1)]

    def _encode(self, parts: list[str]) -> tuple[Ids, list[int]]:
        ids, offsets = self.router.encode_flat(Texts(parts), self.selection, 0, (), ())
        return ids, offsets.tolist()

    def _encode_overlapping(self, text: str, bounds: list[int]) -> tuple[Ids, list[int]]:
        parts: list[str] = []
        for start, end in pairwise(bounds):
            parts += (text[start - 1], text[start - 1 : end]) if start else ("", text[:end])
        ids, offsets = self._encode(parts)
        runs, ends = [], [0]
        for i in range(0, len(parts), 2):
            runs.append(ids[2 * offsets[i + 1] - offsets[i] : offsets[i + 2]])
            ends.append(ends[-1] + len(runs[-1]))
        return np.concatenate(runs), ends

    def _cuts(self, text: str) -> Iterator[int]:
        """The chosen cuts, from the last to the first."""
        cut_before, size = self._finder(text), len(text)
        position = size - self.reach
        while position > 0 and (cut := cut_before(position)):
            yield cut
            step = (size - cut) >> 1
            position = cut - (_NEAREST if step < _NEAREST else step if step < _FARTHEST else _FARTHEST)

    def _finder(self, text: str) -> Callable[[int], int]:
        """A function that gives the last safe cut at or before a position, or 0."""
        return lambda position: 0


class WordCutter(Cutter):
    """Uses the scanner's safe cuts, for a vocabulary whose texts reach the engine unchanged."""

    def __init__(self, router: Router, selection: Selection) -> None:
        super().__init__(router, selection)
        plan = router.plan
        self.overlaps = plan.prefix != "never" or not all(step.normal_form for step in plan.rewrite)

    def _finder(self, text: str) -> Callable[[int], int]:
        cut_before, rules = self.router.engine.cut_before, self.selection.rules
        return lambda position: cut_before(text, position, rules)


class NormalizedWordCutter(WordCutter):
    """Uses a scanner's cut only if normalizing leaves the characters on both sides unchanged and adjacent."""

    def __init__(self, router: Router, selection: Selection, vocabulary: Vocabulary) -> None:
        super().__init__(router, selection)
        self._checks = [normal_check(step.normal_form) for step in router.plan.rewrite if step.normal_form]
        self._safe_after_cut = frozenset(filter(self._is_stable, _NEVER_COMPOSE))
        texts = {token.text for token in vocabulary.added}
        texts |= {normalize_text(vocabulary.normalizer, t.text) for t in vocabulary.added if t.normalized}
        spaced = [vocabulary.model.unmarked(text) for text in texts]
        cuttable = (text for text in spaced if not self._safe_after_cut.isdisjoint(text))
        self._pairs_in_tokens = {
            a + b for text in cuttable for a, b in pairwise(text) if b in self._safe_after_cut
        }
        # Normalizers start afresh after an added token, which one character of overlap cannot show.
        self._token_ends = {text[-1:] for text in spaced} if self.overlaps else set()

    def _is_stable(self, char: str) -> bool:
        """Whether a character survives normalization, and never joins or passes the one before it."""
        return char.isascii() or (
            not unicodedata.combining(char) and all(check.passes("a" + char) for check in self._checks)
        )

    def _finder(self, text: str) -> Callable[[int], int]:
        candidate = super()._finder(text)

        def cut_before(position: int) -> int:
            while cut := candidate(position):
                left, right = text[cut - 1], text[cut]
                if (
                    right in self._safe_after_cut
                    and left not in self._token_ends
                    and left + right not in self._pairs_in_tokens
                    and self._is_stable(left)
                ):
                    break
                position = cut - 1
            return cut

        return cut_before


class TokenCutter(Cutter):
    """Cuts before added tokens that are matched ahead of normalization, since no step looks across one."""

    def __init__(self, router: Router, selection: Selection, vocabulary: Vocabulary) -> None:
        super().__init__(router, selection)
        self.reach = max(len(token.text) for token in vocabulary.added)

    def _finder(self, text: str) -> Callable[[int], int]:
        assert self.selection.early is not None
        try:
            data = text.encode()
        except UnicodeEncodeError:
            return super()._finder(text)
        starts = np.searchsorted(character_starts(data), [row[0] for row in self.selection.early.find(data)])
        # A match that starts with swallowed white space depends on text beyond the reach.
        cuts = [0, *(start for start in starts.tolist() if not text[start].isspace())]

        def cut_before(position: int) -> int:
            while cuts[-1] > position:
                cuts.pop()
            return cuts[-1]

        return cut_before


def cutter_for(router: Router, selection: Selection, vocabulary: Vocabulary) -> Cutter:
    """The Cutter that finds the most cuts. `vocabulary` is the one that the selection was made from."""
    plan, mark = router.plan, vocabulary.model.space_mark
    if plan.scanner is not None and not plan.rewrite:
        return WordCutter(router, selection)
    if plan.scanner is not None and all(s.normal_form or s.changes_only_spaces(mark) for s in plan.rewrite):
        return NormalizedWordCutter(router, selection, vocabulary)
    early = [token for token in vocabulary.added if not token.normalized]
    swallows_tokens = any(t.rstrip for t in early) and any(t.text[0].isspace() for t in early)
    if selection.early is None or swallows_tokens or any(token.single_word for token in early):
        return Cutter(router, selection)
    return TokenCutter(router, selection, vocabulary)

"""Finds places where a text's ids are provably those of its left part and then of the rest.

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
from fastbpe._vocabulary.steps import Normalize, Normalizer, Prepend, Replace

if TYPE_CHECKING:
    from fastbpe._encoding.router import Ids, Router
    from fastbpe._encoding.selection import Selection
    from fastbpe._vocabulary.vocabulary import Vocabulary

_NEAREST, _FARTHEST = 16, 1024  # the characters from one cut to the next
_NEVER_COMPOSE = ' \n\t,.!?:;()"，。、；：！？'  # no mark after one of these makes another character of it


class Cutter:
    """This base finds no cuts, which is right for any vocabulary."""

    reach = 1  # how many characters after a cut decide that it is safe
    # Whether the start of a text is special, as where a space is put there. A part is then encoded with the
    # character before it, and that character's own ids, which include the prefix, are dropped.
    overlaps = False

    def __init__(self, pipeline: Router, selection: Selection) -> None:
        self.pipeline = pipeline
        self.selection = selection

    def encode(self, text: str, known: int, count: int) -> tuple[Ids, list[tuple[int, int]]]:
        """The ids of a text after the mark (known, count), and the marks among them."""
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
        ids, offsets = self.pipeline.encode_flat(Texts(parts), self.selection, 0, (), ())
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
        """From the last to the first."""
        cut_before, size = self._finder(text), len(text)
        position = size - self.reach
        while position > 0 and (cut := cut_before(position)):
            yield cut
            step = (size - cut) >> 1
            position = cut - (_NEAREST if step < _NEAREST else step if step < _FARTHEST else _FARTHEST)

    def _finder(self, text: str) -> Callable[[int], int]:
        """Gives the last cut at or before a position, or 0."""
        return lambda position: 0


class WordCutter(Cutter):
    """The scanner's safe cuts, where the engine sees the text as it is."""

    def __init__(self, pipeline: Router, selection: Selection) -> None:
        super().__init__(pipeline, selection)
        plan = pipeline.plan
        self.overlaps = plan.prefix != "never" or not all(isinstance(s, Normalize) for s in plan.rewrite)

    def _finder(self, text: str) -> Callable[[int], int]:
        cut_before, rules = self.pipeline.engine.cut_before, self.selection.rules
        return lambda position: cut_before(text, position, rules)


class NormalizedWordCutter(WordCutter):
    """Those of the scanner's cuts whose two characters are the same, and neighbours, once normalized."""

    def __init__(self, pipeline: Router, selection: Selection, vocabulary: Vocabulary) -> None:
        super().__init__(pipeline, selection)
        self._checks = [normal_check(s.form) for s in pipeline.plan.rewrite if isinstance(s, Normalize)]
        self._rights = frozenset(filter(self._is_stable, _NEVER_COMPOSE))
        texts = {token.text for token in vocabulary.added}
        texts |= {normalize_text(vocabulary.normalizer, t.text) for t in vocabulary.added if t.normalized}
        spaced = [vocabulary.model.unmarked(text) for text in texts]
        self._glued = {a + b for text in spaced for a, b in pairwise(text) if b in self._rights}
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
                    right in self._rights
                    and left not in self._token_ends
                    and left + right not in self._glued
                    and self._is_stable(left)
                ):
                    break
                position = cut - 1
            return cut

        return cut_before


class TokenCutter(Cutter):
    """Cuts before the added tokens that are found first of all: no step of any vocabulary crosses them."""

    def __init__(self, pipeline: Router, selection: Selection, vocabulary: Vocabulary) -> None:
        super().__init__(pipeline, selection)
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


def cutter_for(pipeline: Router, selection: Selection, vocabulary: Vocabulary) -> Cutter:
    """`vocabulary` is the one that the selection was made from."""
    plan = pipeline.plan
    if plan.scanner is not None and not plan.rewrite:
        return WordCutter(pipeline, selection)
    if plan.scanner is not None and all(_is_local(s, vocabulary.model.space_mark) for s in plan.rewrite):
        return NormalizedWordCutter(pipeline, selection, vocabulary)
    early = [token for token in vocabulary.added if not token.normalized]
    swallows_tokens = any(t.rstrip for t in early) and any(t.text[0].isspace() for t in early)
    if selection.early is None or swallows_tokens or any(token.single_word for token in early):
        return Cutter(pipeline, selection)
    return TokenCutter(pipeline, selection, vocabulary)


def _is_local(step: Normalizer, mark: str | None) -> bool:
    """Whether a step is a normal form, or only adds, drops or respells spaces."""
    if isinstance(step, Replace):
        return not step.regex and {step.pattern, step.content} == {" ", mark}
    return not isinstance(step, Prepend) or step.text in (" ", mark)

"""Applies SentencePiece's precompiled rules, as that library does and as tokenizers does."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastbpe._encoding.aligned import AlignedText, Edit, edited
from fastbpe._encoding.charsmap import CharsMap
from fastbpe._util.lazy import require
from fastbpe._vocabulary.steps.normalizers import Precompiled

_WHOLE_GRAPHEME = 6  # bytes. tokenizers looks up a longer one character by character


@functools.lru_cache(8)
def rules_of(step: Precompiled) -> Callable[[AlignedText], AlignedText]:
    rules = CharsMap(step.charsmap)
    if step.by_grapheme:
        graphemes = require("regex", None, "a tokenizer.json's Precompiled normalizer").compile(r"\X")
        return functools.partial(_by_grapheme, rules, graphemes)
    protected = re.compile("|".join(map(re.escape, sorted(step.protected, key=len, reverse=True))) or "(?!)")
    return functools.partial(_by_longest_match, rules, protected)


def _by_longest_match(rules: CharsMap, protected: re.Pattern[str], section: AlignedText) -> AlignedText:
    matches = list(_outside(rules, protected, section.text))
    result = edited(section, ((start, end, new, [start] * len(new)) for start, end, new in matches))
    if matches and section.spans is not None and result.spans is not None and result.text:
        # A character reaches to the next one's start: it takes in deleted text, and may itself be empty.
        result.spans[:, 1] = np.append(result.spans[1:, 0], section.spans[-1, 1])
    return result


def _outside(rules: CharsMap, protected: re.Pattern[str], text: str) -> Iterator[tuple[int, int, str]]:
    """The matches outside user-defined pieces. Of the two, that which starts first wins."""
    done = 0
    while done < len(text):
        piece = protected.search(text, done)
        first, last = piece.span() if piece else (len(text), len(text))
        base, done = done, last
        for start, end, new in rules.matches(text[base : first + 64]):  # a rule may run into the piece
            if base + start < first:
                yield base + start, base + end, new
                done = base + end if base + end > first else last


def _by_grapheme(rules: CharsMap, graphemes: Any, section: AlignedText) -> AlignedText:
    text = section.text
    if not rules.matches(text):
        return section
    new: list[str] = []
    uses: list[int] = []  # how many old characters each new one takes the place of
    for grapheme in graphemes.findall(text):
        whole = len(grapheme.encode()) < _WHOLE_GRAPHEME and rules.first_rule(grapheme) is not None
        for old in [grapheme] if whole else grapheme:
            found = rules.first_rule(old)
            part = old if found is None else found
            new.append(part)
            uses += [1] * min(len(old), len(part)) + [0] * (len(part) - len(old))
            if uses and len(part) < len(old):
                uses[-1] += len(old) - len(part)
    counts = np.array(uses, np.int64)
    edit: Edit = 0, len(text), "".join(new), (np.cumsum(counts) - np.maximum(counts, 1)).tolist()
    return edited(section, [edit])

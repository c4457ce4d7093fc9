"""Runs pre-tokenizers, which split a section into words."""

from __future__ import annotations

from codecs import utf_32_le_decode, utf_32_le_encode
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import numpy as np

from fastbpe._core.automaton import BARRIER_BYTE, DROP, START, Splits
from fastbpe._encoding.aligned import AlignedText, character_starts, cut_up
from fastbpe._util.lazy import deferred
from fastbpe._vocabulary.alphabet import spell
from fastbpe._vocabulary.steps import PreTokenizer, Split

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from fastbpe import _regex
    from fastbpe._regex import Regex, automaton
else:
    _regex = deferred("fastbpe._regex")
    automaton = deferred("fastbpe._regex.automaton")

Segment = tuple[int, int, bool]  # start, end, and whether it is a delimiter


def splitter_of(split: Split) -> Splits | Regex:
    """Call it first at loading: it imports, and refuses what neither engine can run."""
    splits = automaton.compile_splits((split,))
    return splits or _regex.compiled(split.pattern, split.dialect if split.regex else None)


def gives_spelled_bytes(steps: Sequence[PreTokenizer]) -> bool:
    """Whether the words come out in GPT-2's byte alphabet. They do only if a later step had to see it."""
    return any(step.spells_bytes for step in steps[:-1])


def pre_tokenize(steps: Sequence[PreTokenizer], section: AlignedText) -> AlignedText:
    text = _Text(section)
    for number, step in enumerate(steps, 1):
        if not text.section.text:
            break
        step.pre_tokenize(text)
        if step.spells_bytes and number < len(steps):
            text.spell_bytes()
    return text.section


class _Text:
    """The operations of SplitText, on one section."""

    def __init__(self, section: AlignedText) -> None:
        self.section = section

    def split(self, split: Split) -> None:
        text, spans, lengths, _ = self.section
        splitter = splitter_of(split)
        if isinstance(splitter, Splits):
            marks = _mark_by_automaton(splitter, self.section)
        else:
            marks = _mark_by_regex(splitter, split, cut_up(splitter.subject(text), lengths or [len(text)]))
        kept = marks != DROP
        if not kept.all():
            text = utf_32_le_decode(np.frombuffer(utf_32_le_encode(text)[0], "<u4")[kept].data)[0]
            marks, spans = marks[kept], None if spans is None else spans[kept]
        self.section = AlignedText(
            text, spans, np.diff(np.flatnonzero(marks == START), append=len(text)).tolist()
        )

    def mark_spaces(self, mark: str) -> None:
        self.section = self.section._replace(text=self.section.text.replace(" ", mark))

    def prefix_words(self, mark: str, only_first: bool) -> None:
        words, spans = self.section.words(), self.section.spans
        starts = []
        for i, start in enumerate(list(accumulate(map(len, words), initial=0))[:-1]):
            if only_first and (spans is None or spans[start, 0] > 0):
                break
            if not words[i].startswith(mark):
                words[i] = mark + words[i]
                starts.append(start)
        if spans is not None and starts:
            spans = np.insert(spans, starts, spans[starts], axis=0)
        self.section = AlignedText("".join(words), spans, list(map(len, words)))

    def spell_bytes(self) -> None:
        data, spans = self.section.text.encode(), self.section.spans
        if spans is not None:
            spans = np.repeat(spans, np.diff(character_starts(data)), axis=0)
        self.section = AlignedText(spell(data), spans, [len(word.encode()) for word in self.section.words()])


def _mark_by_automaton(splits: Splits, section: AlignedText) -> NDArray[np.uint8]:
    """A mark for each character."""
    data = section.text.encode()
    units = np.frombuffer(data, np.uint8)
    if section.lengths is not None:
        units = np.insert(units, character_starts(data)[np.cumsum(section.lengths)], BARRIER_BYTE)
    return splits.marks(units.tobytes()).compress((units & 0xC0 != 0x80) & (units != BARRIER_BYTE))


def _mark_by_regex(regex: Regex, split: Split, words: list[str]) -> NDArray[np.uint8]:
    """The same marks, for words that are the regex's subjects."""
    marks, position = np.zeros(sum(map(len, words)) + 1, np.uint8), 0
    for word in words:
        own = marks[position:]
        segments = _segments(regex.spans(word), len(word), split.invert)
        own[[0, *(right[0] for left, right in pairwise(segments) if not split.joins(left[2], right[2]))]] = (
            START
        )
        for start, end, delimiter in segments if split.behavior == "Removed" else ():
            if delimiter:
                own[start:end] = DROP
        position += len(word)
    return marks[:-1]


def _segments(matches: Iterable[tuple[int, int]], length: int, invert: bool) -> list[Segment]:
    segments = []
    done = 0
    for start, end in matches:
        if done < start:
            segments.append((done, start, invert))
        segments.append((start, end, not invert))
        done = end
    return [*segments, (done, length, invert)] if done < length else segments

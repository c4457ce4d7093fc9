"""Runs pre-tokenizers, which split a section into words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice, pairwise

import numpy as np

from fastbpe._encoding.aligned import AlignedText, character_starts, cut_up
from fastbpe._regex import Regex, compiled
from fastbpe._vocabulary.alphabet import spell
from fastbpe._vocabulary.steps import PreTokenizer, Split
from fastbpe._vocabulary.steps.pre_tokenizers import Behavior

Segment = tuple[int, int, bool]  # start, end, and whether it is a match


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


def pre_tokenize_gradually(
    steps: Sequence[PreTokenizer], section: AlignedText, batch: int
) -> Iterator[AlignedText]:
    """The same words in parts, for a caller who may stop early.

    A part has `batch` of the first step's matches. If that step does more than isolate or remove them, there
    is only one part.
    """
    first = steps[0].as_split if steps and not steps[0].rewrites_text else None
    if first is None or first.behavior not in ("Isolated", "Removed"):
        yield pre_tokenize(steps, section)
        return
    regex = _regex_of(first)
    matches = regex.spans(regex.subject(section.text))
    done = 0
    while done < len(section.text):
        found = [(start - done, end - done) for start, end in islice(matches, batch)]
        length = found[-1][1] if len(found) == batch else len(section.text) - done
        words = _WordCollector(first)
        words.add(found, length)
        yield pre_tokenize(steps[1:], words.cut(section.cut(done, done + length)))
        done += length


def _regex_of(split: Split) -> Regex:
    return compiled(split.pattern, split.dialect if split.regex else None)


class _Text:
    """The operations of SplitText, on one section."""

    def __init__(self, section: AlignedText) -> None:
        self.section = section

    def split(self, split: Split) -> None:
        section, regex = self.section, _regex_of(split)
        subject = regex.subject(section.text)
        keeps_matches, words = split.keeps_matches, _WordCollector(split)
        for word in [subject] if section.lengths is None else cut_up(subject, section.lengths):
            if keeps_matches and (tiles := regex.tiles(word)) is not None:
                words.lengths += tiles
                words.position += len(word)
            else:
                words.add(regex.spans(word), len(word))
        self.section = words.cut(section)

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


class _WordCollector:
    """Gathers the words that a Split makes of a section, and the parts that it removes."""

    def __init__(self, split: Split) -> None:
        self.lengths: list[int] = []
        self.position = 0
        self._split = split
        self._kept = [0]  # starts and ends of what is not removed

    def add(self, matches: Iterable[tuple[int, int]], length: int) -> None:
        """Takes the next `length` characters, given the matches in them."""
        behavior = self._split.behavior
        for start, end, match in _merge(_segments(matches, length, self._split.invert), behavior):
            if match and behavior == "Removed":
                self._kept += self.position + start, self.position + end
            elif start < end:
                self.lengths.append(end - start)
        self.position += length

    def cut(self, section: AlignedText) -> AlignedText:
        bounds = [*self._kept, len(section.text)]
        kept = [slice(start, end) for start, end in zip(bounds[::2], bounds[1::2], strict=True)]
        spans = None if section.spans is None else np.concatenate([section.spans[part] for part in kept])
        return AlignedText("".join([section.text[part] for part in kept]), spans, self.lengths)


def _segments(matches: Iterable[tuple[int, int]], length: int, invert: bool) -> list[Segment]:
    segments = []
    done = 0
    for start, end in matches:
        if done < start:
            segments.append((done, start, invert))
        segments.append((start, end, not invert))
        done = end
    return [*segments, (done, length, invert)] if done < length else segments


def _merge(segments: list[Segment], behavior: Behavior) -> list[Segment]:
    if behavior in ("Isolated", "Removed"):
        return segments
    merged = segments[:1]
    for (*_, before), (start, end, match) in pairwise(segments):
        if behavior == "Contiguous":
            joins = before == match
        else:
            joins = before != match and match == (behavior == "MergedWithPrevious")
        if joins:
            start = merged.pop()[0]
        merged.append((start, end, match))
    return merged

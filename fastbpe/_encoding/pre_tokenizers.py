"""The pre-tokenizer steps, which cut a piece into words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice, pairwise

import numpy as np

from fastbpe._encoding.aligned import AlignedText, character_starts, cut_up
from fastbpe._regex import Regex, compiled
from fastbpe._unicode import NEWER_NUMBERS
from fastbpe._vocabulary.alphabet import spell
from fastbpe._vocabulary.patterns import GPT2
from fastbpe._vocabulary.steps import Behavior, ByteLevel, Digits, Metaspace, PreTokenizer, Split

_NUMERIC = r"[\p{N}" + "".join(f"{chr(first)}-{chr(last)}" for first, last in NEWER_NUMBERS) + "]"

Segment = tuple[int, int, bool]  # start, end, and whether it is a match


def as_split(step: PreTokenizer) -> Split | None:
    """The cutting that a step does, if any."""
    if isinstance(step, ByteLevel):
        return Split(GPT2) if step.use_regex else None
    if isinstance(step, Metaspace):
        return Split(step.mark, "MergedWithNext", regex=False) if step.split else None
    if isinstance(step, Digits):
        return Split(_NUMERIC, "Isolated" if step.individual else "Contiguous")
    return step


def regex_of(split: Split) -> Regex:
    return compiled(split.pattern, split.dialect if split.regex else None)


def spells_bytes(steps: Sequence[PreTokenizer]) -> bool:
    """Whether the words come out in ByteLevel's alphabet, which only steps after it need to see."""
    return any(isinstance(step, ByteLevel) for step in steps[:-1])


def pre_tokenize(steps: Sequence[PreTokenizer], piece: AlignedText) -> AlignedText:
    for i, step in enumerate(steps):
        if not piece.text:
            break
        if isinstance(step, Metaspace):
            piece = piece._replace(text=piece.text.replace(" ", step.mark))
            if step.prepend_scheme != "never":
                piece = _prefix_words(piece, step.mark, only_first=step.prepend_scheme == "first")
        elif isinstance(step, ByteLevel) and step.add_prefix_space:
            piece = _prefix_words(piece, " ", only_first=False)
        if split := as_split(step):
            piece = _split(piece, split)
        if isinstance(step, ByteLevel) and i < len(steps) - 1:
            piece = _spell_bytes(piece)
    return piece


def pre_tokenize_gradually(
    steps: Sequence[PreTokenizer], piece: AlignedText, batch: int
) -> Iterator[AlignedText]:
    """The same words, `batch` matches of the first step at a time if it can, for a caller who may stop."""
    first = steps[0] if steps else None
    if not (isinstance(first, Split) and first.behavior in ("Isolated", "Removed")):
        yield pre_tokenize(steps, piece)
        return
    regex = regex_of(first)
    matches = regex.spans(regex.subject(piece.text))
    done = 0
    while done < len(piece.text):
        found = [(start - done, end - done) for start, end in islice(matches, batch)]
        length = found[-1][1] if len(found) == batch else len(piece.text) - done
        cutter = _Cutter(first)
        cutter.add(found, length)
        yield pre_tokenize(steps[1:], cutter.cut(piece.cut(done, done + length)))
        done += length


def _prefix_words(piece: AlignedText, mark: str, only_first: bool) -> AlignedText:
    """Puts the mark before each word that lacks it; or only those from the start of the caller's text."""
    words, spans = piece.words(), piece.spans
    places = []
    for i, start in enumerate(list(accumulate(map(len, words), initial=0))[:-1]):
        if only_first and (spans is None or spans[start, 0] > 0):
            break
        if not words[i].startswith(mark):
            words[i] = mark + words[i]
            places.append(start)
    if spans is not None and places:
        spans = np.insert(spans, places, spans[places], axis=0)
    return AlignedText("".join(words), spans, list(map(len, words)))


def _spell_bytes(piece: AlignedText) -> AlignedText:
    data = piece.text.encode()
    spans = None if piece.spans is None else np.repeat(piece.spans, np.diff(character_starts(data)), axis=0)
    return AlignedText(spell(data), spans, [len(word.encode()) for word in piece.words()])


def _split(piece: AlignedText, split: Split) -> AlignedText:
    regex = regex_of(split)
    subject = regex.subject(piece.text)
    keeps_matches, cutter = split.keeps_matches, _Cutter(split)
    for word in [subject] if piece.lengths is None else cut_up(subject, piece.lengths):
        if keeps_matches and (tiles := regex.tiles(word)) is not None:
            cutter.lengths += tiles
            cutter.position += len(word)
        else:
            cutter.add(regex.spans(word), len(word))
    return cutter.cut(piece)


class _Cutter:
    """Gathers the words that a Split makes of a piece, and the parts that it removes."""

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

    def cut(self, piece: AlignedText) -> AlignedText:
        bounds = [*self._kept, len(piece.text)]
        kept = [slice(start, end) for start, end in zip(bounds[::2], bounds[1::2], strict=True)]
        spans = None if piece.spans is None else np.concatenate([piece.spans[part] for part in kept])
        return AlignedText("".join([piece.text[part] for part in kept]), spans, self.lengths)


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

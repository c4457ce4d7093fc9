"""The pre-tokenizer steps, which cut a piece into words."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

import numpy as np

from fastbpe._alphabet import spell
from fastbpe._encoding.pieces import Piece, character_starts, cut_up
from fastbpe._patterns import GPT2
from fastbpe._regex import Regex, compiled
from fastbpe._steps import Behavior, ByteLevel, Digits, Metaspace, PreTokenizer, Split
from fastbpe._unicode import NEWER_NUMBERS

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


def pre_tokenize(steps: Sequence[PreTokenizer], piece: Piece) -> Piece:
    for i, step in enumerate(steps):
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
        if not piece.text:
            break
    return piece


def _prefix_words(piece: Piece, mark: str, only_first: bool) -> Piece:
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
    return Piece("".join(words), spans, list(map(len, words)))


def _spell_bytes(piece: Piece) -> Piece:
    data = piece.text.encode()
    spans = None if piece.spans is None else np.repeat(piece.spans, np.diff(character_starts(data)), axis=0)
    return Piece(spell(data), spans, [len(word.encode()) for word in piece.words()])


def _split(piece: Piece, split: Split) -> Piece:
    regex = regex_of(split)
    subject = regex.subject(piece.text)
    keeps_matches = split.behavior == "Isolated" or (split.behavior == "Removed" and split.invert)
    lengths: list[int] = []
    removed: list[tuple[int, int]] = []
    position = 0
    for word in [subject] if piece.lengths is None else cut_up(subject, piece.lengths):
        tiles = regex.tiles(word) if keeps_matches else None
        if tiles is not None:
            lengths += tiles
        else:
            for start, end, match in _merge(
                _segments(regex.spans(word), len(word), split.invert), split.behavior
            ):
                if match and split.behavior == "Removed":
                    removed.append((position + start, position + end))
                elif start < end:
                    lengths.append(end - start)
        position += len(word)
    return _without(piece, removed)._replace(lengths=lengths)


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


def _without(piece: Piece, removed: list[tuple[int, int]]) -> Piece:
    if not removed:
        return piece
    bounds = [0, *(bound for span in removed for bound in span), len(piece.text)]
    kept = [slice(start, end) for start, end in zip(bounds[::2], bounds[1::2], strict=True)]
    spans = None if piece.spans is None else np.concatenate([piece.spans[part] for part in kept])
    return Piece("".join([piece.text[part] for part in kept]), spans)

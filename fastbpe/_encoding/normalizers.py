"""The normalizer steps. Characters are traced to their sources as tokenizers traces them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import repeat

from fastbpe._encoding.aligned import AlignedText, Edit, edited
from fastbpe._vocabulary.steps import Normalize, Normalizer, Prepend, Replace, Squeeze


def normalize_text(steps: Iterable[Normalizer], text: str) -> str:
    return normalize(steps, AlignedText(text)).text


def normalize(steps: Iterable[Normalizer], piece: AlignedText, sentencepiece: bool = False) -> AlignedText:
    """With `sentencepiece`, a prefix comes from the empty span before the text, not its first character."""
    for step in steps:
        if not piece.text:
            break
        if isinstance(step, Normalize):
            from fastbpe._encoding.normal_forms import normal_edits

            piece = edited(piece, normal_edits(step.form, piece.text, piece.spans is not None))
        elif isinstance(step, Prepend):
            piece = edited(piece, [(0, 0, step.text, repeat(-1 if sentencepiece else 0, len(step.text)))])
        elif isinstance(step, Replace):
            piece = replace(step, piece)
        else:
            piece = _squeeze(step, piece)
    return piece


def replace(step: Replace, piece: AlignedText) -> AlignedText:
    if (
        not step.regex
        and step.pattern
        and (piece.spans is None or len(step.pattern) == len(step.content) == 1)
    ):
        return AlignedText(piece.text.replace(step.pattern, step.content), piece.spans)
    from fastbpe._regex import compiled

    regex = compiled(step.pattern, "tokenizers" if step.regex else None)
    matches = regex.spans(regex.subject(piece.text))
    return edited(piece, ((a, b, step.content, repeat(b - 1, len(step.content))) for a, b in matches))


def _squeeze(step: Squeeze, piece: AlignedText) -> AlignedText:
    end = len(piece.text.rstrip(" " + step.mark))
    piece = piece.cut(min(end, len(piece.text) - len(piece.text.lstrip(" "))), end)
    runs = [match.span() for match in re.finditer("  +", piece.text)]
    if piece.spans is not None:  # the space that stays stands for its whole run
        spans = piece.spans.copy()
        for start, end in runs:
            spans[start, 1] = spans[end - 1, 1]
        piece = AlignedText(piece.text, spans)
    edits: Iterator[Edit] = ((start + 1, end, "", ()) for start, end in runs)
    return edited(piece, edits)

"""Runs normalizers. Characters are traced to their sources as tokenizers traces them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import repeat
from typing import TYPE_CHECKING

from fastbpe._encoding.aligned import AlignedText, aligned_text, edited
from fastbpe._encoding.normal_forms import normal_edits
from fastbpe._util.lazy import deferred
from fastbpe._vocabulary.steps import Normalizer
from fastbpe._vocabulary.steps.normalizers import Decomposition, Form, Precompiled

if TYPE_CHECKING:
    from fastbpe import _regex
    from fastbpe._encoding import character_rules, precompiled
else:
    _regex = deferred("fastbpe._regex")
    character_rules = deferred("fastbpe._encoding.character_rules")
    precompiled = deferred("fastbpe._encoding.precompiled")


def prepare(steps: Iterable[Normalizer]) -> None:
    """Runs each step once, so that its imports and its errors come at loading."""
    for step in steps:
        if not step.normal_form:
            normalize([step], aligned_text("a", aligned=True))


def normalize_text(steps: Iterable[Normalizer], text: str) -> str:
    return normalize(steps, AlignedText(text)).text


def normalize(steps: Iterable[Normalizer], section: AlignedText, sentencepiece: bool = False) -> AlignedText:
    """With `sentencepiece`, a prefix comes from the empty span before the text, not its first character."""
    text = _Text(section, -1 if sentencepiece else 0)
    for step in steps:
        if not text.section.text:
            break
        step.normalize(text)
    return text.section


def replaced(section: AlignedText, pattern: str, content: str, regex: bool) -> AlignedText:
    if not regex and pattern and (section.spans is None or len(pattern) == len(content) == 1):
        return AlignedText(section.text.replace(pattern, content), section.spans)
    finder = _regex.compiled(pattern, "tokenizers" if regex else None)
    if section.spans is None and (text := finder.replace_all(section.text, content)) is not None:
        return AlignedText(text)
    matches = finder.spans(finder.subject(section.text))
    return edited(section, ((start, end, content, repeat(end - 1, len(content))) for start, end in matches))


class _Text:
    """The operations of NormalizedText, on one section."""

    def __init__(self, section: AlignedText, prefix_source: int) -> None:
        self.section = section
        self._prefix_source = prefix_source

    def to_normal_form(self, form: Form) -> None:
        section = self.section
        self.section = edited(section, normal_edits(form, section.text, section.spans is not None))

    def decompose(self, form: Decomposition) -> None:
        self.section = character_rules.decompose(self.section, form)

    def lowercase(self) -> None:
        self.section = character_rules.lowercase(self.section)

    def rewrite_each(self, characters: str, template: str) -> None:
        self.section = character_rules.rewrite_each(self.section, characters, template)

    def apply_rules(self, step: Precompiled) -> None:
        self.section = precompiled.rules_of(step)(self.section)

    def prepend(self, prefix: str) -> None:
        self.section = edited(self.section, [(0, 0, prefix, repeat(self._prefix_source, len(prefix)))])

    def replace(self, pattern: str, content: str, regex: bool) -> None:
        self.section = replaced(self.section, pattern, content, regex)

    def strip(self, front: str, back: str) -> None:
        text = self.section.text
        end = len(text.rstrip(back))
        self.section = self.section.cut(min(end, len(text) - len(text.lstrip(front))), end)

    def collapse_spaces(self) -> None:
        text, spans = self.section.text, self.section.spans
        runs = [match.span() for match in re.finditer("  +", text)]
        if spans is not None:  # the space that stays stands for its whole run
            spans = spans.copy()
            for start, end in runs:
                spans[start, 1] = spans[end - 1, 1]
        self.section = edited(AlignedText(text, spans), ((start + 1, end, "", ()) for start, end in runs))

"""Normalizers that go character by character, at the Unicode versions of tokenizers and not Python's."""

from __future__ import annotations

import functools
import re
import unicodedata
from codecs import utf_32_le_decode, utf_32_le_encode
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from fastbpe._encoding.aligned import AlignedText, Edit, edited
from fastbpe._encoding.normal_forms import LONG_RANGE, traced
from fastbpe._unicode import Range, any_of
from fastbpe._unicode.normalizer_tables import LOWERCASE, SETS
from fastbpe._unicode.tables import NORMALIZATION
from fastbpe._vocabulary.steps.normalizers import Decomposition

if TYPE_CHECKING:
    from numpy.typing import NDArray


def _ranges(listed: str) -> Iterator[Range]:
    for span in listed.split():
        first, last = span.split("-")
        yield int(first, 16), int(last, 16)


@functools.cache
def _set(name: str) -> re.Pattern[str]:
    return re.compile(any_of(_ranges(SETS[name])))


def rewrite_each(section: AlignedText, name: str, template: str) -> AlignedText:
    if section.spans is None:
        return AlignedText(_set(name).sub(template.format(r"\g<0>"), section.text))
    found = ((match.start(), template.format(match[0])) for match in _set(name).finditer(section.text))
    return edited(section, ((i, i + 1, new, [i] * len(new)) for i, new in found))


@functools.cache
def _case_shifts() -> NDArray[np.int32]:
    """By code point, what to add for its lower case. No letter above the first two planes has one."""
    table = np.zeros(0x20000, np.int32)
    shift = 0
    for word in LOWERCASE.split():
        if word[0] in "+-":
            shift = int(word, 16)
        else:
            for first, last in _ranges(word):
                table[first : last + 1] = shift
    return table


def lowercase(section: AlignedText) -> AlignedText:
    if section.text.isascii():
        return AlignedText(section.text.lower(), section.spans)
    points = np.frombuffer(utf_32_le_encode(section.text)[0], "<i4")
    lowered = points + _case_shifts().take(points, mode="clip")
    section = AlignedText(utf_32_le_decode(lowered.data)[0], section.spans)
    dotted = (match.start() for match in re.finditer("\u0130", section.text))
    return edited(section, ((i, i + 1, "i\u0307", (i, i)) for i in dotted))


@functools.cache
def _decomposable() -> re.Pattern[str]:
    """Runs of the characters beyond ASCII that Unicode 9 does not leave inert. Python is right on those."""
    ranges, start = [], 0
    for run in NORMALIZATION.split():
        count, entry = (int(number, 16) for number in run.split(":"))
        if entry and start > 0x7F:
            ranges.append((start, start + count - 1))
        start += count
    return re.compile(any_of(ranges) + "+")


def decompose(section: AlignedText, form: Decomposition) -> AlignedText:
    def edit(match: re.Match[str]) -> Edit:
        if section.spans is not None or len(match[0]) > LONG_RANGE:
            return *match.span(), *traced(form, match[0], match.start())
        return *match.span(), unicodedata.normalize(form, match[0]), ()

    return (
        section
        if section.text.isascii()
        else edited(section, map(edit, _decomposable().finditer(section.text)))
    )

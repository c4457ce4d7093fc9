"""NFC and NFKC at Unicode 9, the version of tokenizers 0.x, whatever the running Python's is.

A character's normalization never changes once it is assigned. So Python's unicodedata is right on any
text without newer characters. NormalCheck knows only Unicode 9, so the ranges that it finds hold none.
"""

from __future__ import annotations

import functools
import unicodedata
from collections.abc import Iterator
from itertools import groupby

from fastbpe._core.texts import Texts
from fastbpe._encoding.aligned import Edit
from fastbpe._encoding.normal_check import NormalCheck
from fastbpe._unicode.tables import NORMALIZATION
from fastbpe._util.threads import default_threads, in_threads
from fastbpe._vocabulary.steps.normalizers import Decomposition, Form

LONG_RANGE = 256  # unicodedata sorts combining marks in quadratic time
_SHARE = 1 << 22  # the fewest characters that are worth a thread


@functools.cache
def normal_check(form: Form) -> NormalCheck:
    return NormalCheck(NORMALIZATION, compatibility=form == "NFKC")


def failing_documents(check: NormalCheck, texts: Texts, threads: int) -> list[int]:
    """The indexes of the documents that do not pass. 0 threads means the default."""
    shares = min(texts.units // _SHARE, len(texts))
    if shares < 2 or (threads := threads or default_threads()) < 2:
        return check.failing(texts)
    shares = min(shares, threads)
    edges = [len(texts) * share // shares for share in range(shares + 1)]
    return [index for found in in_threads(functools.partial(check.failing, texts), edges) for index in found]


def normal_edits(form: Form, text: str, with_sources: bool) -> Iterator[Edit]:
    """The edits that normalize a text with no surrogates. Sources are given only if asked for."""
    for start, end in normal_check(form).stretches(text):
        old = text[start:end]
        if with_sources or end - start > LONG_RANGE:
            yield start, end, *traced(form, old, start)
        else:
            yield start, end, unicodedata.normalize(form, old), ()


def traced(form: Form | Decomposition, text: str, position: int) -> tuple[str, list[int]]:
    """Normalizes step by step, counting how many old characters each new one uses up.

    As in tokenizers, a new character's source is the first that it uses, or else the last one used.
    """
    parts = [
        (part, int(i == 0))
        for char in text
        for i, part in enumerate(unicodedata.normalize("NFKD" if "K" in form else "NFD", char))
    ]
    chars: list[str] = []
    uses: list[int] = []
    starter, composes = -1, form.endswith("C")
    for _, run in groupby(parts, lambda part: unicodedata.combining(part[0]) > 0):
        for char, used in sorted(run, key=lambda part: unicodedata.combining(part[0])):
            rank = unicodedata.combining(char)
            reaches = starter >= 0 and (starter == len(chars) - 1 or unicodedata.combining(chars[-1]) < rank)
            if composes and reaches and len(both := unicodedata.normalize("NFC", chars[starter] + char)) == 1:
                chars[starter] = both
                uses[starter] += used
                continue
            if rank == 0:
                starter = len(chars)
            chars.append(char)
            uses.append(used)
    sources = []
    for used in uses:
        sources.append(position if used else position - 1)
        position += used
    return "".join(chars), sources

"""Sends each text down the quickest route that gives the right ids.

A text goes straight to the engine if the plan's rewrite leaves it alone, or as its rewritten self if
that cannot change which added tokens it holds. Any other text, and all on the general path, is staged:
taken through the steps one by one in Python.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from fastbpe._core.engine import Engine
from fastbpe._core.texts import Texts
from fastbpe._encoding.engine_plan import make_plan
from fastbpe._encoding.selection import Selection
from fastbpe._util.lazy import cached_property
from fastbpe._util.text import as_str
from fastbpe._vocabulary.steps import Normalize, Replace
from fastbpe._vocabulary.vocabulary import Vocabulary

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from fastbpe._encoding.normal_check import NormalCheck
    from fastbpe._encoding.step_runner import StepRunner

    Ids = NDArray[np.uint32]
    Offsets = NDArray[np.int64]

_LIKELY_OVER = 6  # characters per token of a limit, above which it pays to count a little at a time


class Router:
    def __init__(self, vocabulary: Vocabulary, cache_bytes: int) -> None:
        self.vocabulary = vocabulary
        self.plan = plan = make_plan(vocabulary)
        self.engine = Engine(vocabulary.model, plan.scanner or "none", cache_bytes)
        self.direct = plan.scanner is not None and not plan.rewrite
        # Where the whole rewrite is one normal form, a compiled check finds the few texts that need it.
        self._check: NormalCheck | None = None
        if len(plan.rewrite) == 1 and isinstance(plan.rewrite[0], Normalize):
            from fastbpe._encoding.normal_forms import normal_check

            self._check = normal_check(plan.rewrite[0].form)
        if plan.scanner is None or any(isinstance(s, Replace) and s.regex for s in vocabulary.normalizer):
            self.stages.compile()

    @cached_property
    def stages(self) -> StepRunner:
        from fastbpe._encoding.step_runner import StepRunner

        return StepRunner(self.vocabulary, self.plan, self.engine)

    def encode_list(self, text: str, selection: Selection) -> list[int]:
        ready = self._ready(text, selection)
        if ready is not None:
            return self.engine.encode_list(ready, selection.rules)
        ids: list[int] = self.stages.encode([text], selection)[0].tolist()
        return ids

    def encode_array(self, text: str, selection: Selection) -> Ids:
        ready = self._ready(text, selection)
        if ready is not None:
            return self.engine.encode_array(ready, selection.rules)
        return self.stages.encode([text], selection)[0]

    def count(self, text: str, selection: Selection, limit: int = -1) -> int:
        ready = self._ready(text, selection)
        if ready is not None:
            return self.engine.count(ready, selection.rules, limit)
        if 0 <= limit < len(text) // _LIKELY_OVER:
            return self.stages.count(text, selection, limit)
        count = len(self.stages.encode([text], selection)[0])
        return count if limit < 0 else min(count, limit + 1)

    def encode_flat(
        self,
        texts: Texts,
        selection: Selection,
        threads: int,
        before: tuple[int, ...],
        after: tuple[int, ...],
    ) -> tuple[Ids, Offsets]:
        staged: dict[int, str] = {}
        if not self.direct:
            texts, staged = self._sort_out(texts, selection)
        ids, offsets = self.engine.encode_flat(texts, selection.rules, threads, before, after)
        if not staged:
            return ids, offsets
        more, ends = self.stages.encode(staged.values(), selection, threads)
        rows, counts = np.fromiter(staged, np.int64), np.diff(ends)
        if len(ids):
            more = np.insert(ids, np.repeat(offsets[rows] + len(before), counts), more)
        growth = np.zeros(len(offsets), np.int64)
        growth[rows + 1] = counts
        return more, offsets + np.cumsum(growth)

    def _sort_out(self, texts: Texts, selection: Selection) -> tuple[Texts, dict[int, str]]:
        """The texts for the engine, and by index those to be staged, which are blank in the former."""
        suspects: Iterable[int] = range(len(texts)) if self._check is None else self._check.failing(texts)
        staged = {}
        if suspects:
            texts = texts.copy()
        for index in suspects:
            text = as_str(texts[index], index)
            ready = self._ready(text, selection)
            if ready is None:
                staged[index] = text
            if ready != text:
                texts[index] = ready or ""
        return texts, staged

    def _ready(self, text: str, selection: Selection) -> str | None:
        """What to give the engine for this text, or None if it must be staged."""
        if self.direct or (self._check is not None and self._check.passes(text)):
            return text
        return None if self.plan.scanner is None else self.stages.rewrite(text, selection)

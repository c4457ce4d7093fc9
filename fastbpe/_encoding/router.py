"""Sends each text down the quickest route that gives the right ids.

A text goes straight to the engine if the plan's rewrite leaves it unchanged. It is rewritten first if that
cannot change which added tokens it holds. Any other text, and every text if the engine cannot split, goes
through the StepRunner, which runs the steps in Python.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from fastbpe._core.engine import Engine
from fastbpe._core.pages import Pages
from fastbpe._core.texts import Texts
from fastbpe._encoding.affixes import Affixes
from fastbpe._encoding.decoder_steps import prepare_decoder
from fastbpe._encoding.engine_plan import make_plan
from fastbpe._encoding.normal_check import NormalCheck
from fastbpe._encoding.normal_forms import failing_documents, normal_check
from fastbpe._encoding.normalizers import prepare
from fastbpe._encoding.selection import Selection
from fastbpe._encoding.step_runner import StepRunner
from fastbpe._util.text import as_str
from fastbpe._vocabulary.vocabulary import Vocabulary

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Ids = NDArray[np.uint32]
    Offsets = NDArray[np.int64]

_LIKELY_OVER = 6  # characters per token of a limit, above which it pays to count a little at a time


class Router:
    engine: Engine

    def __init__(self, vocabulary: Vocabulary, cache_bytes: int, like: Router | None = None) -> None:
        """Shares the engine of `like`, with its tables and its cache, if that splits and merges the same."""
        self.vocabulary = vocabulary
        self.plan = plan = make_plan(vocabulary)
        prepare(vocabulary.normalizer)
        prepare_decoder(vocabulary)
        affixes = Affixes(vocabulary.model) if vocabulary.model.has_affixes else None
        if (
            like is not None
            and like.vocabulary.model is vocabulary.model
            and like.plan.scanner == plan.scanner
        ):
            self.engine = like.engine
        else:
            self.engine = Engine(vocabulary.model, plan.scanner or "none", cache_bytes, affixes)
        self.direct = plan.scanner is not None and not plan.rewrite  # every text goes straight in
        # Where the whole rewrite is one normal form, a compiled check finds the few texts that need it.
        self._check: NormalCheck | None = None
        if len(plan.rewrite) == 1 and (form := plan.rewrite[0].normal_form):
            self._check = normal_check(form)
        self.runner = StepRunner(vocabulary, plan, self.engine, affixes)

    def encode_list(self, text: str, selection: Selection) -> list[int]:
        ready = self._ready(text, selection)
        if ready is not None:
            return self.engine.encode_list(ready, selection.rules)
        ids: list[int] = self.runner.encode([text], selection)[0].tolist()
        return ids

    def encode_array(self, text: str, selection: Selection) -> Ids:
        ready = self._ready(text, selection)
        if ready is not None:
            return self.engine.encode_array(ready, selection.rules)
        return self.runner.encode([text], selection)[0]

    def count(self, text: str, selection: Selection, limit: int = -1) -> int:
        ready = self._ready(text, selection)
        if ready is not None:
            return self.engine.count(ready, selection.rules, limit)
        if 0 <= limit < len(text) // _LIKELY_OVER:
            return self.runner.count(text, selection, limit)
        count = len(self.runner.encode([text], selection)[0])
        return count if limit < 0 else min(count, limit + 1)

    def encode_flat(
        self,
        texts: Texts,
        selection: Selection,
        threads: int,
        before: tuple[int, ...],
        after: tuple[int, ...],
        room: Pages | None = None,
    ) -> tuple[Ids, Offsets]:
        for_runner: dict[int, str] = {}
        if not self.direct:
            texts, for_runner = self._divide(texts, selection, threads)
        ids, offsets = self.engine.encode_flat(texts, selection.rules, threads, before, after, room)
        if not for_runner:
            return ids, offsets
        more, ends = self.runner.encode(for_runner.values(), selection, threads)
        rows, counts = np.fromiter(for_runner, np.int64), np.diff(ends)
        if len(ids):
            more = np.insert(ids, np.repeat(offsets[rows] + len(before), counts), more)
        growth = np.zeros(len(offsets), np.int64)
        growth[rows + 1] = counts
        return more, offsets + np.cumsum(growth)

    def _divide(self, texts: Texts, selection: Selection, threads: int) -> tuple[Texts, dict[int, str]]:
        """The texts for the engine, and by index those for the runner, which the engine gets as empty."""
        suspects: Iterable[int] = range(len(texts))
        if self._check is not None:
            suspects = failing_documents(self._check, texts, threads)
        for_runner = {}
        if suspects:
            texts = texts.copy()
        for index in suspects:
            text = as_str(texts[index], index)
            ready = self._ready(text, selection)
            if ready is None:
                for_runner[index] = text
            if ready != text:
                texts[index] = ready or ""
        return texts, for_runner

    def _ready(self, text: str, selection: Selection) -> str | None:
        """What to give the engine for this text, or None if it needs the runner."""
        if self.direct or (self._check is not None and self._check.passes(text)):
            return text
        return None if self.plan.scanner is None else self.runner.rewrite(text, selection)

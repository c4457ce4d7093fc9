"""Which characters of a text each id came from, by the quickest of three routes that is exact.

The engine encodes the text as it is, and the Walker adds up the tokens' lengths. If the normalizers change
the text, the same is done with what they make, and mapped back. If neither works, the Tracer runs every step.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from fastbpe._encoding.aligned import aligned_text
from fastbpe._encoding.normal_forms import normal_check
from fastbpe._encoding.normalizers import normalize
from fastbpe._encoding.tracer import Tracer
from fastbpe._encoding.walker import Walker
from fastbpe._util.lazy import cached_property
from fastbpe._util.text import as_str
from fastbpe._util.threads import default_threads, in_threads

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from fastbpe._core.texts import Texts
    from fastbpe._encoding.aligned import Spans
    from fastbpe._encoding.router import Router
    from fastbpe._encoding.selection import Selection

_IDS_PER_THREAD = 1 << 18  # fewer take less time than starting a thread


class Locator:
    """Encodes texts, and finds the span of each id.

    `trimmed` spans are as the vocabulary's own library has them. Others cover every character that their
    token has a byte of.
    """

    def __init__(self, router: Router) -> None:
        self._router = router
        self._vocabulary = router.vocabulary
        self._walker = Walker(router.vocabulary)
        self._walks = router.plan.keeps_text and self._walker.usable
        self._direct = self._walks and router.direct
        forms = [step.normal_form for step in router.plan.rewrite]
        self._check = normal_check(forms[0]) if self._walks and len(forms) == 1 and forms[0] else None

    def listed(self, text: str, selection: Selection, template: bool) -> tuple[list[int], Spans]:
        """The result of `encode_with_offsets`."""
        before, after = (self._vocabulary.before, self._vocabulary.after) if template else ((), ())
        if self._direct or (self._check is not None and self._check.passes(text)):
            rules = selection.rules
            found = self._walker.listed(
                text, self._router.engine.encode_list(text, rules), rules, before, after
            )
            if found is not None:
                return found
        ids, spans = self._through_steps(text, selection, True)
        if before or after:
            spans = np.concatenate(
                [np.zeros((len(before), 2), np.int64), spans, np.zeros((len(after), 2), np.int64)]
            )
        return [*before, *ids.tolist(), *after], spans

    def one(self, text: str, selection: Selection, trimmed: bool = True) -> tuple[NDArray[np.uint32], Spans]:
        if self._direct or (self._check is not None and self._check.passes(text)):
            ids = self._router.engine.encode_array(text, selection.rules)
            spans = self._walker.spans(text, ids, selection.rules, trimmed)
            if spans is not None:
                return ids, spans
        return self._through_steps(text, selection, trimmed)

    def many(
        self,
        texts: Texts,
        selection: Selection,
        threads: int,
        before: tuple[int, ...] = (),
        after: tuple[int, ...] = (),
        trimmed: bool = True,
    ) -> tuple[NDArray[np.uint32], NDArray[np.int64], Spans]:
        """What the router's `encode_flat` gives, and the spans. Those of `before` and `after` are (0, 0)."""
        ids, offsets = self._router.encode_flat(texts, selection, threads, before, after)
        spans = np.empty((len(ids), 2), np.int64)
        left: Iterable[int] = range(len(texts))
        if self._direct or self._check is not None:
            failed = set(self._check.failing(texts) if self._check else ())
            given = spans, texts, ids, offsets, selection.rules, trimmed, len(before), len(after)
            _share_out(
                lambda first, last: failed.update(self._walker.fill(*given, first, last)), offsets, threads
            )
            left = sorted(failed)
        for index in left:
            own = spans[offsets[index] : offsets[index + 1]]
            found = self._through_steps(as_str(texts[index], index), selection, trimmed)[1]
            own[:] = 0
            own[len(before) : len(own) - len(after)] = found
        return ids, offsets, spans

    def _through_steps(
        self, text: str, selection: Selection, trimmed: bool
    ) -> tuple[NDArray[np.uint32], Spans]:
        router = self._router
        if self._walks and router.runner.rewrite(text, selection) is not None:
            sentencepiece = self._vocabulary.family == "sentencepiece"
            ready = normalize(router.plan.rewrite, aligned_text(text, True), sentencepiece)
            ids = router.engine.encode_array(ready.text, selection.rules)
            spans = self._walker.spans(ready.text, ids, selection.rules, trimmed, ready.spans)
            if spans is not None:
                return ids, spans
        return self._tracer.trace(text, selection, trimmed)

    @cached_property
    def _tracer(self) -> Tracer:
        return Tracer(self._router.runner)


def _share_out(walk: Callable[[int, int], None], offsets: NDArray[np.int64], threads: int) -> None:
    """Calls `walk(first, last)` on threads, for ranges of documents that have about as many ids each."""
    count, total = len(offsets) - 1, int(offsets[-1])
    if total < 2 * _IDS_PER_THREAD:
        return walk(0, count)
    threads = min(threads or default_threads(), total // _IDS_PER_THREAD)
    edges = [*offsets.searchsorted(np.arange(threads) * total // threads).tolist(), count]
    in_threads(walk, edges)

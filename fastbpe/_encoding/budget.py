"""Cuts a text to a number of tokens.

Part of a text may encode differently alone than within the whole. So token boundaries only propose cuts, and
each is checked by counting the tokens that remain. Only a window near the cut is encoded.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from fastbpe._encoding.aligned import Spans
    from fastbpe._encoding.offsets import Locator
    from fastbpe._encoding.router import Router
    from fastbpe._encoding.selection import Selection

_MARGIN = 8  # extra tokens in a window, since those at its edge may differ from the whole text's
_PART_OF_TOKEN = 256  # bounds the search inside one token, which may have swallowed any amount of space


class Budget:
    """Finds the parts of one text that encode to at most `tokens` ids."""

    def __init__(
        self, router: Router, locator: Locator, selection: Selection, text: str, tokens: int
    ) -> None:
        self.tokens = tokens
        self._router = router
        self._locator = locator
        self._selection = selection
        self._text = text
        # An added token that the window's edge cuts reads as text, up to a token for each of its bytes.
        self._margin = _MARGIN + selection.longest
        self._width = 3 * (tokens + self._margin)

    def head(self, start: int) -> tuple[int, Spans | None]:
        """The end of the longest part from `start` that fits, and its spans unless it is all the rest."""
        window, whole = self._window(start, from_end=False)
        if whole and self._fits(window):
            return len(self._text), None
        spans = self._locator.one(window, self._selection, trimmed=False)[1]
        kept, end = self.tokens, len(window)
        while kept > 0:
            if spans[kept, 0] < end:
                end = int(spans[kept, 0])
                if end and self._fits(window[:end]):
                    return start + end, spans[:kept] + start
            kept -= 1
        # A first token may fit in part only: with a prefix, say, or with bytes of the next character.
        for end in range(min(int(spans[0, 1]), _PART_OF_TOKEN), 0, -1):
            if not _splits_pair(window, end) and self._fits(window[:end]):
                return start + end, spans[:0]
        return start, spans[:0]

    def tail(self) -> int:
        """The start of the longest ending that fits."""
        window, whole = self._window(0, from_end=True)
        if whole and self._fits(window):
            return 0
        cuts = _cuts_before(self._locator.one(window, self._selection, trimmed=False)[1])
        for cut in dict.fromkeys(cuts[len(cuts) - self.tokens :].tolist()):
            if self._fits(window[cut:]):
                return int(len(self._text) - len(window) + cut)
        return len(self._text)

    def chunks(self, overlap: int) -> Iterator[str]:
        text, done = self._text, 0
        starts = [0]  # where the next chunk may start, from the most overlap to none
        while done < len(text):
            for start in starts:
                end, spans = self.head(start)
                if end > done:
                    break
            else:
                raise ValueError(f"character {done}, {text[done]!r}, needs more than {self.tokens} tokens")
            yield text[start:end]
            cuts = [] if spans is None or not overlap else _cuts_before(spans)[-overlap:].tolist()
            starts, done = [*dict.fromkeys(cut for cut in cuts if start < cut < end), end], end

    def _fits(self, text: str) -> bool:
        return self._router.count(text, self._selection, self.tokens) <= self.tokens

    def _window(self, start: int, from_end: bool) -> tuple[str, bool]:
        """Enough of the text after `start`, from its front or its end, and whether that is all of it."""
        text, enough = self._text, self.tokens + self._margin
        while len(text) - start > self._width:
            edge = len(text) - self._width if from_end else start + self._width
            edge -= _splits_pair(text, edge)
            window = text[edge:] if from_end else text[start:edge]
            count = self._router.count(window, self._selection)
            # The next window, here or for the next chunk, aims at a quarter more tokens than it needs.
            self._width = min(4 * self._width, self._width * (enough + enough // 4) // max(count, 1) + 2)
            if count >= enough:
                return window, False
        return text[start:], True


def _cuts_before(spans: Spans) -> Spans:
    """For each token, the first index at which a cut leaves out all the tokens before it."""
    cuts = spans[:, 0].copy()
    cuts[1:] = np.maximum(cuts[1:], spans[:-1, 1])
    return cuts


def _splits_pair(text: str, position: int) -> bool:
    return "\ud800" <= text[position - 1] < "\udc00" <= text[position : position + 1] < "\ue000"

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
    from fastbpe._encoding.boundaries import Boundaries
    from fastbpe._encoding.offsets import Locator
    from fastbpe._encoding.router import Router
    from fastbpe._encoding.selection import Selection

_MARGIN = 8  # extra tokens in a window, since those at its edge may differ from the whole text's
_PART_OF_TOKEN = 256  # bounds the search inside one token, which may have swallowed any amount of space


class Budget:
    """Finds the parts of one text that encode to at most `tokens` ids.

    `boundaries`, if given, picks each cut among those that would fit.
    """

    def __init__(
        self,
        router: Router,
        locator: Locator,
        selection: Selection,
        text: str,
        tokens: int,
        boundaries: Boundaries | None,
    ) -> None:
        self.tokens = tokens
        self._router = router
        self._locator = locator
        self._selection = selection
        self._text = text
        self._boundaries = boundaries
        # An added token that the window's edge cuts reads as text, up to a token for each of its bytes.
        self._margin = _MARGIN + selection.longest
        self._width = 3 * (tokens + self._margin)

    def head(self, start: int = 0, done: int = 0) -> tuple[int, Spans | None]:
        """The end of the best part from `start` that fits, and its spans unless it is all the rest.

        Only ends after `done` are of use. If there is none, the result is at most `done`.
        """
        window, spans = self._window(start, from_end=False)
        if spans is None:
            return len(self._text), None
        end = start + self._longest(window, spans)
        while self._boundaries is not None and end > done:
            cut = self._boundaries.last(start, done, end)
            if cut in (done, end) or self._fits(self._text[start:cut]):
                end = cut
                break
            end = self._shorter(start, cut)
        return end, spans[: min(self.tokens, int(spans[:, 0].searchsorted(end - start)))] + start

    def tail(self) -> int:
        """The start of the longest ending that fits."""
        window, spans = self._window(0, from_end=True)
        if spans is None:
            return 0
        cuts, size = _cuts_before(spans), len(self._text)
        for cut in dict.fromkeys((cuts[len(cuts) - self.tokens :] + size - len(window)).tolist()):
            start = cut if self._boundaries is None else self._boundaries.first(0, cut, size)
            if self._fits(self._text[start:]):
                return int(start)
        return size

    def chunks(self, overlap: int) -> Iterator[tuple[int, int]]:
        text, done = self._text, 0
        starts = [0]  # where the next chunk may start, from the most overlap to none
        while done < len(text):
            for start in starts:
                end, spans = self.head(start, done)
                if end > done:
                    break
            else:
                raise ValueError(self._too_long(done))
            yield start, end
            cuts = [] if spans is None or not overlap else _cuts_before(spans)[-overlap:].tolist()
            cuts = [cut for cut in cuts if start < cut < end]
            if cuts and self._boundaries is not None:
                cuts = [self._boundaries.first(start, cuts[0], end)]
            starts, done = [*dict.fromkeys([*cuts, end])], end

    def _longest(self, window: str, spans: Spans) -> int:
        """The length of the window's longest start that fits."""
        end = len(window)
        for kept in range(self.tokens, 0, -1):
            if spans[kept, 0] < end:
                end = int(spans[kept, 0])
                if end and self._fits(window[:end]):
                    return end
        # A first token may fit in part only: with a prefix, say, or with bytes of the next character.
        for end in range(min(int(spans[0, 1]), _PART_OF_TOKEN), 0, -1):
            if not _splits_pair(window, end) and self._fits(window[:end]):
                return end
        return 0

    def _shorter(self, start: int, end: int) -> int:
        """An end that fits, before one that does not: half a token can take more ids than the whole."""
        part = self._text[start:end]
        return start + self._longest(part, self._locate(part))

    def _too_long(self, position: int) -> str:
        what = f"character {position}, {self._text[position]!r},"
        if self._boundaries is not None and self._fits(self._text[position]):
            what = f"the grapheme cluster at {what}"
        return f"{what} needs more than {self.tokens} tokens"

    def _fits(self, text: str) -> bool:
        return self._router.count(text, self._selection, self.tokens) <= self.tokens

    def _locate(self, text: str) -> Spans:
        return self._locator.one(text, self._selection, trimmed=False)[1]

    def _window(self, start: int, from_end: bool) -> tuple[str, Spans | None]:
        """Enough of the text after `start`, from its front or its end, and its spans. None if all fits."""
        text, enough = self._text, self.tokens + self._margin
        while len(text) - start > self._width:
            edge = len(text) - self._width if from_end else start + self._width
            edge -= _splits_pair(text, edge)
            window = text[edge:] if from_end else text[start:edge]
            spans = self._locate(window)
            # The next window, here or for the next chunk, aims at a quarter more tokens than it needs.
            aim = self._width * (enough + enough // 4) // max(len(spans), 1) + 2
            self._width = min(4 * self._width, aim)
            if len(spans) >= enough:
                return window, spans
        window = text[start:]
        return window, None if self._fits(window) else self._locate(window)


def _cuts_before(spans: Spans) -> Spans:
    """For each token, the first index at which a cut leaves out all the tokens before it."""
    cuts = spans[:, 0].copy()
    cuts[1:] = np.maximum(cuts[1:], spans[:-1, 1])
    return cuts


def _splits_pair(text: str, position: int) -> bool:
    return "\ud800" <= text[position - 1] < "\udc00" <= text[position : position + 1] < "\ue000"

"""The methods of Encoding that measure a text in tokens, and cut it to fit."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Literal, overload

import numpy as np

from fastbpe._encoding.boundaries import Boundaries
from fastbpe._encoding.budget import Budget
from fastbpe._encoding.decode_api import DecodeApi
from fastbpe._encoding.internals import Specials
from fastbpe._util.checks import check_choice, check_integer, not_text

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Prefer = Literal["paragraph", "sentence", "word"]


class BudgetApi(DecodeApi):
    def count(
        self,
        text: str,
        *,
        limit: int | None = None,
        allowed_special: Specials = (),
        add_special_tokens: bool = False,
    ) -> int:
        """The number of ids in a text, without making a list of them.

        Args:
            text: Any str.
            limit: If given, counting stops early, and the result is at most `limit + 1`.
            allowed_special, add_special_tokens: As for `encode`.

        >>> enc.count("one two three four"), enc.count("one two three four", limit=2)
        (4, 3)
        """
        if not isinstance(text, str):
            raise not_text(text)
        selection = self._internals.select(allowed_special)
        extra = sum(map(len, self._internals.template(True))) if add_special_tokens else 0
        if limit is None:
            return self._internals.router.count(text, selection) + extra
        limit = min(check_integer("limit", limit, 0), sys.maxsize - 1)
        if limit < extra:
            return limit + 1
        return self._internals.router.count(text, selection, limit - extra) + extra

    def truncate(
        self,
        text: str,
        max_tokens: int,
        *,
        side: Literal["left", "right"] = "right",
        graphemes: bool = False,
        allowed_special: Specials = (),
        add_special_tokens: bool = False,
    ) -> str:
        """The text, cut between characters so that it encodes to at most `max_tokens` ids.

        Args:
            text: Any str.
            max_tokens: The most ids that the result may have.
            side: The end that is cut off.
            graphemes: Whether to keep grapheme clusters whole, such as a flag or a letter with its accents.
            allowed_special, add_special_tokens: As for `encode`.

        >>> enc.truncate("one two three four", 2), enc.truncate("one two three four", 2, side="left")
        ('one two', ' three four')
        """
        check_choice("side", side, ("left", "right"))
        budget = self._budget(text, max_tokens, 0, None, graphemes, allowed_special, add_special_tokens)
        return text[: budget.head()[0]] if side == "right" else text[budget.tail() :]

    @overload
    def split(
        self,
        text: str,
        max_tokens: int,
        *,
        overlap: int = 0,
        prefer: Prefer | None = None,
        graphemes: bool = False,
        spans: Literal[False] = False,
        allowed_special: Specials = (),
        add_special_tokens: bool = False,
    ) -> list[str]: ...
    @overload
    def split(
        self,
        text: str,
        max_tokens: int,
        *,
        overlap: int = 0,
        prefer: Prefer | None = None,
        graphemes: bool = False,
        spans: Literal[True],
        allowed_special: Specials = (),
        add_special_tokens: bool = False,
    ) -> NDArray[np.int64]: ...
    def split(
        self,
        text: str,
        max_tokens: int,
        *,
        overlap: int = 0,
        prefer: Prefer | None = None,
        graphemes: bool = False,
        spans: bool = False,
        allowed_special: Specials = (),
        add_special_tokens: bool = False,
    ) -> list[str] | NDArray[np.int64]:
        """The text in chunks that each encode to at most `max_tokens` ids.

        Args:
            text: Any str.
            max_tokens: The most ids that a chunk may have. A character that needs more is a ValueError.
            overlap: The most tokens that a chunk repeats of the one before. With 0 they join to the text.
            prefer: "paragraph", "sentence" or "word": a chunk stops at the last such end that fits, or at
                the next best if none does. By default, it is filled.
            graphemes: Whether to keep grapheme clusters whole. One that needs more ids is a ValueError.
            spans: Whether to return an array of each chunk's start and end, in place of the chunks.
            allowed_special, add_special_tokens: As for `encode`.

        >>> enc.split("one two three four five", 3, overlap=1)
        ['one two three', ' three four five']
        >>> enc.split("It rains. We stay in. Tea?", 6, prefer="sentence")
        ['It rains.', ' We stay in. Tea?']
        """
        check_choice("prefer", prefer, (None, "paragraph", "sentence", "word"))
        budget = self._budget(text, max_tokens, 1, prefer, graphemes, allowed_special, add_special_tokens)
        if check_integer("overlap", overlap, 0) >= budget.tokens:
            raise ValueError(f"overlap must be less than a chunk's {budget.tokens} tokens, not {overlap}")
        if spans:
            return np.array(list(budget.chunks(overlap)), np.int64).reshape(-1, 2)
        return [text[start:end] for start, end in budget.chunks(overlap)]

    def _budget(
        self,
        text: str,
        max_tokens: int,
        least: int,
        prefer: Prefer | None,
        graphemes: bool,
        allowed: Specials,
        template: bool,
    ) -> Budget:
        if not isinstance(text, str):
            raise not_text(text)
        internals = self._internals
        extra = sum(map(len, internals.template(template)))
        tokens = min(check_integer("max_tokens", max_tokens, least + extra) - extra, sys.maxsize - 1)
        boundaries = Boundaries(text, prefer, graphemes) if prefer or graphemes else None
        return Budget(
            internals.router, internals.locator, internals.select(allowed), text, tokens, boundaries
        )

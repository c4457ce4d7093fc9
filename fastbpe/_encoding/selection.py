"""The added tokens that apply to a call, as Rules for each point at which they are looked for."""

from __future__ import annotations

from collections.abc import Sequence

from fastbpe._core.rules import RefusedToken, Rules
from fastbpe._encoding.engine_plan import EnginePlan
from fastbpe._encoding.normalizers import normalize_text
from fastbpe._util.lazy import cached_property
from fastbpe._vocabulary.model import AddedToken
from fastbpe._vocabulary.vocabulary import Vocabulary


class Selection:
    """`allowed` special tokens and all other added tokens match; `refused` text is an error."""

    def __init__(
        self, vocabulary: Vocabulary, plan: EnginePlan, allowed: frozenset[str], refused: frozenset[str]
    ) -> None:
        self._vocabulary = vocabulary
        self._plan = plan
        self.allowed = allowed
        self.refused = sorted(refused)
        self._tokens = [token for token in vocabulary.added if not token.special or token.text in allowed]
        # tokenizers finds special tokens even where they stay text, and those hide any that they overlap.
        # It looks in two passes, before and after normalization, and a token hides only those of its pass.
        passes = {token.normalized for token in self._tokens} if vocabulary.family == "tokenizers" else ()
        self._shadows = [
            token
            for token in vocabulary.added
            if token.normalized in passes and token.special and token.text not in allowed
        ]

    @cached_property
    def rules(self) -> Rules:
        """Both passes, the refused strings and the prefix: for a text that has had the plan's rewrite."""
        unmark = self._plan.unmarked
        return Rules(
            self._spelled(self._tokens, unmark),
            shadows=self._spelled(self._shadows, unmark),
            refused=self.refused,
            prefix=self._plan.prefix,
        )

    @cached_property
    def early(self) -> Rules | None:
        """Finds the tokens that match before normalization."""
        return self._pass(normalized=False)

    @cached_property
    def late(self) -> Rules | None:
        """Finds the tokens that match after it."""
        return self._pass(normalized=True)

    @cached_property
    def guard(self) -> Rules | None:
        """Finds the strings that count only before normalization: refused ones, and the early tokens."""
        return _finder([*self.refused, *(token.text for token in self._tokens if not token.normalized)])

    @cached_property
    def longest(self) -> int:
        """The bytes of the longest token that can match."""
        return max((len(token.text.encode()) for token in self._tokens), default=0)

    @cached_property
    def _refuser(self) -> Rules | None:
        return _finder(self.refused)

    def refuse(self, text: str) -> None:
        """Raises RefusedToken if the text, which has no surrogates, holds a refused string."""
        if self._refuser is not None and (found := self._refuser.find(text.encode())):
            raise RefusedToken(self.refused[found[0][2]])

    def _pass(self, normalized: bool) -> Rules | None:
        tokens = [token for token in self._tokens if token.normalized == normalized]
        shadows = [token for token in self._shadows if token.normalized == normalized]
        return Rules(self._spelled(tokens), shadows=self._spelled(shadows)) if tokens else None

    def _spelled(self, tokens: list[AddedToken], unmark: bool = False) -> list[AddedToken]:
        """The tokens as they appear in the text that is searched for them."""
        vocabulary = self._vocabulary
        keeps_ascii = all(step.normal_form for step in vocabulary.normalizer)
        if all(not token.normalized or (keeps_ascii and token.text.isascii()) for token in tokens):
            return tokens
        spelled = []
        for token in tokens:
            text = token.text
            if token.normalized and vocabulary.family == "tokenizers":
                text = normalize_text(vocabulary.normalizer, text)
            if token.normalized and unmark:
                text = "" if " " in text else vocabulary.model.unmarked(text)
            if text:
                spelled.append(token._replace(text=text))
        return spelled


def _finder(texts: Sequence[str]) -> Rules | None:
    return Rules([AddedToken(text, i) for i, text in enumerate(dict.fromkeys(texts))]) if texts else None

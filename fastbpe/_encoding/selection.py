"""The added tokens that apply to a call, ready for each stage that looks for them."""

from __future__ import annotations

from collections.abc import Sequence

from fastbpe._core.rules import RefusedToken, Rules
from fastbpe._encoding.engine_plan import EnginePlan
from fastbpe._util.lazy import cached_property
from fastbpe._vocabulary.model import AddedToken
from fastbpe._vocabulary.steps import Normalize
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
        # tokenizers finds special tokens even where they stay text, so they hide others of their stage.
        stages = {token.normalized for token in self._tokens} if vocabulary.family == "tokenizers" else ()
        self._shadows = [
            token
            for token in vocabulary.added
            if token.normalized in stages and token.special and token.text not in allowed
        ]

    @cached_property
    def rules(self) -> Rules:
        """Everything at once, for a text that has had the plan's rewrite."""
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
        return self._stage(normalized=False)

    @cached_property
    def late(self) -> Rules | None:
        """Finds the tokens that match after it."""
        return self._stage(normalized=True)

    @cached_property
    def guard(self) -> Rules | None:
        """Finds any text that only means something before normalization."""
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

    def _stage(self, normalized: bool) -> Rules | None:
        tokens = [token for token in self._tokens if token.normalized == normalized]
        shadows = [token for token in self._shadows if token.normalized == normalized]
        return Rules(self._spelled(tokens), shadows=self._spelled(shadows)) if tokens else None

    def _spelled(self, tokens: list[AddedToken], unmark: bool = False) -> list[AddedToken]:
        """The tokens as they appear in the text that is searched for them."""
        vocabulary = self._vocabulary
        keeps_ascii = all(isinstance(step, Normalize) for step in vocabulary.normalizer)
        if all(not token.normalized or (keeps_ascii and token.text.isascii()) for token in tokens):
            return tokens
        from fastbpe._encoding.normalizers import normalize_text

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

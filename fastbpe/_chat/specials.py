"""Keeps special-token text in a message as text, while the template's own becomes ids.

Such text is broken by an *escape* before the template sees it. After rendering, the special tokens that are
still whole are the template's. They are replaced by *aliases*, which alone the encoder is told to match.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

from fastbpe._chat.messages import Conversation
from fastbpe._core.rules import Rules
from fastbpe._encoding import Encoding, encoding_internals
from fastbpe._encoding.internals import Specials
from fastbpe._encoding.selection import Selection
from fastbpe._util.lazy import cached_property
from fastbpe._vocabulary.model import AddedToken

_NONCE = os.urandom(6).hex()
_ESCAPE = f"q{_NONCE}e"  # it goes after a token's first character
Span = tuple[int, int]


class SpecialText:
    def __init__(self, encoding: Encoding, allowed: Specials) -> None:
        self._internals = internals = encoding_internals(encoding)
        self._tokens = [token for token in internals.vocabulary.added if token.special]
        self._guarded = [] if allowed == "all" else [t for t in self._tokens if t.text not in allowed]
        self._finder = Rules([AddedToken(t.text, t.id) for t in self._guarded]) if self._guarded else None
        self._allowed = frozenset(internals.special_tokens) - {token.text for token in self._guarded}
        # Normalization could make such a token of text that does not look like it.
        self._always = bool(internals.vocabulary.normalizer) and any(t.normalized for t in self._guarded)
        self.everything = internals.select("all")

    def escaped(self, conversation: Conversation) -> Conversation | None:
        """None if the conversation has no need of it."""
        if self._finder is None:
            return None
        messages, options, first_trained = conversation
        texts = [
            m["content"] if len(m) == 2 and type(m.get("content")) is str else "".join(_texts(m))
            for m in messages
        ]
        # An option such as `eos_token` is the template's own text.
        data = {key: value for key, value in options.items() if not key.endswith("_token")}
        if data:
            texts += _texts(data)
        if not (self._always or self._finder.find("\0".join(texts).encode("utf-8", "replace"))):
            return None
        return Conversation(self._escape(messages), options | self._escape(data), first_trained)

    def _escape(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._starts.sub(rf"\g<0>{_ESCAPE}", value)
        if isinstance(value, dict):
            return {self._escape(key): self._escape(item) for key, item in value.items()}
        if not isinstance(value, (list, tuple)):
            return value
        return type(value)(self._across_parts([self._escape(item) for item in value]))

    def _across_parts(self, parts: list[Any]) -> list[Any]:
        """Templates join a message's parts, so a token may begin in one and end in another."""
        texts = [_part_text(part) for part in parts]
        joined, ends = "".join(text.strip() for text in texts), accumulate(len(t.strip()) for t in texts)
        starts = [found.end() for found in self._starts.finditer(joined)]
        for index, (low, high) in enumerate(pairwise([0, *ends])):
            text = texts[index]
            indent = len(text) - len(text.lstrip())
            for cut in [indent + start - low for start in reversed(starts) if low < start <= high]:
                text = text[:cut] + _ESCAPE + text[cut:]
            if text != texts[index]:
                parts[index] = text if isinstance(parts[index], str) else parts[index] | {"text": text}
        return parts

    def aliased(self, text: str, spans: list[Span]) -> tuple[str, list[Span]]:
        """Turns a rendering of an escaped conversation, and spans in it, into those for `aliases`."""
        cuts = [0, *(bound for span in spans for bound in span), len(text)]
        parts = [
            self._whole.sub(lambda found: self._alias(found[0]), text[low:high]).replace(_ESCAPE, "")
            for low, high in pairwise(cuts)
        ]
        bounds = list(accumulate(map(len, parts)))
        return "".join(parts), list(zip(bounds[:-1:2], bounds[1::2], strict=True))

    @cached_property
    def aliases(self) -> Selection:
        vocabulary = self._internals.vocabulary
        extra = tuple(token._replace(text=self._alias(token.text)) for token in self._guarded)
        allowed = self._allowed | {token.text for token in extra}
        both = vocabulary._replace(added=vocabulary.added + extra)
        return Selection(both, self._internals.router.plan, allowed, frozenset())

    def _alias(self, text: str) -> str:
        return text if text in self._allowed else f"<{_NONCE}:{self._internals.special_tokens[text]}>"

    @cached_property
    def _starts(self) -> re.Pattern[str]:
        return re.compile(f"(?=(?:{_any_of(self._guarded)})(?!{_ESCAPE})).", re.DOTALL)

    @cached_property
    def _whole(self) -> re.Pattern[str]:
        return re.compile(f"(?:{_any_of(self._tokens)})(?!{_ESCAPE})")


def _any_of(tokens: list[AddedToken]) -> str:
    return "|".join(map(re.escape, sorted((token.text for token in tokens), key=len, reverse=True)))


def _part_text(part: Any) -> str:
    text = part.get("text") if isinstance(part, dict) else part
    return text if isinstance(text, str) else ""


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for pair in value.items():
            yield from _texts(pair[0])
            yield from _texts(pair[1])
    elif isinstance(value, (list, tuple)):
        yield "".join(_part_text(part).strip() for part in value)
        for item in value:
            yield from _texts(item)

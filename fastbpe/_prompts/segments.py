"""Turns trusted and untrusted segments into one text, in which only trusted special tokens can match.

Each trusted special token is respelled as an alias with a random secret in it, and the text is encoded with
the aliases in the place of the allowed tokens. So words still merge across the ends of segments, and two
prompts share a prefix only as far as they agree on which tokens are trusted.
"""

from __future__ import annotations

import re
import secrets
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import accumulate
from typing import TYPE_CHECKING

from fastbpe._core.rules import Rules
from fastbpe._encoding.selection import Selection
from fastbpe._prompts.segment_reader import join_respelled
from fastbpe._util.errors import UnsupportedError
from fastbpe._util.lazy import cached_property
from fastbpe._vocabulary.model import AddedToken

if TYPE_CHECKING:
    from fastbpe._encoding.router import Router
    from fastbpe._vocabulary.vocabulary import Vocabulary

Segments = Iterable[tuple[str, bool]]
_EDGE = "\x01"  # ASCII, so that an alias never widens a str
_KEPT_RUNS = 256
_SURROGATE = re.compile("[\ud800-\udfff]")


class Aliases:
    """The aliases of the allowed special tokens, and a vocabulary and selection that match only those."""

    def __init__(self, router: Router, selection: Selection, allowed: frozenset[str], secret: str) -> None:
        self._router = router
        self._original = selection
        self._respelled: dict[str, str] = {}  # a template repeats a few short runs on every turn
        vocabulary = router.vocabulary
        self._tokens = tokens = [t for t in vocabulary.added if t.special and t.text in allowed]
        self._aliases = {token.text: f"{_EDGE}{secret}{i}{_EDGE}" for i, token in enumerate(tokens)}
        self._literal = literal = _match_literally(vocabulary, frozenset(self._aliases))
        renamed = [
            AddedToken(
                self._aliases[t.text], t.id, True, t.lstrip, t.rstrip, False, t.normalized and not literal
            )
            for t in tokens
        ]
        self.vocabulary = vocabulary._replace(added=(*vocabulary.added, *renamed))
        self.selection = Selection(
            self.vocabulary, router.plan, frozenset(self._aliases.values()), frozenset()
        )

    def respell(self, runs: list[str]) -> str | None:
        """The text for `self.selection`. None if the runs may be joined, and encoded as any text is.

        `runs` are the segments' texts, trusted and untrusted by turns, starting with a trusted one.
        """
        if not self._tokens:
            return None
        if not self._literal:
            return self._respell_by_steps(runs)
        if len(self._respelled) > _KEPT_RUNS:
            self._respelled = {}
        return join_respelled(runs, self._respell_run, self._respelled)

    @cached_property
    def _finder(self) -> Rules:
        return _finder_of(self._aliases)

    def _respell_run(self, run: str) -> str:
        data, done = run.encode("utf-8", "surrogatepass"), 0
        parts: list[str] = []
        # The search needs valid UTF-8, so it sees three bytes that are in no token for each surrogate.
        searched = data if len(data) == len(run) else _SURROGATE.sub(3 * _EDGE, run).encode()
        for start, end, _ in self._finder.find(searched):
            parts += (
                data[done:start].decode("utf-8", "surrogatepass"),
                self._aliases[data[start:end].decode()],
            )
            done = end
        return "".join([*parts, data[done:].decode("utf-8", "surrogatepass")])

    @cached_property
    def _texts(self) -> dict[int, str]:
        return {token.id: token.text for token in self._tokens}

    def _respell_by_steps(self, runs: list[str]) -> str | None:
        text, ends = "".join(runs), list(accumulate(map(len, runs)))
        found = self._find(text, self._original)
        trusted = [
            (start, end, token)
            for start, end, token in found
            if (run := bisect_right(ends, start)) % 2 == 0 and end <= ends[run]
        ]
        if len(trusted) == len(found):
            return None
        parts: list[str] = []
        done = 0
        for start, end, token in trusted:
            parts += text[done:start], self._aliases[token]
            done = end
        text = "".join([*parts, text[done:]])
        if [row[2] for row in self._find(text, self.selection)] != [row[2] for row in trusted]:
            raise UnsupportedError(
                "this vocabulary's normalizers or added tokens leave no way to match the trusted special "
                "tokens of this prompt without the untrusted ones"
            )
        return text

    def _find(self, text: str, selection: Selection) -> list[tuple[int, int, str]]:
        """Where each allowed token matches, without the white space that it swallows, and its text."""
        texts, found = self._texts, []
        for section in self._router.runner.sections(text, selection, aligned=True):
            if section.token in texts and section.spans is not None:
                token, start, end = texts[section.token], int(section.spans[0, 0]), int(section.spans[-1, 1])
                source = text[start:end]
                core = token if token in source else source.strip() or source
                start += source.index(core)
                found.append((start, start + len(core), token))
        return found


def new_secret() -> str:
    """Over 100 bits, in letters that no normalizer changes."""
    return "".join(secrets.choice("BCDFGHJKLMNPQRSTVWXZ") for _ in range(24))


def _finder_of(texts: Iterable[str]) -> Rules:
    """A trie. A regular expression of 100,000 alternatives would take seconds to compile."""
    return Rules([AddedToken(text, 0) for text in texts])


def _match_literally(vocabulary: Vocabulary, allowed: frozenset[str]) -> bool:
    """Whether the allowed tokens match just where their text is, whatever is around them."""
    tokens = [token for token in vocabulary.added if token.text in allowed]
    others = [token.text for token in vocabulary.added if token.text not in allowed]
    if any(token.single_word or _EDGE in token.text for token in vocabulary.added):
        return False
    if any(t.text != t.text.strip() or (t.normalized and vocabulary.normalizer) for t in tokens):
        return False
    if any(t.lstrip or t.rstrip for t in tokens) and any(text != text.strip() for text in others):
        return False
    early, late = ([t.text for t in tokens if t.normalized == flag] for flag in (False, True))
    if _overlap(early, late):
        return False
    return not _overlap(list(allowed), others)


def _overlap(some: list[str], others: list[str]) -> bool:
    """Whether a text of one list can share characters with a text of the other."""
    return bool(some and others) and (_starts_within(some, others) or _starts_within(others, some))


def _starts_within(inner: list[str], outer: list[str]) -> bool:
    """Whether an inner text lies in an outer one, or can start in it and run past its end."""
    joined = _EDGE.join(outer)
    if (
        any(text in joined for text in inner)
        if len(joined) < 256
        else _finder_of(inner).find(joined.encode())
    ):
        return True
    inner, initials = sorted(inner), {text[0] for text in inner}
    tails = (text for text in outer if not initials.isdisjoint(text[1:]))
    endings = {text[i:] for text in tails for i in range(1, len(text)) if text[i] in initials}
    return any(
        (place := bisect_left(inner, ending)) < len(inner) and inner[place].startswith(ending)
        for ending in endings
    )

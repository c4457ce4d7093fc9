"""What other packages may use of an Encoding beyond its public methods. `encoding_internals` gives it."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable, Mapping
from typing import Literal

from fastbpe._encoding.decoding import Decoding
from fastbpe._encoding.lookups import Lookups
from fastbpe._encoding.offsets import Locator
from fastbpe._encoding.router import Router
from fastbpe._encoding.selection import Selection
from fastbpe._encoding.token_index import TokenIndex
from fastbpe._util.checks import check_choice
from fastbpe._util.lazy import cached_property
from fastbpe._vocabulary import identity, stored
from fastbpe._vocabulary.vocabulary import Vocabulary

_KEPT_SELECTIONS = 128

Specials = Literal["all"] | Collection[str]
Frame = tuple[tuple[int, ...], tuple[int, ...]]  # the ids before a text's own, and those after


class EncodingInternals:
    """A vocabulary, with the objects that encode and decode by it.

    `like` lends those that depend on the model alone, if it has the same one.
    """

    def __init__(
        self, vocabulary: Vocabulary, cache_bytes: int, like: EncodingInternals | None = None
    ) -> None:
        self.vocabulary = vocabulary
        self.cache_bytes = cache_bytes
        self.special_tokens = {token.text: token.id for token in vocabulary.added if token.special}
        self.router: Router = Router(vocabulary, cache_bytes, like.router if like else None)
        if like is not None and like.vocabulary.model is vocabulary.model:
            self._token_index = like._token_index
        self.plain = Selection(vocabulary, self.router.plan, frozenset(), frozenset())
        self._selections: dict[tuple[object, object], Selection] = {}
        self._decodings: dict[tuple[bool, str], Decoding] = {}

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that decides the ids, the same in every process and release."""
        return stored.fingerprint(self.vocabulary)

    def has_fingerprint(self, found: object) -> bool:
        """Whether a checkpoint or an unfinished job that records `found` was made with this vocabulary."""
        return identity.has_fingerprint(self.vocabulary, self.fingerprint, found)

    def record(self, special_ids: Iterable[int]) -> dict[str, str]:
        """What to keep beside stored ids, among which may be the `special_ids`."""
        return {"fingerprint": self.fingerprint, "meaning": identity.meaning(self.vocabulary, special_ids)}

    def reads(self, record: Mapping[str, str]) -> bool:
        """Whether the ids that were stored with a `record` mean the same here. Old ones have no "meaning"."""
        if self.has_fingerprint(record["fingerprint"]):
            return True
        if "meaning" in record:
            return identity.has_meaning(self.vocabulary, record["meaning"])
        return identity.extends(self.vocabulary, record["fingerprint"])

    @cached_property
    def decoding(self) -> Decoding:
        return Decoding(self.vocabulary)

    @cached_property
    def locator(self) -> Locator:
        return Locator(self.router)

    @cached_property
    def lookups(self) -> Lookups:
        return Lookups(self.vocabulary, self._token_index)

    @cached_property
    def _token_index(self) -> TokenIndex:
        return TokenIndex(self.vocabulary.model)

    def skipping(self, skip_special: bool, unknown: str) -> Decoding:
        """The Decoding for a call's `skip_special` and `unknown`."""
        if not skip_special and unknown == "raise":
            return self.decoding
        check_choice("unknown", unknown, ("raise", "skip"))
        key = bool(skip_special), unknown
        if key not in self._decodings:
            skipped, lenient = self.special_ids if skip_special else (), unknown == "skip"
            self._decodings[key] = Decoding(self.vocabulary, skipped, lenient, lenient)
        return self._decodings[key]

    @cached_property
    def special_ids(self) -> set[int]:
        return set(self.special_tokens.values())

    def select(self, allowed: Specials | None, disallowed: Specials | None = ()) -> Selection:
        """The Selection for a call's `allowed_special` and `disallowed_special`."""
        if not allowed and not disallowed:
            return self.plain
        key = check_specials(allowed, "allowed_special"), check_specials(disallowed, "disallowed_special")
        selection = self._selections.get(key)
        if selection is None:
            everything = frozenset(self.special_tokens)
            matched = everything if key[0] == "all" else key[0]
            refused = everything - matched if key[1] == "all" else key[1]
            if "" in refused:
                raise ValueError("disallowed_special holds the empty string, which is in every text")
            if len(self._selections) >= _KEPT_SELECTIONS:
                self._selections.clear()
            selection = Selection(self.vocabulary, self.router.plan, matched, refused)
            self._selections[key] = selection
        return selection

    def template(self, add_special_tokens: bool) -> Frame:
        """The ids that `add_special_tokens` puts around a text."""
        return (self.vocabulary.before, self.vocabulary.after) if add_special_tokens else ((), ())

    def token_id(self, token: int | str, role: str) -> int:
        """The id that a `bos` or `eos` argument stands for: an id, or an added token's text."""
        if isinstance(token, str):
            for added in self.vocabulary.added:
                if added.text == token:
                    return added.id
            raise ValueError(f"{role} {token!r} is not a special token of {self.vocabulary.name}")
        if isinstance(token, bool) or not hasattr(token, "__index__"):
            raise TypeError(f"{role} must be an id or a special token's text, not {type(token).__name__}")
        token, vocabulary = operator.index(token), self.vocabulary
        if not (
            vocabulary.model.tokens.get(token) or token in self.special_ids or self.decoding.knows(token)
        ):
            raise ValueError(f"{role} {token} is not an id of {self.vocabulary.name}")
        return token


def check_specials(specials: Specials | None, name: str) -> Literal["all"] | frozenset[str]:
    if specials == "all":
        return "all"
    if specials and isinstance(specials, (str, bytes)):
        raise TypeError(f'{name} must be "all" or a set of special tokens, such as {{{specials!r}}}')
    if specials and not hasattr(specials, "__iter__"):
        raise TypeError(f'{name} must be "all" or a set of special tokens, not {specials!r}')
    return frozenset(specials or ())


def framed(template: Frame, bos: int | None, eos: int | None) -> Frame:
    """Puts BOS and EOS around a template, unless it has them there already."""
    before, after = template
    if bos is not None and before[:1] != (bos,):
        before = (bos, *before)
    if eos is not None and after[-1:] != (eos,):
        after = (*after, eos)
    return before, after

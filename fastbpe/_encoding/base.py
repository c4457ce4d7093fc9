"""The base of Encoding: its construction, its attributes and its pickling."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any, Literal

from fastbpe._encoding.internals import EncodingInternals
from fastbpe._encoding.selection import Selection
from fastbpe._util.checks import check_integer
from fastbpe._util.errors import UnsupportedError, VocabularyError
from fastbpe._util.lazy import cached_property
from fastbpe._vocabulary import patterns, stored
from fastbpe._vocabulary.model import MAX_ID, AddedToken, Model, TokenBytes
from fastbpe._vocabulary.steps import Split
from fastbpe._vocabulary.vocabulary import Vocabulary

DEFAULT_CACHE_BYTES = 128 << 20


class Base:
    def __init__(
        self,
        name: str,
        *,
        pat_str: str,
        mergeable_ranks: Mapping[bytes, int],
        special_tokens: Mapping[str, int],
        explicit_n_vocab: int | None = None,
    ) -> None:
        """Makes an encoding as tiktoken does. `fastbpe.load` makes one from a file or a name.

        Args:
            name: Any name for it.
            pat_str: The regex that splits a text into words, in tiktoken's dialect.
            mergeable_ranks: The id of each token. Tokens with lower ids are merged first.
            special_tokens: The id of each special token.
            explicit_n_vocab: If given, the number of tokens, which must have the ids below it.

        >>> ranks = {bytes([byte]): byte for byte in range(256)} | {b"ab": 256}
        >>> fastbpe.Encoding("tiny", pat_str=".+", mergeable_ranks=ranks, special_tokens={}).encode("abc")
        [256, 99]
        """
        vocabulary = _from_ranks(name, pat_str, mergeable_ranks, special_tokens)
        if explicit_n_vocab:
            count = len(mergeable_ranks) + len(special_tokens)
            largest = _largest_id(vocabulary)
            if count != explicit_n_vocab or largest != explicit_n_vocab - 1:
                raise AssertionError(  # as in tiktoken
                    f"explicit_n_vocab is {explicit_n_vocab}, but there are {count} tokens to id {largest}"
                )
        self._set_up(vocabulary, DEFAULT_CACHE_BYTES)

    def _set_up(
        self, vocabulary: Vocabulary, cache_bytes: int, like: EncodingInternals | None = None
    ) -> None:
        _check_added(vocabulary)
        self.name = vocabulary.name
        self.max_token_value = _largest_id(vocabulary)
        self.bos_id = vocabulary.bos_id
        self.eos_id = vocabulary.eos_id
        self.pad_id = vocabulary.pad_id
        cache_bytes = check_integer("cache_bytes", cache_bytes, 0)
        self._internals = internals = EncodingInternals(vocabulary, cache_bytes, like)
        self._special_tokens = internals.special_tokens  # tiktoken's name, which other libraries read
        router = internals.router
        # Short calls go straight to the engine if the router has nothing to do. The second argument is then
        # the engine's Rules, and otherwise a Selection: `_handle` gives whichever is needed.
        self._encode_list: Callable[[str, Any], list[int]] = (
            router.engine.encode_list if router.direct else router.encode_list
        )
        self._plain_handle = self._handle(internals.plain)
        self._strict_handle: object = None

    def __repr__(self) -> str:
        return f"<Encoding {self.name!r}>"

    def __getstate__(self) -> dict[str, Any]:
        current = self._as_set(self._internals.vocabulary)
        return {**stored.store(current), "cache_bytes": self._internals.cache_bytes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._set_up(stored.restore(state), state["cache_bytes"])

    @property
    def path(self) -> Literal["fast", "general"]:
        """What splits the text: "fast" for a SIMD scanner, or "general" for any other pattern."""
        return "fast" if isinstance(self._internals.router.plan.scanner, str) else "general"

    @property
    def n_vocab(self) -> int:
        """The largest id, plus one."""
        return self.max_token_value + 1

    @property
    def eot_token(self) -> int:
        """The id of `<|endoftext|>`. See also `eos_id`."""
        return self._special_tokens["<|endoftext|>"]

    @cached_property
    def special_tokens_set(self) -> set[str]:
        """The text of each special token."""
        return set(self._special_tokens)

    @property
    def _special_token_values(self) -> set[int]:
        return self._internals.special_ids

    @cached_property
    def _mergeable_ranks(self) -> dict[bytes, int]:
        vocabulary = self._internals.vocabulary
        ranks = vocabulary.model.tokens.to_ids()
        if vocabulary.family == "tiktoken":
            return ranks | {token: i for i, token in vocabulary.gaps.items() if not token}
        return {token: i for token, i in ranks.items() if i not in self._internals.special_ids}

    @property
    def _pat_str(self) -> str:
        splits = self._internals.vocabulary.splits
        scanner = self._internals.router.plan.scanner
        if len(splits) == 1:
            pattern, dialect = splits[0].pattern, splits[0].dialect
            if dialect == "tiktoken" or (scanner and scanner == patterns.scanner_for(pattern, "tiktoken")):
                return pattern
        if scanner == "gpt2" or scanner == "superbpe":
            return patterns.NAMED[scanner]
        raise AttributeError(f"{self.name} has no _pat_str: no one regex of tiktoken's splits as it does")

    def _as_set(self, vocabulary: Vocabulary) -> Vocabulary:
        """The vocabulary, with what the user may have assigned to this object's attributes."""
        return vocabulary._replace(name=self.name, bos_id=self.bos_id, eos_id=self.eos_id, pad_id=self.pad_id)

    def _handle(self, selection: Selection) -> object:
        return selection.rules if self._internals.router.direct else selection


def _from_ranks(
    name: str, pattern: str, ranks: Mapping[bytes, int], specials: Mapping[str, int]
) -> Vocabulary:
    if not isinstance(pattern, str):
        raise TypeError(f"pat_str must be a str, not {type(pattern).__name__}")
    if not ranks:
        raise VocabularyError("mergeable_ranks is empty")
    for what, table, kind in (("mergeable_ranks", ranks, bytes), ("special_tokens", specials, str)):
        if not isinstance(table, Mapping) or not all(issubclass(key, kind) for key in set(map(type, table))):
            raise TypeError(f"{what} must map {kind.__name__} to ids")
    return Vocabulary(
        name,
        Model(TokenBytes.from_ids(ranks)),
        added=tuple(AddedToken(text, operator.index(i)) for text, i in specials.items()),
        pre_tokenizer=(Split.tiktoken(pattern),),
        gaps={ranks[b""]: b""} if b"" in ranks else {},
    )


def _check_added(vocabulary: Vocabulary) -> None:
    for token in vocabulary.added:
        if not token.text:
            raise VocabularyError(f"the special token with id {token.id} is empty")
        if token.id < 0:
            raise VocabularyError(f"the id of {token.text!r} is negative")
        if token.id > MAX_ID:
            raise UnsupportedError(f"id {token.id} of {token.text!r} is above the limit of {MAX_ID}")


def _largest_id(vocabulary: Vocabulary) -> int:
    model = vocabulary.model
    others = [*(token.id for token in vocabulary.added), *vocabulary.gaps, *(model.byte_fallback or ())]
    return max(model.tokens.size - 1, model.unk or 0, *others)

"""The checks on training's arguments, all of which come before the corpus is read."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, get_args

from fastbpe._encoding import Encoding, check_encoding, encoding_internals
from fastbpe._util.checks import check_choice, check_integer
from fastbpe._vocabulary.model import MAX_ID, MAX_PARTS

Method = Literal["bpe", "superbpe", "boundless", "bne"]

PATTERN = "o200k"
_DEFAULT_PARTS = 4


def check_method(method: str, base: Encoding | None, pattern: str) -> None:
    check_choice("method", method, get_args(Method))
    if base is not None and method not in ("bpe", "superbpe"):
        raise ValueError(f"base= works with the methods bpe and superbpe, not with {method}")
    if base is not None and pattern != PATTERN:
        raise ValueError("give base or pattern, not both: a base splits text in its own way")


def first_free_id(base: Encoding | None) -> int:
    return 256 if base is None else check_encoding(base, "base").n_vocab


def new_specials(texts: Iterable[str], base: Encoding | None) -> list[str]:
    """Those that need an id."""
    if isinstance(texts, (str, bytes)) or not isinstance(texts, Iterable):
        raise TypeError(f"special_tokens must be a list of str, not {texts!r}")
    if hasattr(texts, "keys"):
        raise TypeError("special_tokens must be a list of str, not a mapping: they get the last ids")
    listed = list(texts)
    for text in listed:
        if not isinstance(text, str):
            raise TypeError(f"a special token must be a str, not {text!r}")
        if not text or text.encode(errors="replace").decode() != text:
            raise ValueError(f"a special token cannot be empty or hold a surrogate, as {text!r} does")
    if isinstance(texts, (set, frozenset)):  # a set's order differs from process to process
        listed.sort()
    known = set() if base is None else {token.text for token in encoding_internals(base).vocabulary.added}
    return [text for text in dict.fromkeys(listed) if text not in known]


def widest_merge(method: str, max_parts: int | None) -> int:
    if max_parts is None:
        return _DEFAULT_PARTS if method == "bne" else 2
    if method != "bne":
        raise ValueError(f"max_parts is for the method bne, not for {method}")
    return check_integer("max_parts", max_parts, 2, MAX_PARTS)


def transition(method: str, size: int | None, least: int) -> int | None:
    if size is not None and method != "superbpe":
        raise ValueError(f"transition_size is for the method superbpe, not for {method}")
    return None if size is None else check_integer("transition_size", size, least)


def goal(vocab_size: int, tokens: int, specials: int, transition_size: int | None) -> int:
    """The size without the new special tokens, given the `tokens` that there already are."""
    if check_integer("vocab_size", vocab_size, 0, MAX_ID + 1) < tokens + specials:
        held = "the 256 bytes" if tokens == 256 else f"the {tokens} ids that there already are"
        held += f" and {specials} special token{'s' * (specials > 1)}" if specials else ""
        raise ValueError(f"vocab_size must be at least {tokens + specials}, for {held}, not {vocab_size}")
    if transition_size is not None and transition_size > vocab_size:
        raise ValueError(f"transition_size is {transition_size}, which is above the vocab_size {vocab_size}")
    return int(vocab_size) - specials

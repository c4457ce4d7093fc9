"""Filters prompts by length, and keeps their ids for whoever needs them next."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterable, Iterator
from typing import Any, SupportsIndex

from fastbpe._core.texts import Texts
from fastbpe._encoding import Encoding, check_encoding, encoding_internals
from fastbpe._encoding.inputs import as_texts, refuse_columns
from fastbpe._encoding.internals import Specials
from fastbpe._prompts.packed import KeptPrompt, PackedIds, keep_short
from fastbpe._util.arrow import is_arrow
from fastbpe._util.checks import check_integer, not_text, thread_count
from fastbpe._util.text import as_str

_BATCH_CHARACTERS = 1 << 22  # bounds the texts and the ids that are held on the way
_LONG = 8  # a text with more characters than this for each id allowed is unlikely to fit
_SLOT = "_kept_ids"


def filter_by_length(
    encoding: Encoding,
    texts: Iterable[str | bytes],
    max_length: int,
    *,
    num_threads: int | None = None,
    allowed_special: Specials = (),
    add_special_tokens: bool = False,
) -> list[KeptPrompt]:
    """The `index` and `ids` of each text that has at most `max_length` ids, in order.

    Args:
        texts: An iterable of str or UTF-8 bytes, or an Arrow array. It is read once, in batches.
        max_length: The most ids that a text may have, with those that `add_special_tokens` adds.
        num_threads, allowed_special, add_special_tokens: As for `Encoding.encode_flat`.

    Example:
        >>> kept = fastbpe.filter_by_length(enc, ["Far too long for the limit", "Hello world"], 2)
        >>> [(prompt.index, list(prompt.ids)) for prompt in kept]
        [(1, [15496, 995])]
    """
    check_encoding(encoding)
    max_length = min(check_integer("max_length", max_length, 0), sys.maxsize - 1)
    internals = encoding_internals(encoding)
    router, selection = internals.router, internals.select(allowed_special)
    threads, (before, after) = thread_count(num_threads), internals.template(add_special_tokens)
    long = _LONG * max_length + 256
    kept: list[KeptPrompt] = []
    batch: dict[int, str] = {}
    characters = 0

    def encode_batch() -> list[KeptPrompt]:
        ids, offsets = router.encode_flat(Texts(batch.values()), selection, threads, before, after)
        return keep_short(ids, offsets, list(batch), max_length)

    for index, item in enumerate(_documents(texts)):
        text = item if isinstance(item, str) else as_str(item, index)
        if len(text) > long and router.count(text, selection, max_length) > max_length:
            continue
        batch[index] = text
        characters += len(text) + 64
        if characters >= _BATCH_CHARACTERS:
            kept += encode_batch()
            batch, characters = {}, 0
    return kept + encode_batch()


def _documents(texts: Iterable[str | bytes]) -> Iterator[str | bytes]:
    """Streams the texts. `as_texts` reads Arrow arrays, and refuses a single text."""
    if isinstance(texts, (str, bytes, bytearray)) or is_arrow(texts):
        whole = as_texts(texts)
        return map(whole.__getitem__, range(len(whole)))
    refuse_columns(texts)
    return iter(texts)


class KeepsIds:
    """A base for your own sample classes, frozen and slotted dataclasses too, that keeps one text's ids.

    Copies of a sample share them. They are not a field, and they are left out of pickles.
    """

    __module__ = "fastbpe"
    # It holds the text, the Selection (which belongs to one encoding), the template flag and the ids.
    __slots__ = (_SLOT,)

    def keep_ids(
        self,
        encoding: Encoding,
        text: str,
        ids: Iterable[SupportsIndex],
        *,
        allowed_special: Specials = (),
        add_special_tokens: bool = False,
    ) -> None:
        """Keeps `ids`, which must be what the encoding gives for this text with these options."""
        key = _key(encoding, text, allowed_special, add_special_tokens)
        object.__setattr__(self, _SLOT, (*key, ids if isinstance(ids, PackedIds) else PackedIds(ids)))

    def ids_for(
        self,
        encoding: Encoding,
        text: str,
        *,
        allowed_special: Specials = (),
        add_special_tokens: bool = False,
    ) -> PackedIds:
        """The kept ids, if the encoding, the text and the options are the same. If not, encodes and keeps."""
        key = _key(encoding, text, allowed_special, add_special_tokens)
        kept: Any = getattr(self, _SLOT, ())
        if kept[:3] != key:
            internals = encoding_internals(encoding)
            template = internals.template(add_special_tokens)
            kept = (*key, PackedIds(internals.router.encode_flat(Texts([text]), key[1], 0, *template)[0]))
            object.__setattr__(self, _SLOT, kept)
        ids: PackedIds = kept[3]
        return ids

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        recipe = super().__reduce_ex__(max(int(protocol), 2))  # the first two protocols refuse slots
        state = recipe[2] if len(recipe) > 2 else None
        if not (isinstance(state, tuple) and len(state) == 2 and isinstance(state[1], dict)):
            return recipe
        slots = {name: value for name, value in state[1].items() if name != _SLOT}
        if len(slots) == len(state[1]):
            return recipe
        return (*recipe[:2], (state[0], slots) if slots else state[0], *recipe[3:])

    def __copy__(self) -> Any:
        return _twin(self, None)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return _twin(self, memo)


def _twin(sample: KeepsIds, memo: dict[int, Any] | None) -> Any:
    """What the copy module would make by itself (without a memo, a shallow copy), with the same kept ids."""
    twin = copy._reconstruct(sample, memo, *sample.__reduce_ex__(4))  # type: ignore[attr-defined]
    object.__setattr__(twin, _SLOT, getattr(sample, _SLOT, ()))
    return twin


def _key(encoding: Encoding, text: str, allowed: Specials, template: bool) -> tuple[str, Any, bool]:
    check_encoding(encoding)
    if not isinstance(text, str):
        raise not_text(text)
    return text, encoding_internals(encoding).select(allowed), bool(template)

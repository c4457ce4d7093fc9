"""The Encoding class: tiktoken's methods, and ours on top of them."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

from fastbpe._encoding.base import DEFAULT_CACHE_BYTES
from fastbpe._encoding.budget_api import BudgetApi
from fastbpe._encoding.flat import FlatIds
from fastbpe._encoding.inputs import as_texts
from fastbpe._encoding.internals import EncodingInternals, Specials, framed
from fastbpe._encoding.padding import IdRows
from fastbpe._formats import save
from fastbpe._util.checks import check_choice, check_integer, not_text, thread_count
from fastbpe._util.text import repaired
from fastbpe._vocabulary.model import MAX_ID, AddedToken
from fastbpe._vocabulary.vocabulary import Vocabulary

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from fastbpe._core.texts import Texts


class CacheInfo(NamedTuple):
    """The result of `Encoding.cache_info`."""

    hits: int
    misses: int
    evictions: int
    bytes: int


CacheInfo.__module__ = "fastbpe._encoding"  # the name that pickles store


class Encoding(BudgetApi):
    """A vocabulary, ready to turn text into ids and back. Safe across threads, fork and pickle.

    In the methods that tiktoken lacks, special tokens in `allowed_special` (a set, or "all") become their
    ids, and the others are plain text. `add_special_tokens` adds the vocabulary's template, such as BOS and
    EOS, which then counts towards any limit. The methods' examples use this encoding:

    >>> enc = fastbpe.load("gpt2")
    """

    __module__ = "fastbpe"  # the name that pickles store

    def encode_flat(
        self,
        texts: Iterable[str | bytes] | Texts,
        *,
        num_threads: int | None = None,
        bos: int | str | None = None,
        eos: int | str | None = None,
        allowed_special: Specials = (),
        add_special_tokens: bool = False,
        spans: bool = False,
    ) -> FlatIds:
        """The ids of many texts in one array: the fastest way to encode.

        Args:
            texts: Documents as str or UTF-8 bytes, or an Arrow array of strings.
            num_threads: The most threads to use. By default, the CPUs that the process may use.
            bos, eos: An id, or a special token's text, to put before and after each document. It is not
                repeated if the template has put it there.
            allowed_special, add_special_tokens: As for `encode`.
            spans: Whether the result's `spans` is to hold each id's start and end in its own document, as
                from `encode_with_offsets`.

        >>> flat = enc.encode_flat(["hello world", "hello"], eos="<|endoftext|>")
        >>> flat.ids.tolist(), flat.offsets.tolist()
        ([31373, 995, 50256, 31373, 50256], [0, 3, 5])
        >>> flat[1].tolist()
        [31373, 50256]
        """
        internals = self._internals
        first = None if bos is None else internals.token_id(bos, "bos")
        last = None if eos is None else internals.token_id(eos, "eos")
        before, after = framed(internals.template(add_special_tokens), first, last)
        selection, threads = internals.select(allowed_special), thread_count(num_threads)
        encode = internals.locator.many if spans else internals.router.encode_flat
        return FlatIds(*encode(as_texts(texts), selection, threads, before, after))

    def encode_padded(
        self,
        texts: Iterable[str | bytes] | Texts,
        *,
        max_length: int | None = None,
        side: Literal["left", "right"] = "right",
        pad: int | str | None = None,
        truncation_side: Literal["left", "right"] = "right",
        multiple_of: int = 1,
        num_threads: int | None = None,
        allowed_special: Specials = (),
        add_special_tokens: bool = False,
        spans: bool = False,
    ) -> dict[str, NDArray[np.int64]]:
        """A model's `input_ids` and `attention_mask`: a row for each text, as wide as the longest.

        Args:
            texts, num_threads: As for `encode_flat`.
            max_length: If given, longer rows are cut to so many ids. The template is kept whole.
            side: The side that is padded: "left" for generation.
            pad: The id, or the special token's text, to pad with. By default `pad_id`, `eos_id` or 0.
            truncation_side: The end that is cut off.
            multiple_of: The width is rounded up to a multiple of this.
            allowed_special, add_special_tokens: As for `encode`.
            spans: Whether to add `offset_mapping`: each id's start and end in its text, (0, 0) for padding.

        >>> batch = enc.encode_padded(["hello world", "hello"], side="left")
        >>> batch["input_ids"].tolist(), batch["attention_mask"].tolist()
        ([[31373, 995], [50256, 31373]], [[1, 1], [0, 1]])
        """
        internals = self._internals
        check_choice("side", side, ("left", "right"))
        check_choice("truncation_side", truncation_side, ("left", "right"))
        multiple_of = check_integer("multiple_of", multiple_of, 1, MAX_ID)
        before, after = internals.template(add_special_tokens)
        if max_length is not None:
            max_length = min(check_integer("max_length", max_length, len(before + after)), sys.maxsize)
        if isinstance(pad, str):
            pad = internals.token_id(pad, "pad")
        if pad is None:
            pad = (self.eos_id or 0) if self.pad_id is None else self.pad_id
        # An id need not be in the vocabulary: a model may have an extra embedding for padding.
        pad = check_integer("pad", pad, 0, 2**32 - 1)
        selection, threads = internals.select(allowed_special), thread_count(num_threads)
        encode = internals.locator.many if spans else internals.router.encode_flat
        flat = FlatIds(*encode(as_texts(texts), selection, threads, (), ()))
        rows = IdRows(
            flat.ids,
            flat.offsets,
            before=before,
            after=after,
            max_length=-1 if max_length is None else max_length,
            cut_left=truncation_side == "left",
            pad=pad,
            pad_left=side == "left",
            multiple_of=multiple_of,
        )
        batch = {"input_ids": rows.array("ids"), "attention_mask": rows.array("attention")}
        if flat.spans is not None:
            batch["offset_mapping"] = rows.span_array(flat.spans)
        return batch

    def encode_with_offsets(
        self, text: str, *, allowed_special: Specials = (), add_special_tokens: bool = False
    ) -> tuple[list[int], NDArray[np.int64]]:
        """The ids, and the start and end of each in `text`, as the vocabulary's own library has them.

        Args:
            text: Any str. Offsets count its characters.
            allowed_special, add_special_tokens: As for `encode`. The template's ids have the span (0, 0).

        >>> ids, offsets = enc.encode_with_offsets("hello world")
        >>> ids, offsets.tolist()
        ([31373, 995], [[0, 5], [5, 11]])
        """
        if not isinstance(text, str):
            raise not_text(text)
        internals = self._internals
        selection = internals.select(allowed_special) if allowed_special else internals.plain
        return internals.locator.listed(text, selection, add_special_tokens)

    def with_tokens(
        self,
        tokens: Iterable[str],
        *,
        special: bool = True,
        lstrip: bool = False,
        rstrip: bool = False,
        single_word: bool = False,
    ) -> Encoding:
        """A new encoding that has these tokens too. It shares this one's tables and cache.

        Args:
            tokens: Their texts. One that is a token already keeps its id, and the others get the next ids.
            special: Whether they match only where `allowed_special` lets them. If not, they always match.
            lstrip, rstrip: Whether they swallow the white space before them, or after them.
            single_word: Whether they match only with no word character on either side.

        >>> chat = enc.with_tokens(["<|user|>", "<|end|>"])
        >>> chat.encode("<|user|>hello<|end|>", allowed_special="all"), chat.n_vocab
        ([50257, 31373, 50258], 50259)
        """
        if isinstance(tokens, (str, bytes)):
            raise TypeError(
                f"expected an iterable of tokens, not one {type(tokens).__name__}: put it in a list"
            )
        if isinstance(tokens, (set, frozenset, Mapping)):
            raise TypeError(
                f"the tokens' order decides their ids: give a list, not a {type(tokens).__name__}"
            )
        internals = self._internals
        normalized = not special and internals.vocabulary.family != "tiktoken"
        flags = map(bool, (special, lstrip, rstrip, single_word, normalized))
        blank = AddedToken("", 0, *flags)
        added = [blank._replace(text=_token_text(text, index)) for index, text in enumerate(tokens)]
        return with_vocabulary(self, self._as_set(internals.lookups.with_added(added, self.n_vocab)))

    def cache_info(self) -> CacheInfo:
        """The word cache's hits, misses and evictions so far, and its size in bytes."""
        return CacheInfo(*self._internals.router.engine.cache_info())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the vocabulary. Raises UnsupportedError if the format would change the ids.

        Args:
            path: Its suffix names the format: .json for a tokenizer.json, .tiktoken or .fastbpe.
                A folder gets all that AutoTokenizer reads, with the special tokens and the chat template.

        >>> fastbpe.train(["ab ab"], 257).save("tokenizer.json")
        >>> fastbpe.load("tokenizer.json").encode("ab")
        [256]
        """
        save(self._internals.vocabulary, path)


def from_vocabulary(vocabulary: Vocabulary, cache_bytes: int = DEFAULT_CACHE_BYTES) -> Encoding:
    encoding = Encoding.__new__(Encoding)
    encoding._set_up(vocabulary, cache_bytes)
    return encoding


def with_vocabulary(like: Encoding, vocabulary: Vocabulary) -> Encoding:
    """An encoding that shares the tables and cache of `like`, if it has the same model and splits alike."""
    encoding = Encoding.__new__(Encoding)
    encoding._set_up(vocabulary, like._internals.cache_bytes, like._internals)
    return encoding


def encoding_internals(encoding: Encoding) -> EncodingInternals:
    """The one way in which other packages reach past an Encoding's public methods."""
    return encoding._internals


def check_encoding(value: object, name: str | None = None) -> Encoding:
    if not isinstance(value, Encoding):
        # With its module, since tiktoken has a class of the same name.
        kind = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
        wanted = "expected" if name is None else f"{name} must be"
        raise TypeError(f"{wanted} an Encoding, as fastbpe.load gives, not {kind}")
    return value


def _token_text(text: object, index: int) -> str:
    if not isinstance(text, str):
        raise TypeError(f"token {index}: {not_text(text)}")
    if not text or repaired(text) != text:
        raise ValueError(f"token {index} {'holds a surrogate' if text else 'is empty'}")
    return str(text)

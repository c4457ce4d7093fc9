"""The methods that an Encoding shares with tiktoken's, with the same results and exception types."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbpe._core.rules import RefusedToken
from fastbpe._core.texts import Texts
from fastbpe._encoding.base import Base
from fastbpe._encoding.inputs import refuse_columns
from fastbpe._encoding.internals import Specials
from fastbpe._encoding.padding import IdRows
from fastbpe._encoding.unstable import Unstable
from fastbpe._util.checks import not_text, thread_count
from fastbpe._util.lazy import cached_property, require

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from fastbpe._encoding.decoding import TokenIds

# Up to so many texts, a call for each costs less than setting up a batch.
_FEW_TEXTS = 8
_ONE_THREAD = 1 << 17  # characters, below which the engine would not use a second thread anyway


class TiktokenApi(Base):
    def __setstate__(self, state: str | dict[str, Any]) -> None:
        """Under `patch_tiktoken`, tiktoken's pickles arrive too: a name, or the arguments of `Encoding`."""
        if isinstance(state, str):
            vars(self).update(vars(require("tiktoken", None, "this pickle").get_encoding(state)))
        elif "mergeable_ranks" in state:
            Base.__init__(self, **state)
        else:
            super().__setstate__(state)

    def encode_ordinary(self, text: str) -> list[int]:
        """The ids of a text in which special tokens are plain text.

        >>> enc.encode_ordinary("hello world")
        [31373, 995]
        """
        if not isinstance(text, str):
            raise not_text(text)
        encode = self._encode_list  # a local skips Python's look-up of methods, which would miss
        return encode(text, self._plain_handle)

    def encode(
        self,
        text: str,
        *,
        allowed_special: Specials = (),
        disallowed_special: Specials = "all",
        add_special_tokens: bool = False,
    ) -> list[int]:
        """The ids of a text.

        Special tokens steer a model, so by default a text that holds one is refused: it may come from a
        user who is not meant to steer it.

        Args:
            text: Any str. A lone surrogate is read as U+FFFD.
            allowed_special: The special tokens that become their ids: a set, or "all".
            disallowed_special: Those that raise ValueError. "all" is all that are not allowed. A special
                token that is in neither set is plain text.
            add_special_tokens: Whether to put the vocabulary's template, such as BOS and EOS, around the ids.

        >>> enc.encode("hello world")
        [31373, 995]
        >>> enc.encode("hello<|endoftext|>", allowed_special="all")
        [31373, 50256]
        >>> enc.encode("<|endoftext|>", disallowed_special=())
        [27, 91, 437, 1659, 5239, 91, 29]
        """
        if not isinstance(text, str):
            raise not_text(text)
        if allowed_special or disallowed_special != "all":
            handle = self._handle(self._internals.select(allowed_special, disallowed_special))
        elif (handle := self._strict_handle) is None:
            handle = self._strict_handle = self._handle(self._internals.select((), "all"))
        encode = self._encode_list
        try:
            ids = encode(text, handle)
        except RefusedToken as error:
            raise _disallowed(error) from None
        if not add_special_tokens:
            return ids
        before, after = self._internals.template(True)
        return [*before, *ids, *after]

    def encode_to_numpy(
        self,
        text: str,
        *,
        allowed_special: Specials = (),
        disallowed_special: Specials = "all",
        add_special_tokens: bool = False,
    ) -> NDArray[np.uint32]:
        """As `encode`, into a uint32 array."""
        if not isinstance(text, str):
            raise not_text(text)
        internals = self._internals
        selection = internals.select(allowed_special, disallowed_special)
        try:
            if add_special_tokens:
                return internals.router.encode_flat(Texts([text]), selection, 0, *internals.template(True))[0]
            return internals.router.encode_array(text, selection)
        except RefusedToken as error:
            raise _disallowed(error) from None

    def encode_ordinary_batch(
        self, text: Iterable[str], *, num_threads: int | None = None
    ) -> list[list[int]]:
        """As `encode_ordinary`, for each of many texts. `encode_flat` is faster still."""
        return self.encode_batch(text, num_threads=num_threads, disallowed_special=())

    def encode_batch(
        self,
        text: Iterable[str],
        *,
        num_threads: int | None = None,
        allowed_special: Specials = (),
        disallowed_special: Specials = "all",
        add_special_tokens: bool = False,
    ) -> list[list[int]]:
        """As `encode`, for each of many texts. `encode_flat` is faster still.

        Args:
            text: The texts.
            num_threads: The most threads to use. By default, the CPUs that the process may use.
            allowed_special, disallowed_special, add_special_tokens: As for `encode`.

        >>> enc.encode_batch(["hello world", "hello"])
        [[31373, 995], [31373]]
        """
        if type(text) is not list:
            refuse_columns(text)
            text = list(text)
        characters = 0
        for one in text:
            if not isinstance(one, str):
                index = next(index for index, other in enumerate(text) if other is one)
                raise TypeError(f"document {index}: {not_text(one)}")
            characters += len(one)
        threads = 0 if num_threads is None else thread_count(num_threads)
        if 0 < len(text) <= _FEW_TEXTS and characters < _ONE_THREAD:
            rows = []
            for one in text:  # before Python 3.12, a comprehension costs a call
                rows.append(
                    self.encode(
                        one,
                        allowed_special=allowed_special,
                        disallowed_special=disallowed_special,
                        add_special_tokens=add_special_tokens,
                    )
                )
            return rows
        selection = self._internals.select(allowed_special, disallowed_special)
        before, after = self._internals.template(add_special_tokens)
        try:
            flat = self._internals.router.encode_flat(Texts(text), selection, threads, before, after)
        except RefusedToken as error:
            raise _disallowed(error) from None
        return IdRows(*flat).lists("ids")

    def encode_with_unstable(
        self, text: str, *, allowed_special: Specials = (), disallowed_special: Specials = "all"
    ) -> tuple[list[int], list[list[int]]]:
        """The ids that more text cannot change, and the id sequences that could cover the rest."""
        if not isinstance(text, str):
            raise not_text(text)
        try:
            return self._unstable.complete(text, self._internals.select(allowed_special, disallowed_special))
        except RefusedToken as error:
            raise _disallowed(error) from None

    def encode_single_token(self, text_or_bytes: str | bytes) -> int:
        """The id of exactly one token, special or not. KeyError if there is none."""
        token = _as_bytes(text_or_bytes)
        found = self._mergeable_ranks.get(token)
        return self._other_ids[token] if found is None else found

    def decode_bytes(self, tokens: TokenIds) -> bytes:
        """The bytes that the ids stand for. An unknown id is a KeyError."""
        return self._internals.decoding.to_bytes(tokens)

    def decode(self, tokens: TokenIds, errors: str = "replace") -> str:
        """The text that the ids stand for. An unknown id is a KeyError.

        Args:
            tokens: The ids, as a sequence or a NumPy array.
            errors: What becomes of bytes that are not UTF-8, as for `bytes.decode`.

        >>> enc.decode([31373, 995])
        'hello world'
        """
        return self._internals.decoding.to_text(tokens, errors)

    def decode_single_token_bytes(self, token: int) -> bytes:
        """One token's bytes, its leading space included."""
        return self._internals.decoding.table.token(token)

    def decode_tokens_bytes(self, tokens: Iterable[int]) -> list[bytes]:
        """Each token's bytes."""
        return list(map(self._internals.decoding.table.token, tokens))

    def decode_with_offsets(self, tokens: TokenIds) -> tuple[str, list[int]]:
        """The text, which must be valid UTF-8, and the index of the first character of each token.

        >>> enc.decode_with_offsets([31373, 995])
        ('hello world', [0, 5])
        """
        return self._internals.decoding.with_offsets(tokens)

    def decode_batch(
        self, batch: Iterable[TokenIds], *, errors: str = "replace", num_threads: int | None = None
    ) -> list[str]:
        """As `decode`, for each of many sequences. Making strings takes the GIL, so it uses one thread."""
        thread_count(num_threads)
        return [self._internals.decoding.to_text(tokens, errors) for tokens in batch]

    def decode_bytes_batch(self, batch: Iterable[TokenIds], *, num_threads: int | None = None) -> list[bytes]:
        """As `decode_bytes`, for each of many sequences."""
        thread_count(num_threads)
        return list(map(self._internals.decoding.to_bytes, batch))

    def token_byte_values(self) -> list[bytes]:
        """The bytes of every token but the special ones, sorted."""
        return sorted(self._mergeable_ranks)

    def is_special_token(self, token: int) -> bool:
        """Whether this is the id of a special token."""
        if not hasattr(token, "__index__"):
            raise AssertionError(f"expected an id, not {type(token).__name__}")  # as in tiktoken
        return token in self._internals.special_ids

    def _encode_single_piece(self, text_or_bytes: str | bytes) -> list[int]:
        """The ids of one word, with no splitting."""
        ids: list[int] = self._internals.router.runner.encode_words([_as_bytes(text_or_bytes)])[0].tolist()
        return ids

    def _encode_only_native_bpe(self, text: str) -> list[int]:
        return self.encode_ordinary(text)

    def _encode_bytes(self, text: bytes) -> list[int]:
        """The ids of bytes that need not be UTF-8."""
        if not isinstance(text, bytes):
            raise TypeError(f"expected bytes, not {type(text).__name__}")
        try:
            valid = text.decode()
        except UnicodeDecodeError as error:
            valid, broken = text[: error.start].decode(), text[error.start :]
            return self._unstable.encode_broken(valid, broken, self._internals.plain)
        return self.encode_ordinary(valid)

    @cached_property
    def _other_ids(self) -> dict[bytes, int]:
        """The tokens that merging does not know, by their bytes."""
        vocabulary = self._internals.vocabulary
        ids = {bytes([byte]): i for byte, i in enumerate(vocabulary.model.byte_fallback or ())}
        return ids | {token.text.encode(): token.id for token in vocabulary.added}

    @cached_property
    def _unstable(self) -> Unstable:
        return Unstable(self._internals.router, self._internals.decoding.table)


def _as_bytes(text_or_bytes: str | bytes) -> bytes:
    if not isinstance(text_or_bytes, (str, bytes)):
        raise TypeError(f"expected str or bytes, not {type(text_or_bytes).__name__}")
    return text_or_bytes.encode() if isinstance(text_or_bytes, str) else text_or_bytes


def _disallowed(error: RefusedToken) -> ValueError:
    token = error.args[0]
    # Callers of tiktoken look for the words "disallowed special token".
    return ValueError(
        f"the text holds the disallowed special token {token!r}. Pass allowed_special={{{token!r}}} to "
        "encode it as that token, or disallowed_special=() to encode it as plain text."
    )

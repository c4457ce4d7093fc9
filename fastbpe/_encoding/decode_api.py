"""The methods of Encoding that turn ids into text, and look tokens up."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex, overload

from fastbpe._encoding.decoder import on_host
from fastbpe._encoding.tiktoken_api import TiktokenApi
from fastbpe._util.checks import thread_count

if TYPE_CHECKING:
    import numpy as np

    from fastbpe._encoding.decoder import TokenIds
    from fastbpe._encoding.stream import DecodeStream

    Unknown = Literal["raise", "skip"]


class DecodeApi(TiktokenApi):
    def decode(
        self,
        tokens: TokenIds,
        errors: str = "replace",
        *,
        skip_special: bool = False,
        unknown: Unknown = "raise",
    ) -> str:
        """The text that the ids stand for.

        Args:
            tokens: The ids, as a sequence, an array or a tensor.
            errors: What becomes of bytes that are not UTF-8, as for `bytes.decode`.
            skip_special: Whether to leave out special tokens.
            unknown: "raise" makes an id with no token a KeyError. "skip" leaves it out: a model with padded
                embeddings can sample such ids, and labels hold -100.

        >>> enc.decode([31373, 995])
        'hello world'
        >>> enc.decode([31373, 50256, 50300], skip_special=True, unknown="skip")
        'hello'
        """
        internals = self._internals
        plain = not skip_special and unknown == "raise"
        decoding = internals.decoding if plain else internals.skipping(skip_special, unknown)
        return decoding.to_text(tokens, errors)

    def decode_batch(
        self,
        batch: Iterable[TokenIds] | TokenIds,
        *,
        errors: str = "replace",
        num_threads: int | None = None,
        skip_special: bool = False,
        unknown: Unknown = "raise",
    ) -> list[str]:
        """As `decode`, for each of many sequences, or for the rows of a 2-D array or tensor.

        Making strings takes the GIL, so it uses one thread.

        >>> enc.decode_batch([[31373, 995], [31373, 50256]], skip_special=True)
        ['hello world', 'hello']
        """
        thread_count(num_threads)
        return self._internals.skipping(skip_special, unknown).to_texts(batch, errors)

    def decode_stream(
        self,
        *,
        prompt: TokenIds | None = None,
        skip_special: bool = False,
        unknown: Unknown = "raise",
        stop: str | Iterable[str] | None = (),
    ) -> DecodeStream:
        """A decoder for ids as a model writes them: `push` gives the new text, and `flush` the rest.

        Args:
            prompt: The ids that came before. Their text is not given, but a space or a character that
                spans their end comes out right.
            skip_special, unknown: As for `decode`.
            stop: Strings that end the text. The first to appear is left out with all that follows, and
                sets the stream's `stopped`. Text that may be the start of one is held back.

        >>> stream = enc.decode_stream(stop=["\\n\\nUser:"])
        >>> [stream.push(token) for token in enc.encode("a 😀\\n\\nUser: b")], stream.stopped
        (['a', ' ', '😀', '', '', '', '', ''], True)
        """
        stops = (stop,) if isinstance(stop, (str, bytes)) else tuple(stop or ())
        for one in stops:
            if not isinstance(one, str):
                raise TypeError(f"stop must hold strings, not {type(one).__name__}")
            if not one:
                raise ValueError("stop holds the empty string, which is in every text")
        return self._internals.skipping(skip_special, unknown).stream(prompt, tuple(map(str, stops)))

    @overload
    def id_to_token(self, ids: int | np.integer[Any]) -> str | None: ...
    @overload
    def id_to_token(self, ids: Iterable[SupportsIndex]) -> list[str | None]: ...
    def id_to_token(self, ids: Any) -> str | list[str | None] | None:
        """A token as a tokenizer.json spells it, or None if the id has none.

        Args:
            ids: One id, or a sequence, array or tensor of them for a list.

        >>> enc.id_to_token(995), enc.id_to_token([31373, 50256, 50300])
        ('Ġworld', ['hello', '<|endoftext|>', None])
        """
        if type(ids) is not list and type(ids) is not int and hasattr(ids := on_host(ids), "tolist"):
            ids = ids.tolist()
        lookups = self._internals.lookups
        return lookups.tokens((ids,))[0] if hasattr(ids, "__index__") else lookups.tokens(ids)

    @overload
    def token_to_id(self, tokens: str) -> int | None: ...  # type: ignore[overload-overlap]
    @overload
    def token_to_id(self, tokens: Iterable[str]) -> list[int | None]: ...
    def token_to_id(self, tokens: str | Iterable[str]) -> int | list[int | None] | None:
        """The id of a token as `id_to_token` spells it, or None. `encode_single_token` takes plain text.

        Args:
            tokens: One token, or an iterable of them for a list.

        >>> enc.token_to_id("Ġworld"), enc.token_to_id(["hello", "<|endoftext|>", "no such"])
        (995, [31373, 50256, None])
        """
        lookups = self._internals.lookups
        return lookups.ids((tokens,))[0] if isinstance(tokens, (str, bytes)) else lookups.ids(tokens)

"""The end of a text that more text could merge with: tiktoken's encode_with_unstable and _encode_bytes."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator

import numpy as np

from fastbpe._core.engine import Engine
from fastbpe._core.rules import Rules
from fastbpe._core.texts import Texts
from fastbpe._encoding.decoder import DecodeTable
from fastbpe._encoding.router import Router
from fastbpe._encoding.selection import Selection
from fastbpe._unicode import WHITE_SPACE
from fastbpe._util.errors import UnsupportedError
from fastbpe._util.lazy import cached_property


class Unstable:
    def __init__(self, router: Router, table: DecodeTable) -> None:
        self._router = router
        self._table = table
        self._model = router.vocabulary.model
        self._plain = Selection(router.vocabulary, router.plan, frozenset(), frozenset())
        if self._model.characters or table.join(router.encode_list("a", self._plain)).startswith(b" "):
            raise UnsupportedError("this method needs a byte-level vocabulary that adds no prefix")

    def complete(self, text: str, selection: Selection) -> tuple[list[int], list[list[int]]]:
        stable, rest = self._divide(text, selection)
        if not rest:
            return stable, []
        found: set[tuple[int, ...]] = {(token_id,) for _, token_id in self._starting_with(rest)}
        for cut in range(max(1, len(rest) - self._longest), len(rest)):
            for token, _ in self._starting_with(rest[cut:]):
                found.add(self._cover(rest[:cut] + token, len(rest)))
        # A last white space may yet be split off, to start the next word.
        last = rest.decode("utf-8", "replace")[-1]
        if any(low <= ord(last) <= high for low, high in WHITE_SPACE) and (
            head := rest[: -len(last.encode())]
        ):
            found.add((*self._merge(head), *self._merge(last.encode())))
        return stable, [list(ids) for ids in sorted(found)]

    def encode_broken(self, valid: str, broken: bytes, selection: Selection) -> list[int]:
        """The ids of valid text and then broken UTF-8, which tiktoken joins to the text's last word."""
        stable, rest = self._divide(valid, selection)
        return [*stable, *self._router.runner.encode_words([rest + broken])[0].tolist()]

    def _divide(self, text: str, selection: Selection) -> tuple[list[int], bytes]:
        """The stable ids, and the bytes of the last word and of any blank tokens that run into it."""
        runner, token = self._router.runner, self._table.token
        ids = self._router.encode_list(text, selection)
        encoded = runner.encode_sections(list(runner.sections(text, selection))[-1:])
        if not encoded.data:
            return ids, b""
        word = runner.words(encoded, len(encoded.bounds) - 2)[-1]
        cut = len(ids) - len(runner.encode_words([word])[0])
        if cut < len(ids) and not token(ids[cut]).strip(b" \n\t"):
            while cut and not token(ids[cut - 1]).strip(b" \n\t"):
                cut -= 1
        return ids[:cut], self._table.join(ids[cut:])

    def _cover(self, data: bytes, length: int) -> tuple[int, ...]:
        """The first ids of the data, as many as cover `length` bytes."""
        try:
            ids = self._router.encode_list(data.decode(), self._plain)
        except UnicodeDecodeError:
            ids = self._merge(data)
        count = 0
        while length > 0 and count < len(ids):
            length -= len(self._table.token(ids[count]))
            count += 1
        return tuple(ids[:count])

    def _starting_with(self, prefix: bytes) -> Iterator[tuple[bytes, int]]:
        tokens = self._sorted_tokens
        i = bisect_left(tokens, (prefix, -1))
        while i < len(tokens) and tokens[i][0].startswith(prefix):
            yield tokens[i]
            i += 1

    def _merge(self, word: bytes) -> list[int]:
        """The ids that merging alone gives, even for a word that is a token."""
        texts = Texts()
        texts.add_buffer(word, np.array([0, len(word)], np.int64))
        ids: list[int] = self._merger.encode_flat(texts, Rules(words=True), 1)[0].tolist()
        return ids

    @cached_property
    def _merger(self) -> Engine:
        model = self._model._replace(whole_words=False, characters=False, byte_fallback=None, space_mark=None)
        return Engine(model, "none", 1 << 20)

    @cached_property
    def _sorted_tokens(self) -> list[tuple[bytes, int]]:
        special = {token.id for token in self._router.vocabulary.added if token.special}
        return sorted(item for item in self._model.tokens.to_ids().items() if item[1] not in special)

    @cached_property
    def _longest(self) -> int:
        return int(np.diff(self._model.tokens.offsets).max())

"""Tokens by id and ids by token, and the ids that new tokens get."""

from __future__ import annotations

from collections.abc import Iterable
from typing import SupportsIndex

from fastbpe._encoding.token_index import TokenIndex
from fastbpe._vocabulary.model import AddedToken
from fastbpe._vocabulary.vocabulary import Vocabulary


class Lookups:
    """Spells tokens as a tokenizer.json does: `Ġworld`, `▁world`, `<0x0A>`, and added tokens as they are."""

    def __init__(self, vocabulary: Vocabulary, index: TokenIndex) -> None:
        self._vocabulary = vocabulary
        self._index = index
        model = vocabulary.model
        gaps = {i: token.decode("utf-8", "replace") for i, token in vocabulary.gaps.items()}
        gaps |= {i: model.marked(text) for i, text in gaps.items() if not vocabulary.has_plain_spaces(i)}
        self._tokens = gaps | {i: f"<0x{byte:02X}>" for byte, i in enumerate(model.byte_fallback or ())}
        self._tokens |= {token.id: token.text for token in reversed(vocabulary.added)}
        self._ids = {text: i for i, text in self._tokens.items()}
        self._ids |= {token.text: token.id for token in vocabulary.added}

    def tokens(self, ids: Iterable[SupportsIndex]) -> list[str | None]:
        return self._index.tokens(ids, self._tokens)

    def ids(self, tokens: Iterable[str]) -> list[int | None]:
        return self._index.ids(tokens, self._ids)

    def with_added(self, tokens: Iterable[AddedToken], next_id: int) -> Vocabulary:
        """The vocabulary with these tokens too. Their own ids are ignored.

        As in tokenizers, one that the vocabulary has keeps its id, and the others count up from `next_id`.
        """
        vocabulary = self._vocabulary
        added = {token.text: token for token in vocabulary.added}
        for token in tokens:
            if vocabulary.family == "sentencepiece" and token.normalized:
                token = token._replace(text=vocabulary.model.marked(token.text))
            if old := added.get(token.text):
                # A special token stays special: otherwise any user's text could steer the model with it.
                added[token.text] = old if old.special and not token.special else token._replace(id=old.id)
                continue
            found = self._own_id(token.text)
            added[token.text] = token._replace(id=next_id if found is None else found)
            next_id += found is None
        return vocabulary._replace(added=tuple(added.values()))

    def _own_id(self, text: str) -> int | None:
        vocabulary = self._vocabulary
        if vocabulary.family == "tiktoken":
            return self._index.find(text.encode())
        (found,) = self.ids([text])
        if found is None:
            return None
        model = vocabulary.model
        meant = model.tokens.get(found)
        if found in (model.byte_fallback or ()) or meant not in (b"", model.unmarked(text).encode()):
            raise ValueError(
                f"{text!r} cannot be added: it is how {vocabulary.name} spells id {found}, which stands for "
                "other bytes, so that id would have two meanings"
            )
        return found

"""Decodes as a `tokenizers.Tokenizer` does, which differs from `Encoding.decode` in its added tokens."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from fastbpe._encoding.decoding import Decoding
from fastbpe._vocabulary.alphabet import unspell
from fastbpe._vocabulary.vocabulary import Vocabulary


class BackendDecoding:
    """`fault` says why the backend has to decode, if it does."""

    def __init__(self, backend: Any, vocabulary: Vocabulary) -> None:
        # tokenizers runs an added token through the decoder, as the normalizer has spelled it.
        added = tuple(token._replace(text=backend.id_to_token(token.id)) for token in vocabulary.added)
        gaps = dict(vocabulary.gaps)
        if not vocabulary.model.characters:
            for token in added:
                with suppress(UnicodeEncodeError):
                    gaps[token.id] = unspell(token.text)
        special = {token.text for token in vocabulary.added if token.special}
        self._skipped = [token.id for token in added if token.text in special]
        keeping = Decoding(vocabulary._replace(added=added, gaps=gaps), skip_unknown=True)
        self._decodings = {False: keeping}
        # With byte fallback, broken UTF-8 is replaced a run of tokens at a time: that is left to the backend.
        self._errors = "strict" if vocabulary.model.byte_fallback else "replace"
        self.fault = None
        if not vocabulary.decoder:
            self.fault = "there is no decoder"
        elif not keeping.tabular:
            self.fault = "the decoder needs the whole text"
        else:
            # Only tokens outside the model's table can differ. Twice, as a text's first may lose a space.
            rows = [[i, i] for i in sorted({*gaps, *(token.id for token in added)})]
            for ids, text in zip(rows, self.texts(backend, rows, False), strict=True):
                if text != backend.decode(ids, False):
                    self.fault = f"the decoder treats {backend.id_to_token(ids[0])!r} in its own way"

    def texts(self, backend: Any, rows: Iterable[Any], skip_special: bool) -> list[str]:
        if (decoding := self._decodings.get(skip_special)) is None:
            decoding = self._decodings[True] = self._decodings[False].variant(self._skipped, True)
        join, errors, texts = decoding.table.join, self._errors, []
        for ids in rows:
            try:
                texts.append(join(ids).decode("utf-8", errors))
            except UnicodeDecodeError:
                texts.append(backend.decode(list(ids), skip_special))
        return texts

"""A corpus as its distinct words, each tokenized by the merges so far, with their counts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastbpe._core.engine import Engine
from fastbpe._core.rules import Rules
from fastbpe._core.sequences import SequenceTable
from fastbpe._core.texts import Texts
from fastbpe._encoding import DEFAULT_CACHE_BYTES
from fastbpe._formats.native import Rows, as_array
from fastbpe._training.counting import Words
from fastbpe._training.learner import WAITING
from fastbpe._training.replay import replay
from fastbpe._vocabulary.model import Model

if TYPE_CHECKING:
    from numpy.typing import NDArray


class TokenRuns(NamedTuple):
    """Run i, usually a word, is ids[offsets[i]:offsets[i + 1]], and occurs counts[i] times."""

    ids: NDArray[np.uint32]
    offsets: NDArray[np.int64]
    counts: NDArray[np.uint64]

    @classmethod
    def encoded(cls, words: Words, model: Model, threads: int, *, text: bool = False) -> TokenRuns:
        """Tokenizes the words with the encoder. `text` says that they are valid UTF-8, which is faster."""
        if np.array_equal(model.tokens.offsets, np.arange(257)) and not model.characters:
            table = bytes.maketrans(model.tokens.data, bytes(range(256)))
            ids = np.frombuffer(words.data.tobytes().translate(table), np.uint8).astype(np.uint32)
            return cls(ids, words.offsets, words.counts)
        texts = Texts()
        texts.add_buffer(words.data.data, words.offsets)
        engine = Engine(model, "none", DEFAULT_CACHE_BYTES)
        return cls(*engine.encode_flat(texts, Rules(words=not text), threads), words.counts)

    def replayed(self, merges: Rows) -> TokenRuns:
        if not merges:
            return self
        return TokenRuns(*replay(SequenceTable(as_array(merges)), self.ids, self.offsets), self.counts)

    def in_order(self, trails: Sequence[NDArray[np.uint32]]) -> TokenRuns:
        """The corpus as one run with an id for each word: its token, or WAITING while it is several.

        The end of a document is a word that stays WAITING, so no merge crosses it.
        """
        symbols = np.arange(WAITING, WAITING + len(self.offsets), dtype=np.uint32)
        whole = np.flatnonzero(np.diff(self.offsets) == 1)
        symbols[whole] = self.ids[self.offsets[whole]]
        ids, done = np.empty(sum(map(len, trails)), np.uint32), 0
        for trail in trails:
            symbols.take(trail, out=ids[done : done + len(trail)], mode="clip")
            done += len(trail)
        return TokenRuns(ids, np.array([0, done], np.int64), np.ones(1, np.uint64))

"""Models that mark where a word goes on ("##ing") or ends ("ing</w>").

A word's first symbols then depend on their place in it. The engine's tables need each token to be its parts
joined, so they are built for a stand-in model, in which each such symbol is a character of its own.
"""

from __future__ import annotations

import codecs
from typing import TYPE_CHECKING

import numpy as np

from fastbpe._encoding.aligned import character_starts
from fastbpe._util.errors import UnsupportedError
from fastbpe._vocabulary.model import Model, TokenBytes

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Offsets = NDArray[np.int64]

_CONTINUES, _ENDS = 1, 2  # the bits of a place in a word
_FIRST_CODE, _SURROGATES = 0x21, range(0xD800, 0xE000)


class Affixes:
    """`inner` is the stand-in, with the same ids. `first_ids` is by unit << 2 | place, and -1 for none."""

    def __init__(self, model: Model) -> None:
        self._model = model
        ids = model.tokens.to_ids()
        self._spellings: dict[int, str] = {}
        if model.unk is not None:
            self._spell(model.unk)
        prefix, suffix = model.word_prefix.encode(), model.word_suffix.encode()
        firsts = {}
        for place in range(4):
            left, right = prefix if place & _CONTINUES else b"", suffix if place & _ENDS else b""
            for token, i in ids.items():
                if (
                    len(token) <= len(left) + 4 + len(right)
                    and token.startswith(left)
                    and token.endswith(right)
                ):
                    middle = token[len(left) : len(token) - len(right)]
                    if len(symbol := middle.decode() if model.characters else middle) == 1:
                        firsts[ord(symbol) << 2 | place] = i
                        self._spell(i)
        self.first_ids = np.full(max(firsts, default=0) + 2, -1, np.int64)
        self.first_ids[list(firsts)] = list(firsts.values())
        merges = self._spell_merges()
        tokens = TokenBytes.from_ids({text.encode(): i for i, text in self._spellings.items()})
        self.inner = Model(tokens, merges, whole_words=False, characters=True)
        self._lengths = np.array([len(self._spellings.get(i, "")) for i in range(tokens.size)], np.int64)

    def _spell(self, token_id: int) -> None:
        code = _FIRST_CODE + len(self._spellings)
        code += len(_SURROGATES) if code >= _SURROGATES.start else 0
        if code > 0x10FFFF:
            raise UnsupportedError("a model with affixes and over a million one-character tokens")
        self._spellings.setdefault(token_id, chr(code))

    def _spell_merges(self) -> NDArray[np.uint32]:
        """Spells each token that merges can make, and gives those merges."""
        model, spellings = self._model, self._spellings
        assert model.merges is not None
        rows = model.merges.tolist()
        waiting: dict[int, list[list[int]]] = {}  # by a part that has no spelling yet
        ready = rows[::-1]
        while ready:
            left, right, result = row = ready.pop()
            if left not in spellings or right not in spellings:
                waiting.setdefault(right if left in spellings else left, []).append(row)
                continue
            joined = spellings[left] + spellings[right]
            if spellings.setdefault(result, joined) != joined:
                raise UnsupportedError(
                    f"merges make {model.tokens.get(result)!r} both with a word's affix and from text like it"
                )
            ready += waiting.pop(result, ())
        return model.merges[[left in spellings and right in spellings for left, right, _ in rows]]

    def spans(self, data: bytes, bounds: Offsets, ids: NDArray[np.uint32]) -> tuple[Offsets, Offsets]:
        """The start and end in `data` of each of the words' ids."""
        starts, ends = self._symbols(data, bounds)
        taken = np.cumsum(self._lengths[ids])
        return starts[taken - self._lengths[ids]], ends[taken - 1]

    def _symbols(self, data: bytes, bounds: Offsets) -> tuple[Offsets, Offsets]:
        """The start and end of each first symbol."""
        model = self._model
        if model.characters:
            edges = character_starts(data)
            units = np.frombuffer(codecs.utf_32_le_encode(data.decode())[0], "<u4").astype(np.int64)
        else:
            edges, units = np.arange(len(data) + 1), np.frombuffer(data, np.uint8).astype(np.int64)
        bounded = np.zeros(len(data) + 1, bool)
        bounded[bounds] = True
        starts, ends = edges[:-1], edges[1:]
        continues = ~bounded[starts]
        places = continues * _CONTINUES | bounded[ends] * _ENDS
        unknown = self.first_ids.take(units << 2 | places, mode="clip") < 0
        kept = ~unknown | (model.unk is not None)
        if model.fuse_unk:
            kept[1:] = ~(unknown[1:] & unknown[:-1] & continues[1:])
            return starts[kept], np.append(starts[kept], len(data))[1:]
        return starts[kept], ends[kept]

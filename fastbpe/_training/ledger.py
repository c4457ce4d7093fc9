"""The tokens and merges of a vocabulary in the making.

The bytes between two token boundaries merge as they would alone. So only one merge can ever make a given
token, and the ledger keeps no other. That is why an encoder, which merges by rank,
gives what the merges give when they are applied in turn.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from fastbpe._encoding import Encoding, encoding_internals
from fastbpe._formats.native import as_array, make_model
from fastbpe._vocabulary.model import MAX_ID, Model, TokenBytes

Merge = tuple[bytes, ...]
Parts = tuple[int, ...]
Row = tuple[int, ...]  # the parts, then the result

WORD_END = b""  # between the parts of a merge of whole words


class Ledger:
    def __init__(self, base: Encoding, size: int) -> None:
        """`base` has a list of merges, and owns the ids below `size`."""
        self._base = base
        self._model = encoding_internals(base).vocabulary.model
        self.ids = self._model.tokens.to_ids()
        self.tokens = [b""] * size
        for token, i in self.ids.items():
            self.tokens[i] = token
        self._first = size
        self._merges: dict[Parts, tuple[int, int]] = {}  # the rank and the result
        self._ranks = 0
        self._widest = 2
        self._joins: dict[Parts, int] = {}

    @property
    def mark(self) -> int:
        """The rank of the next merge."""
        return self._ranks

    def add(self, parts: Parts, token: bytes, *, joins_words: bool = False) -> int:
        """Records a merge, and returns the id of its token."""
        result = self.ids.setdefault(token, len(self.tokens))
        if result == len(self.tokens):
            self.tokens.append(token)
        if joins_words:
            self._joins[parts] = result
        elif parts:
            self._merges[parts] = self._ranks, result
            self._ranks += 1
            if len(parts) > self._widest:
                self._widest = len(parts)
        return result

    def rows(self, since: int = 0) -> list[Row]:
        """The merges inside words, from a `mark` on."""
        rows = []
        for parts, (rank, result) in reversed(self._merges.items()):
            if rank < since:
                break
            rows.append((*parts, result))
        return rows[::-1]

    def joins(self) -> list[Row]:
        return [(*parts, result) for parts, result in self._joins.items()]

    def merges(self) -> list[Merge]:
        tokens = self.tokens
        found = [(row[-1], tuple(tokens[i] for i in row[:-1])) for row in self.rows()]
        if self._joins:  # then every merge has a new token, so the ids are in rank order
            found += [(i, (tokens[left], WORD_END, tokens[right])) for left, right, i in self.joins()]
            found.sort()
        return [merge for _, merge in found]

    def model(self) -> Model:
        tokens, old = TokenBytes.from_ids(self.ids), self._model
        assert old.merges is not None
        if self._joins or self._widest > 2:
            return make_model(tokens, self.rows(), self.joins())
        return old._replace(tokens=tokens, merges=as_array([*old.merges.tolist(), *self.rows()]))

    def extend(self, merges: Iterable[Sequence[bytes]], widest: int, words: bool) -> None:
        """Records a caller's merges, or none if one is wrong. With `words`, they may join whole words."""
        for merge in self._checked(merges, widest, words):
            token = b"".join(merge)
            parts = tuple(self.ids[part] for part in merge if part)
            if token not in self.ids:
                self.add(parts, token, joins_words=WORD_END in merge)
            elif not words and self.ids[token] >= self._first and self._encode(token) == parts:
                # No earlier merge can have made the token, so those that name it have never applied.
                unused = self.ids[token]
                self._merges = {
                    old: made for old, made in self._merges.items() if unused not in (*old, made[1])
                }
                self.add(parts, token)

    def _checked(self, merges: Iterable[Sequence[bytes]], widest: int, words: bool) -> list[Merge]:
        checked = []
        made: dict[bytes, Merge] = {}
        for number, given in enumerate(merges):
            if not isinstance(given, (tuple, list)) or not all(isinstance(part, bytes) for part in given):
                raise TypeError(f"merge {number} must be a tuple of bytes, not {given!r}")
            merge = tuple(given)
            parts = merge[::2] if words and len(merge) == 3 and merge[1] == WORD_END else merge
            if not 2 <= len(parts) <= widest:
                count = "2" if widest == 2 else f"2 to {widest}"
                raise ValueError(f"merge {number} must join {count} tokens, but is {merge!r}")
            for part in parts:
                if part not in self.ids and part not in made:
                    raise ValueError(
                        f"merge {number} needs the token {part!r}, which nothing before it makes"
                    )
            token = b"".join(merge)
            if token not in self.ids:
                made.setdefault(token, merge)
            if words and made.get(token) != merge and not self._has(merge):
                raise ValueError(f"merge {number} makes {token!r} in a second way, which boundless rules out")
            checked.append(merge)
        if len(self.tokens) + len(made) > MAX_ID + 1:
            raise ValueError(f"these merges make more than the limit of {MAX_ID + 1} tokens")
        return checked

    def _has(self, merge: Merge) -> bool:
        parts = tuple(self.ids.get(part, -1) for part in merge if part)
        return parts in (self._joins if WORD_END in merge else self._merges)

    def _encode(self, word: bytes) -> Parts:
        """Slow, and only for a token that two merges claim."""
        ids = tuple(encoding_internals(self._base).router.runner.encode_words([word])[0].tolist())
        while found := [
            (*self._merges[ids[start:end]], start, end)
            for start in range(len(ids))
            for end in range(start + 2, min(start + self._widest, len(ids)) + 1)
            if ids[start:end] in self._merges
        ]:
            _, result, start, end = min(found)
            ids = (*ids[:start], result, *ids[end:])
        return ids

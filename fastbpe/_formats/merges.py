"""A model's merges in a form that any two models can be compared by.

Whatever happens inside a stretch of a word, until a merge crosses its ends, also happens when that stretch
is a word of its own. So a token is only ever made from one pair: the last merge of its own text. A model
that lists just those pairs, in the same order, gives the same ids.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby, pairwise
from typing import NamedTuple

from fastbpe._errors import UnsupportedError
from fastbpe._vocabulary import Model

_NEVER = 1 << 62


class Merge(NamedTuple):
    rank: int
    left: bytes
    right: bytes


def canonical_merges(model: Model) -> tuple[list[tuple[bytes, bytes]], list[bytes]]:
    """The pairs that make tokens, lowest rank first; and the tokens that no merge reaches."""
    ids = model.tokens.to_ids()
    rank_of = _ranking(model, ids)
    merges, unreachable = [], []
    for token in ids:
        if model.characters:
            symbols = [character.encode() for character in token.decode()]
        else:
            symbols = [token[i : i + 1] for i in range(len(token))]
        if len(symbols) > 1:
            last = _last_merge(symbols, rank_of) if all(map(ids.__contains__, symbols)) else None
            if last is None:
                unreachable.append(token)
            else:
                merges.append(last)
    merges.sort(key=lambda merge: (merge.rank, -len(merge.left), merge.left))
    _require_harmless_ties(merges)
    return [(left, right) for _, left, right in merges], unreachable


def _ranking(model: Model, ids: dict[bytes, int]) -> Callable[[bytes, bytes], int]:
    if model.merges is not None:
        text = {i: token for token, i in ids.items()}
        pairs = {
            (text[left], text[right]): rank for rank, (left, right, _) in enumerate(model.merges.tolist())
        }
        return lambda left, right: pairs.get((left, right), _NEVER)
    if model.ranks is not None:
        ranks = model.ranks.tolist()
        ids = {token: ranks[i] for token, i in ids.items()}
    return lambda left, right: ids.get(left + right, _NEVER)


def _last_merge(parts: list[bytes], rank_of: Callable[[bytes, bytes], int]) -> Merge | None:
    """The merge that leaves one part, if merging gets that far."""
    ranks = list(map(rank_of, parts, parts[1:]))
    while (rank := min(ranks)) != _NEVER:
        if len(ranks) == 1:
            return Merge(rank, *parts)
        i = ranks.index(rank)
        parts[i] += parts.pop(i + 1)
        del ranks[i]
        if i:
            ranks[i - 1] = rank_of(parts[i - 1], parts[i])
        if i < len(ranks):
            ranks[i] = rank_of(parts[i], parts[i + 1])
    return None


def _require_harmless_ties(merges: list[Merge]) -> None:
    """Of tied merges the leftmost goes first, which a list of merges cannot say.

    Longest first does the same for a chain, where each merge extends the result of the one before and no
    other merge uses those results. SentencePiece's runs of spaces are such a chain.
    """
    for _, group in groupby(merges, lambda merge: merge.rank):
        tied = list(group)
        if len(tied) > 1:
            results = {left + right for _, left, right in tied}
            uses = sum((left in results) + (right in results) for _, left, right in merges)
            if uses != len(tied) - 1 or any(a.left != b.left + b.right for a, b in pairwise(tied)):
                first, second = (merge.left + merge.right for merge in tied[:2])
                raise UnsupportedError(f"{first!r} and {second!r} have the same rank, and merges cannot tie")

"""A model's merges in a form that any two models can be compared by.

The bytes that become a token merge in the same order inside any word as they do alone, since no merge
crosses their ends before that token is made. So a token only ever comes from one pair: the last merge of its
own text. A model that lists just those pairs, in the same order, gives the same ids.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby
from typing import NamedTuple

from fastbpe._util.errors import UnsupportedError
from fastbpe._vocabulary.model import Model

Ranking = Callable[[bytes, bytes], int]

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
            last = _merge(symbols, rank_of) if all(map(ids.__contains__, symbols)) else None
            if last is None:
                unreachable.append(token)
            else:
                merges.append(last)
    merges.sort(key=lambda merge: (merge.rank, -len(merge.left + merge.right)))
    _require_harmless_ties(merges)
    return [(left, right) for _, left, right in merges], unreachable


def _ranking(model: Model, ids: dict[bytes, int]) -> Ranking:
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


def _merge(parts: list[bytes], rank_of: Ranking) -> Merge | None:
    """Merges the parts in place. Returns the merge that leaves one part, if it gets that far."""
    ranks = list(map(rank_of, parts, parts[1:]))
    last = None
    while ranks and (rank := min(ranks)) != _NEVER:
        if len(ranks) == 1:
            last = Merge(rank, *parts)
        i = ranks.index(rank)
        parts[i] += parts.pop(i + 1)
        del ranks[i]
        if i:
            ranks[i - 1] = rank_of(parts[i - 1], parts[i])
        if i < len(ranks):
            ranks[i] = rank_of(parts[i], parts[i + 1])
    return last


def _require_harmless_ties(merges: list[Merge]) -> None:
    """Of merges with equal ranks the leftmost goes first, which an ordered list of merges cannot express."""
    for _, group in groupby(merges, lambda merge: merge.rank):
        tied = [(left, right) for _, left, right in group]
        if len(tied) > 1 and not _are_runs_in_order(tied, merges):
            first, second = map(b"".join, tied[:2])
            raise UnsupportedError(f"{first!r} and {second!r} have the same rank, and merges cannot tie")


def _are_runs_in_order(tied: list[tuple[bytes, bytes]], merges: list[Merge]) -> bool:
    """Whether tied merges only build runs of one symbol, and build the same ones when taken in this order.

    That holds for SentencePiece's runs of spaces. A long run starts with the longest token either way, and
    the rest is a shorter run, so a few lengths settle them all.
    """
    results, order = set(map(b"".join, tied)), {pair: rank for rank, pair in enumerate(tied)}
    symbol, longest = tied[-1][0], max(results, key=len)
    if len(symbol.decode(errors="replace")) > 1 or any(result.replace(symbol, b"") for result in results):
        return False
    if any((left, right) not in order and not results.isdisjoint((left, right)) for _, left, right in merges):
        return False
    for length in range(2, 4 * len(longest) // len(symbol)):
        leftmost, ordered = [symbol] * length, [symbol] * length
        _merge(leftmost, lambda *pair: 0 if pair in order else _NEVER)
        _merge(ordered, lambda *pair: order.get(pair, _NEVER))
        if leftmost != ordered:
            return False
    return ordered[0] == longest

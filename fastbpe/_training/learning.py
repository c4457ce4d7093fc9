"""The loop that every method shares: take the best candidate that is allowed, and merge it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

from fastbpe._training.learner import Learner
from fastbpe._training.ledger import Ledger, Parts
from fastbpe._training.token_runs import TokenRuns
from fastbpe._util.progress import Advance

if TYPE_CHECKING:
    from fastbpe._training.counting import Numbers


class Limits(NamedTuple):
    parts: int  # tokens in one merge
    min_frequency: int
    longest: int  # bytes in a token
    words: int | None  # in a token
    banned: Collection[bytes]


class Order(NamedTuple):
    """The corpus as the numbers of its words, which boundless needs."""

    trails: Sequence[Numbers]
    number_of: Callable[[bytes], int | None]


def learn(ledger: Ledger, runs: TokenRuns, goal: int, limits: Limits, advance: Advance) -> None:
    """Adds merges until the ledger has `goal` tokens, or no candidate is left."""
    learner = Learner(*runs, vocab_size=goal, width=limits.parts, min_frequency=limits.min_frequency)
    while len(ledger.tokens) < goal:
        score, parts, token = _best(learner, ledger, limits)
        if not score:
            break
        learner.merge(ledger.add(parts, token))
        advance(1)


def learn_boundless(
    ledger: Ledger, words: TokenRuns, order: Order, goal: int, limits: Limits, advance: Advance
) -> None:
    """As `learn`, with merges of whole words as candidates too. On a tie, a merge inside a word wins."""
    inside = Learner(*words, vocab_size=goal, min_frequency=limits.min_frequency)
    across = Learner(
        *words.in_order(order.trails).replayed(ledger.joins()),
        vocab_size=goal,
        min_frequency=limits.min_frequency,
        words=len(words.offsets),
    )
    while len(ledger.tokens) < goal:
        score, parts, token = _best(inside, ledger, limits)
        rival_score, rival_parts, rival = _best(across, ledger, limits)
        if (-rival_score, rival_parts) < (-score, parts):
            across.merge(ledger.add(rival_parts, rival, joins_words=True))
        elif score:
            result = ledger.add(parts, token)
            inside.merge(result)
            if (word := order.number_of(token)) is not None:
                across.wake(word, result)
        else:
            break
        advance(1)


def _best(learner: Learner, ledger: Ledger, limits: Limits) -> tuple[int, Parts, bytes]:
    while True:
        score, parts = learner.best()
        texts = [ledger.tokens[i] for i in parts]
        token = b"".join(texts)
        if not score or (
            token not in ledger.ids
            and len(token) <= limits.longest
            and token not in limits.banned
            and b"" not in texts  # a base's unknown or fallback token
            and (limits.words is None or len(token.split()) <= limits.words)
        ):
            return score, parts, token
        learner.pass_over()

"""The permutation and the interleaving behind Rows."""

import random
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

from fastbpe._packing.mix import Phase
from fastbpe._packing.rows_order import Interleaving, Permutation, RowOrder


def chi_squared(counts):
    """In standard deviations above what chance gives."""
    counts = np.ravel(counts)
    freedom = len(counts) - 1
    return (((counts - counts.mean()) ** 2).sum() / counts.mean() - freedom) / (2 * freedom) ** 0.5


def test_every_size_is_permuted():
    for size in [*range(1, 70), 255, 256, 257, 1000, 4099]:
        permutation = Permutation(size, size)
        assert sorted(permutation[index] for index in range(size)) == list(range(size))


def test_all_orders_of_a_few_rows_are_equally_likely():
    orders = Counter(tuple(map(Permutation(4, seed).__getitem__, range(4))) for seed in range(1200))
    assert len(orders) == 24
    assert chi_squared(list(orders.values())) < 4


@pytest.mark.parametrize("size", [10_000, 10**9 + 7, 2**50])
@pytest.mark.parametrize("stride", [1, 64, 100])
def test_a_row_says_nothing_about_the_next(size, stride):
    """A rank of a sampler takes every `stride`th index."""
    permutation = Permutation(size, 0)
    places = np.array([permutation[index] / size for index in range(5000)])
    pairs = np.histogram2d(places[:-stride], places[stride:], 10, [(0, 1)] * 2)[0]
    assert chi_squared(pairs) < 4


@pytest.mark.parametrize("seed", range(10))
def test_shares_hold_at_every_row(seed):
    rng = random.Random(seed)
    names = [str(number) for number in range(rng.choice([1, 2, 3, 10, 40]))]
    starts = [0, *sorted(rng.sample(range(1, 2000), rng.randrange(3)))]
    weights = [{name: rng.choice([0, 1, rng.random() ** 4]) for name in names} | {"0": 0.3} for _ in starts]
    phases = list(map(Phase, starts, weights))
    interleaving, counts = Interleaving(phases, 7), Counter()
    shares = None
    for row in range(400):
        current = [phase for phase in phases if phase.start <= 7 * row][-1].shares()
        if current != shares:
            shares, owed = current, dict.fromkeys(names, Fraction(0))
        name, earlier = interleaving[row]
        assert shares[name] and earlier == counts[name]
        counts[name] += 1
        owed = {other: owed[other] + shares[other] - (other == name) for other in names}
        assert max(map(abs, owed.values())) < 2
    assert interleaving.counts(400) == counts


def test_the_order_never_changes():
    """Runs resume by an index."""
    order = RowOrder({"a": 10**9, "b": 5}, [Phase(0, {"a": 0.7, "b": 0.3})], 2048, seed=1)
    names, rows = zip(*(order[index] for index in (0, 1, 2, 3, 4, 5, 10**12)), strict=True)
    assert "".join(names) == "abaabaa"
    assert rows == (763581744, 3, 889731564, 837808877, 1, 530692516, 990848769)

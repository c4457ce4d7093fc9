"""Proves between which two characters a text can be cut, whatever the rest of it is."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fastbpe._core.automaton import BETWEEN_WORDS, INSIDE, START, WITHIN_A_WORD
from fastbpe._regex.automaton.machine import Machine

if TYPE_CHECKING:
    from fastbpe._regex.automaton.machine import Table


def safe_cuts(machine: Machine, tail: int, longest_tail: int) -> Table:
    """By left and right symbol: BETWEEN_WORDS, WITHIN_A_WORD if the cut may also divide a word, or else 0.

    The left character may go on with up to `longest_tail` bytes of the symbol `tail`.
    """
    size = machine.backward.next.shape[1]
    tails = [[tail] * count for count in range(longest_tail + 1)]
    cuts = [[_cuts_after([left, *rest], machine) for left in range(size)] for rest in tails]
    return np.asarray(np.min(cuts, axis=0), np.uint8)


def _cuts_after(left: list[int], machine: Machine) -> Table:
    backward, forward = machine
    # The left side is unchanged if the backward pass crosses its last character as it would from the end.
    states = np.arange(len(backward.next))
    unchanged, hints = np.ones(len(states), bool), []
    for symbol in reversed(left):
        hints.append(backward.output[states[0], symbol])
        unchanged &= backward.output[states, symbol] == hints[-1]
        states = backward.next[states, symbol]
    unchanged &= states == states[0]

    # The right side is unchanged if the forward pass enters it as it would from the start.
    reached = np.ones(len(forward.next), bool)
    for hint in reversed(hints):
        reached = np.bincount(forward.next[reached, hint], minlength=len(reached)) > 0
    marks, fresh = forward.output[reached], forward.output[0]
    divided = (marks == INSIDE) & (fresh == START)
    safety = np.where(marks == fresh, BETWEEN_WORDS, np.where(divided, WITHIN_A_WORD, 0))
    by_hint = (safety * (forward.next[reached] == forward.next[0])).min(axis=0)
    return np.asarray((by_hint[backward.output] * unchanged[backward.next]).min(axis=0))

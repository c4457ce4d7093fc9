"""Compiles any chain of splits to tables, which `_core/automaton.pyx` runs in two passes over a text.

Only a vocabulary whose pattern has no scanner imports this package.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np

from fastbpe._core.automaton import DROP, OUTPUT_BITS, Splits
from fastbpe._regex.automaton.alphabet import SEPARATOR, Alphabet
from fastbpe._regex.automaton.cuts import safe_cuts
from fastbpe._regex.automaton.machine import Automaton, OutOfReach, chained
from fastbpe._regex.automaton.splits import machine_of
from fastbpe._regex.syntax import parse
from fastbpe._vocabulary.model import Prefix
from fastbpe._vocabulary.steps import Split

if TYPE_CHECKING:
    from fastbpe._regex.automaton.machine import Table

_NO_SPLIT = Split(r"[^\s\S]")


@functools.lru_cache(maxsize=32)
def compile_splits(
    splits: tuple[Split, ...],
    byte_splits: tuple[Split, ...] = (),
    space: str = " ",
    then: Splits | None = None,
    prefix: Prefix = "never",
) -> Splits | None:
    """None if a pattern looks behind by over one character, or needs too many states.

    Args:
        byte_splits: Those that follow ByteLevel, and so see each byte as a character.
        space: What the patterns see in place of a space.
        then: Splits each word further, after `prefix` has given it a leading space.
    """
    steps = [*((it, False) for it in splits), *((it, True) for it in byte_splits)] or [(_NO_SPLIT, False)]
    trees = [parse(split.pattern, split.dialect if split.regex else None) for split, _ in steps]
    sets: tuple[list[int], list[int]] = [], []
    for tree, (_, spelled) in zip(trees, steps, strict=True):
        sets[spelled].extend(tree.sets())
    try:
        alphabet = Alphabet(*sets, space)
        machines = [
            machine_of(it, tree, alphabet, spelled) for tree, (it, spelled) in zip(trees, steps, strict=True)
        ]
        machine = functools.reduce(chained, machines)
        backward, forward = map(_packed, machine)
    except OutOfReach:
        if len(steps) == 1 or prefix == "first":
            return None
        # The halves may still fit, and then run as stages.
        half = len(steps) // 2
        spelled_half = max(half - len(splits), 0)
        later = compile_splits(splits[half:], byte_splits[spelled_half:], space, then, prefix)
        return later and compile_splits(splits[:half], byte_splits[:spelled_half], space, later)
    tail = int(np.bincount(alphabet.by_byte[0x80:0xC0]).argmax())
    cuts = safe_cuts(machine, tail, 3 if byte_splits else 0)
    read = (np.arange(alphabet.size) > SEPARATOR) & ~(alphabet.continues & (not byte_splits))
    drops = bool((machine.forward.output == DROP).any(axis=0)[machine.backward.output[:, read]].any())
    return Splits(alphabet.by_point, alphabet.by_byte, backward, forward, cuts, tail, drops, then, prefix)


def _packed(automaton: Automaton) -> Table:
    """Each cell has the index of the next state's row above its output."""
    if automaton.output.max() >> OUTPUT_BITS or automaton.next.size >> 32 - OUTPUT_BITS:
        raise OutOfReach
    return np.ascontiguousarray(
        automaton.next.astype(np.uint32) * automaton.next.shape[1] << OUTPUT_BITS | automaton.output,
        np.uint32,
    )

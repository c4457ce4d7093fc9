"""A pair of automata that splits a text in two passes, and how two such pairs become one.

Whether a word starts at a byte can depend on text far to its right. So the first automaton reads the text
backwards, and leaves at each byte a *hint*: all that matters of the text from there on. The second reads the
hints forwards, and gives each byte a mark. Neither ever goes back. The pair is known as a bimachine.

With the pattern `\\s+(?!\\S)|\\s?\\S+`, and a space drawn as _:

    text    a      _      _      _      b
    hints   solid  more   more   last   solid     <- "last": white space before something else
    marks   START  START  INSIDE START  INSIDE    -> a|__|_b
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastbpe._core.automaton import DROP, INSIDE

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Table = NDArray[Any]

_MAX_STATES = 1 << 14
_MAX_CELLS = 1 << 27  # that the search for one automaton's states may compute, which bounds the time to load
_CELLS_AT_ONCE = 1 << 20
_MAX_ROUNDS = 40


class OutOfReach(Exception):
    """The steps have no automaton, or only one that is too large."""


class Automaton(NamedTuple):
    """Both tables are indexed by state and input. State 0 is the one at the edge of a text."""

    next: Table
    output: Table


class Machine(NamedTuple):
    backward: Automaton  # from symbols to hints
    forward: Automaton  # from hints to marks


class Numbering:
    """Gives equal rows equal numbers, in the order in which they are first seen."""

    def __init__(self) -> None:
        self._numbers: dict[bytes, int] = {}

    def __len__(self) -> int:
        return len(self._numbers)

    def __call__(self, rows: Table) -> Table:
        """The rows lie along the last axis."""
        numbers, self._dtype = self._numbers, rows.dtype
        keys = np.ascontiguousarray(rows).view(f"V{rows.shape[-1] * rows.itemsize}").ravel().tolist()
        found = [numbers.setdefault(key, len(numbers)) for key in keys]
        return np.array(found, np.int32).reshape(rows.shape[:-1])

    def rows(self) -> Table:
        return np.frombuffer(b"".join(self._numbers), self._dtype).reshape(len(self), -1)


def firsts(numbers: Table) -> Table:
    """The index at which a Numbering first gave each of its numbers."""
    return np.searchsorted(np.maximum.accumulate(numbers), np.arange(numbers.max() + 1))


def explore(start: Table, step: Callable[[Table], tuple[Table, Table]]) -> Automaton:
    """Finds all states that can be reached, where a state is a row of numbers.

    `step` takes some states, and gives for each of them and each input the next state and the output.
    """
    number, waiting = Numbering(), [start]
    number(start[None])
    nexts, outputs, cells, done, batch = [], [], 0, 0, 1
    while done < len(waiting):
        following, output = step(np.array(waiting[done : done + batch]))
        done += len(following)
        cells += following.size
        batch = 1 + _CELLS_AT_ONCE // following[0].size
        nexts.append(number(following))
        outputs.append(output)
        if len(number) > _MAX_STATES or cells > _MAX_CELLS:
            raise OutOfReach
        new = np.maximum.accumulate(nexts[-1].ravel()).searchsorted(np.arange(len(waiting), len(number)))
        waiting.extend(following.reshape(-1, len(start))[new])
    return Automaton(np.concatenate(nexts), np.concatenate(outputs))


def _merge_states(automaton: Automaton) -> Automaton:
    """Moore's algorithm. It needs a round for each step of a long count, so it gives up on those."""
    groups = Numbering()(automaton.output)
    for _ in range(_MAX_ROUNDS):
        finer = Numbering()(np.column_stack([groups, groups[automaton.next]]))
        if finer.max() == groups.max():
            kept = firsts(groups)
            return Automaton(groups[automaton.next[kept]], automaton.output[kept])
        groups = finer
    return automaton


def reduced(machine: Machine) -> Machine:
    """Merges the states and the hints that have the same effect."""
    backward, forward = machine.backward, _merge_states(machine.forward)
    hints = Numbering()(np.concatenate(forward).T)
    kept = firsts(hints)
    return Machine(
        _merge_states(Automaton(backward.next, hints[backward.output])),
        Automaton(forward.next[:, kept], forward.output[:, kept]),
    )


def chained(first: Machine, second: Machine) -> Machine:
    """The machine that splits each word of `first` as `second` would split that word alone.

    Going backwards, `second` must restart at each word of `first`, but those are known only in the forward
    pass. So it is run for every state that the forward pass of `first` may turn out to be in.
    """
    hints = Numbering()
    symbols = np.arange(first.backward.next.shape[1])[:, None]
    nexts, marks = first.forward.next.T, first.forward.output.T

    def backward(states: Table) -> tuple[Table, Table]:
        own = first.backward.output[states[:, 0]]
        inner = states[np.arange(len(states))[:, None, None], 1 + nexts[own]]
        mark = marks[own]
        following = second.backward.next[inner, symbols] * (mark == INSIDE)
        hint = second.backward.output[inner, symbols] * (mark != DROP)
        return np.dstack([first.backward.next[states[:, 0]], following]), hints(np.dstack([own, hint]))

    def forward(states: Table) -> tuple[Table, Table]:
        outer, inner = states[:, :1], states[:, 1:]
        mark, hint = first.forward.output[outer, table[0]], table[1 + outer[:, 0]]
        inner = inner * (mark == INSIDE)
        following = first.forward.next[outer, table[0]], second.forward.next[inner, hint] * (mark != DROP)
        return np.dstack(following), np.maximum(mark, second.forward.output[inner, hint])

    reader = explore(np.zeros(1 + len(first.forward.next), np.int32), backward)
    table = hints.rows().T
    return reduced(Machine(reader, explore(np.zeros(2, np.int32), forward)))

"""The machine of one Split.

Its backward state holds the value of each read in the regex's graph, and so knows which can lead to a match.
Its forward state is the node that the current match has got to. The hint says which read comes next.
"""

from __future__ import annotations

import functools
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from fastbpe._core.automaton import DROP, INSIDE, START
from fastbpe._regex.automaton.alphabet import BARRIER, SEPARATOR, Alphabet
from fastbpe._regex.automaton.machine import Automaton, Machine, Numbering, OutOfReach, explore, reduced
from fastbpe._regex.automaton.nfa import ACCEPT, SUCCESS, Graph
from fastbpe._regex.tree import Node
from fastbpe._vocabulary.steps import Split

if TYPE_CHECKING:
    from fastbpe._regex.automaton.machine import Table

_FAIL = -1  # in place of a read or ACCEPT
# What lies before a position. Forward states from _MATCH on are inside a match.
_EDGE, _GAP, _MATCH = range(3)
_LONG_COUNT = 8
_MAX_WORK = 1 << 21  # branches settled, and cells in the forward table


def machine_of(split: Split, tree: Node, alphabet: Alphabet, spelled: bool) -> Machine:
    """With `spelled`, the split comes after ByteLevel."""
    return reduced(_Builder(split, tree, alphabet, spelled).machine())


class _Builder:
    def __init__(self, split: Split, tree: Node, alphabet: Alphabet, spelled: bool) -> None:
        self.split = split
        self.graph = graph = Graph(tree, functools.partial(alphabet.members, spelled=spelled))
        self.skipped = alphabet.continues & (not spelled)
        self.work = 0

        # A context is what the look-behinds make of the previous symbol. The barrier's is 0.
        contexts = Numbering()
        self.context_of = contexts(np.column_stack([np.zeros(alphabet.size, bool), *graph.behind]))
        self.contexts = contexts.rows()[:, 1:].tolist()

        # By node: where it leads, and by symbol the least value that it can have.
        self.then = np.zeros(graph.size, np.intp)
        self.floors = np.zeros((alphabet.size, graph.size), np.uint8)
        for node, read in graph.reads.items():
            self.then[node], self.floors[:, node] = read.then, ~read.members * read.depth

        # A hint that told which reads of `\s{512}` can succeed would take 512 forms. But a match that has
        # begun such a count is sure to finish it, so there the hint only gives the symbol.
        counted = self._counted_reads()
        self.decided = sorted({*self.then.tolist(), graph.start} - set(counted))
        self.stops = np.array([*self.decided, *counted])
        self.counted = np.where(self.floors[:, counted] == SUCCESS, np.array(counted, np.int32), _FAIL)
        kinds = np.minimum(np.arange(alphabet.size), SEPARATOR + 1)
        self.kind_of = Numbering()(np.column_stack([kinds, self.skipped, self.context_of, self.counted]))

        self.picks: dict[tuple[int, ...], int] = {}

    def _counted_reads(self) -> list[int]:
        """The reads, but the first, in each row of at least _LONG_COUNT equal ones."""
        reads, rows = self.graph.reads, dict[int, list[int]]()  # by the last read so far
        for node, read in reversed(reads.items()):
            if read.then < node and read.then in reads and reads[read.then].members is read.members:
                rows[read.then] = rows.pop(node, [])
                rows[read.then].append(read.then)
        return [node for row in rows.values() if len(row) >= _LONG_COUNT - 1 for node in row]

    def machine(self) -> Machine:
        def step(rows: Table) -> tuple[Table, Table]:
            onward, picks = zip(*(self._settle(row.tobytes()) for row in rows), strict=True)
            following = np.maximum(np.array(onward)[:, self.context_of], self.floors)
            following[:, self.skipped] = rows[:, None]
            return following, np.array(picks)

        nexts, picks = explore(self.floors[BARRIER], step)
        hints = Numbering()
        outputs = hints(np.dstack(np.broadcast_arrays(picks[nexts] * ~self.skipped, self.kind_of)))
        if len(hints) * len(self.contexts) * len(self.stops) > _MAX_WORK:
            raise OutOfReach
        return Machine(Automaton(nexts, outputs), self._forward(hints.rows()))

    def _settle(self, state: bytes) -> tuple[Table, int]:
        """By context, the value of what follows each read. Also the number of this state's picks."""
        onward, chosen = [], []
        for context in self.contexts:
            values = bytearray(state)
            picks = self.graph.settle(values, context)
            onward.append(np.frombuffer(values, np.uint8)[self.then])
            chosen += [picks.get(node, node) if values[node] == SUCCESS else _FAIL for node in self.decided]
            self.work += len(picks) + len(self.decided)
        if self.work > _MAX_WORK:
            raise OutOfReach
        return np.array(onward), self.picks.setdefault(tuple(chosen), len(self.picks))

    def _forward(self, hints: Table) -> Automaton:
        """A state is a place (the edge, a gap, or a node at which a match can stop to read) and a context."""
        places, contexts = _MATCH + len(self.stops), len(self.contexts)
        place_of = np.zeros(self.graph.size, np.int32)
        place_of[self.stops] = np.arange(_MATCH, places)
        after = place_of[self.then]
        symbols = np.argmax(self.kind_of == hints[:, 1:], axis=1)

        # The arrays are indexed by context, place and hint.
        picks = np.full((contexts, places, len(hints)), _FAIL)
        decided = np.array(list(self.picks)).reshape(len(self.picks), contexts, -1)[hints[:, 0]]
        picks[:, _MATCH : _MATCH + len(self.decided)] = decided.transpose(1, 2, 0)
        picks[:, _MATCH + len(self.decided) :] = self.counted[symbols].T
        before = np.minimum(np.arange(places), _MATCH)[:, None]
        fresh = picks[:, place_of[self.graph.start], None]  # the first read of a match that starts here
        goes_on = picks > ACCEPT
        nexts = np.where(goes_on, after[picks], np.where(fresh > ACCEPT, after[fresh], _GAP))
        nexts += places * self.context_of[symbols]
        starting = np.array([[self._mark(it, pick) for pick in (_FAIL, ACCEPT, 1)] for it in range(3)])
        marks = np.where(goes_on, self._mark_inside(True), starting[before, np.sign(fresh) + 1])

        skipped = self.skipped[symbols]
        nexts[:, :, skipped] = np.arange(contexts * places).reshape(contexts, places, 1)
        marks[:, :, skipped] = np.where(before == _MATCH, self._mark_inside(True), self._mark_inside(False))
        for symbol, mark in (BARRIER, START), (SEPARATOR, DROP):
            nexts[:, :, symbols == symbol], marks[:, :, symbols == symbol] = _EDGE, mark
        nexts, marks = nexts.reshape(-1, len(hints)), marks.reshape(-1, len(hints))
        return Automaton(nexts.astype(np.int32), marks.astype(np.int32))

    def _mark_inside(self, match: bool) -> int:
        return DROP if self.split.behavior == "Removed" and match != self.split.invert else INSIDE

    def _mark(self, before: int, pick: int) -> int:
        """The mark of a character that continues no match. `pick` is what a new match would do there."""
        segments = [before == _MATCH]  # whether each is a match
        if pick > ACCEPT:
            segments.append(True)
        elif before == _MATCH:  # an empty match does not count directly after another match
            segments.append(False)
        elif pick == ACCEPT:
            segments += True, False
        invert = self.split.invert
        joined = all(self.split.joins(left != invert, right != invert) for left, right in pairwise(segments))
        return max(self._mark_inside(pick > ACCEPT), INSIDE if joined and before != _EDGE else START)

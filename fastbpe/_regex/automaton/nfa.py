"""A regex as a graph, which tells what a backtracking engine would do at a position without any search.

A node's *value* at a position is the outcome of going on from there: SUCCESS, or the depth of atomic groups
at which the attempt fails. A fork tries its second branch only if the first fails at the fork's own depth,
since a lesser depth means that the attempt had left the group. A position's values follow from the next's.
"""

from __future__ import annotations

import graphlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastbpe._regex.automaton.machine import OutOfReach
from fastbpe._regex.charsets import CharSet
from fastbpe._regex.tree import Node

if TYPE_CHECKING:
    from fastbpe._regex.automaton.machine import Table

SUCCESS = 0
ACCEPT = 0  # the node at which a match ends
_MAX_NODES = 1 << 12


class Read(NamedTuple):
    """A node that takes one character."""

    members: Table  # by symbol
    then: int
    depth: int


class Branch(NamedTuple):
    """A node that takes none."""

    kind: str  # "fork", or as in the tree: "atomic", "ahead" or "behind"
    first: int  # a fork's first branch, a look-ahead's own graph, or a look-behind's index in `behind`
    then: int
    depth: int
    negated: bool = False


class Graph:
    def __init__(self, tree: Node, members: Callable[[CharSet], Table]) -> None:
        self.reads: dict[int, Read] = {}
        self.behind: list[Table] = []  # the symbols that each look-behind accepts
        self.size = 1
        self._branches: dict[int, Branch] = {}
        self._lookup = members
        self._members: dict[int, Table] = {}  # by a node's identity: a set is slow to hash
        self.start = self._add(tree, ACCEPT, 1)
        needs = {
            n: [it.then] if it.kind == "behind" else [it.first, it.then] for n, it in self._branches.items()
        }
        order = graphlib.TopologicalSorter(needs).static_order()
        self._ordered = [(node, *self._branches[node]) for node in order if node in needs]

    def settle(self, values: bytearray, behind: Sequence[bool]) -> dict[int, int]:
        """Fills in the values of the branches, given those of the reads and the outcome of each look-behind.

        Returns, for each branch, the read that a match goes on to from there, or ACCEPT.
        """
        picks: dict[int, int] = {}
        for node, kind, first, then, depth, negated in self._ordered:
            taken = first if kind == "fork" and values[first] != depth else then
            values[node], picks[node] = min(values[taken], depth), picks.get(taken, taken)
            if kind == "ahead" or kind == "behind":
                found = behind[first] if kind == "behind" else values[first] == SUCCESS
                if found == negated:
                    values[node] = depth
        return picks

    def _new(self, node: Read | Branch | None) -> int:
        if self.size == _MAX_NODES:
            raise OutOfReach
        if isinstance(node, Read):
            self.reads[self.size] = node
        elif node is not None:
            self._branches[self.size] = node
        self.size += 1
        return self.size - 1

    def _add(self, tree: Node, then: int, depth: int) -> int:
        """Adds the nodes that match `tree` and go on to `then`. Returns the first."""
        if (members := self._one_character(tree)) is not None:
            return self._new(Read(members, then, depth))
        if tree.kind == "sequence":
            for child in reversed(tree.children):
                then = self._add(child, then, depth)
            return then
        if tree.kind == "choice":
            *earlier, start = [self._add(child, then, depth) for child in tree.children]
            for option in reversed(earlier):
                start = self._new(Branch("fork", option, start, depth))
            return start
        [child] = tree.children
        if tree.kind == "repeat":
            return self._repeat(tree, then, depth)
        if tree.kind == "atomic":
            inner = self._add(child, then, depth + 1)
            return self._new(Branch("atomic", inner, inner, depth))
        if tree.kind == "ahead":
            return self._new(Branch("ahead", self._add(child, ACCEPT, 1), then, depth, tree.negated))
        if (members := self._one_character(child)) is None:
            raise OutOfReach
        self.behind.append(members)
        return self._new(Branch("behind", len(self.behind) - 1, then, depth, tree.negated))

    def _repeat(self, tree: Node, then: int, depth: int) -> int:
        def fork(again: int) -> Branch:
            return Branch("fork", then, again, depth) if tree.lazy else Branch("fork", again, then, depth)

        [child], start, copies = tree.children, then, tree.least
        if tree.most is None:
            loop = self._new(None)
            body = self._add(child, loop, depth)
            self._branches[loop] = fork(body)
            start, copies = (body, copies - 1) if copies else (loop, 0)
        else:
            for _ in range(tree.most - tree.least):
                start = self._new(fork(self._add(child, start, depth)))
        for _ in range(copies):
            start = self._add(child, start, depth)
        return start

    def _one_character(self, tree: Node) -> Table | None:
        """The symbols that a set or a choice of sets matches. None for any other tree."""
        if id(tree) not in self._members:
            sets = tree.children if tree.kind == "choice" else (tree,)
            if any(it.kind != "set" for it in sets):
                return None
            self._members[id(tree)] = np.logical_or.reduce([self._lookup(it.members) for it in sets])
        return self._members[id(tree)]

"""A parsed regex, in which every character class is an explicit set."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from fastbpe._regex.charsets import CharSet


class Node(NamedTuple):
    """Anchors have no kind of their own: each is written as look-around."""

    kind: Literal["set", "sequence", "choice", "repeat", "atomic", "ahead", "behind"]
    children: tuple[Node, ...] = ()
    members: CharSet = 0  # of a set
    least: int = 0  # this and the next two are a repeat's
    most: int | None = None
    lazy: bool = False
    negated: bool = False  # of a look-around

    @property
    def nullable(self) -> bool:
        """Whether it may match the empty string."""
        if self.kind == "set":
            return False
        if self.kind in ("ahead", "behind") or (self.kind == "repeat" and not self.least):
            return True
        return (any if self.kind == "choice" else all)(child.nullable for child in self.children)

    def sets(self) -> Iterator[CharSet]:
        if self.kind == "set":
            yield self.members
        for child in self.children:
            yield from child.sets()


def one_of(members: CharSet) -> Node:
    return Node("set", members=members)


def sequence(*children: Node) -> Node:
    return children[0] if len(children) == 1 else Node("sequence", children)


def choice(*children: Node) -> Node:
    """The first that leads to a match wins."""
    return children[0] if len(children) == 1 else Node("choice", children)


def look(kind: Literal["ahead", "behind"], members: CharSet, negated: bool = False) -> Node:
    """A test of the next or the previous character."""
    return Node(kind, (one_of(members),), negated=negated)

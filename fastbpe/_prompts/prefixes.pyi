from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base, final

def common_bytes(a: bytes, b: bytes) -> int:
    """The length of the common prefix."""

@disjoint_base
class Run:
    """A sequence of ids: the first `start` of its parent's, and then `ids`, which are native uint32."""

    def __init__(self, parent: Run | None, start: int, ids: bytes) -> None: ...
    @property
    def parent(self) -> Any: ...
    @property
    def start(self) -> int: ...
    @property
    def ids(self) -> bytes: ...
    @property
    def count(self) -> int: ...
    def read(self, out: NDArray[np.uint32], count: int) -> None:
        """Copies the first `count` ids of the sequence."""

@final
class Node(Run):
    """As a run: the ids of every text that passes through all of this node, up to the last mark."""

    # What the store hangs on the text that ends here. A node with neither, and no children, can be pruned.
    prompt: Any
    scoped: dict[Hashable, Any] | None

    @property
    def end(self) -> int: ...
    @property
    def pruned(self) -> bool: ...
    @property
    def childless(self) -> bool: ...
    def holding(self, scope: Hashable) -> Node | None:
        """The nearest node, from this one up, with `scope` in `scoped`."""

@final
class Tree:
    """Not thread-safe. Once its root is pruned, it is of no more use."""

    def __new__(cls, first_ids: bytes) -> Tree: ...
    @property
    def root(self) -> Node: ...
    @property
    def size(self) -> int:
        """In bytes."""

    def find(self, text: str) -> tuple[Node, Node, int, int]:
        """The last node that a text enters, the last that it matches in full, and the last mark known."""

    def add(self, node: Node, text: str, ids: NDArray[np.uint32], marks: list[tuple[int, int]]) -> Node:
        """The node where a text ends. The search starts at `node`, which the text matches in full."""

    def prune(self, node: Node) -> None:
        """Removes a node and its ancestors, as long as they hold nothing."""

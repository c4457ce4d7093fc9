"""What a PromptEncoder remembers, within a budget of bytes. The caller holds a lock.

An entry belongs to the tree node where its prompt's text ends. It stores only the ids that follow its
parent's. There are three kinds:

- a prompt with its canonical ids (those of a fresh encode), whose parent is the node;
- a model's reply, whose parent is the prompt;
- a later prompt that keeps a reply's ids, whose parent is that reply.

An entry is evicted when it is the least recently used, but its memory stays while it has children.
"""

from __future__ import annotations

import sys
from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Hashable
from itertools import count
from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np
from xxhash import xxh3_64_intdigest as digest

from fastbpe._prompts.prefixes import Node, Run, Tree, common_bytes

if TYPE_CHECKING:
    from fastbpe._encoding.router import Ids

_ENTRY_BYTES = 768  # an entry, and its share of the tables that list it
EVERYONE = object()  # the scope of canonical prompts
_NEIGHBOURS = 8  # the replies on each side of a text, in sorted order, that may be tried for it
_order = attrgetter("order")


class Entry(Run):
    __slots__ = ("canonical", "children", "key", "node", "order", "scope", "size", "spelled", "tree_key")

    canonical: bytes  # the prompt's canonical ids after the node's
    children: int  # the number of entries whose parent this is
    key: tuple[int, Hashable]  # in the index
    node: Node
    order: tuple[bytes, int]  # in `node.scoped`: by text, and of equal texts the latest first
    scope: Hashable
    size: int
    spelled: bytes  # a reply's text, with that of `canonical` before it. Empty for a prompt
    tree_key: Hashable


class Store:
    def __init__(self) -> None:
        self.size = self.prompts = self.replies = 0
        self.trees: dict[Hashable, Tree] = {}  # texts share a tree if they are encoded with the same options
        self._recent: OrderedDict[Entry, None] = OrderedDict()
        # By the digest of the ids, and the scope. A reply's key has its own ids only, and its prompt too.
        self._index: dict[tuple[int, Hashable], list[Entry]] = {}
        self._clock = count(0, -1)

    def __del__(self) -> None:
        self.trim(0)  # nodes and entries refer to each other, and would wait for the garbage collector

    def add_prompt(
        self,
        tree_key: Hashable,
        first_ids: bytes,
        node: Node | None,
        text: str,
        ids: Ids,
        marks: list[tuple[int, int]],
    ) -> Entry:
        """Stores a text and its canonical ids. `node` is what the text matched when it was looked up."""
        tree = self.trees.get(tree_key)
        if tree is None:
            tree = self.trees[tree_key] = Tree(first_ids)
            self.size += tree.size
        before = tree.size
        try:
            node = tree.add(node or tree.root, text, ids, marks)
        finally:
            self.size += tree.size - before
        if node.prompt is None:
            entry = Entry(node, node.count, ids[node.count :].tobytes())
            entry.node, entry.tree_key, entry.canonical = node, tree_key, entry.ids
            self._insert(entry, EVERYONE, (digest(ids.data), EVERYONE))
        return self._touch(node.prompt)

    def add_continuation(self, prompt: Entry, reply: Entry, kept: int, ids: Ids) -> None:
        """Stores the ids that a prompt was given instead of canonical ones: `kept` of them from `reply`."""
        if not self._holds(reply):  # evicted while the prompt was being encoded
            return
        key, rest = (digest(ids.data), reply.scope), ids[kept:].tobytes()
        for entry in self._index.get(key, ()):
            if entry.node is prompt.node and entry.parent is reply and entry.ids == rest:
                break
        else:
            entry = _beside(prompt, Entry(reply, kept, rest))
            self._insert(entry, reply.scope, key)
        self._touch(entry)

    def add_reply(self, prompt: Entry, scope: Hashable, ids: bytes, spelled: bytes) -> Entry:
        key = digest(ids), (scope, prompt)
        for entry in self._index.get(key, ()):
            if entry.ids == ids:
                self._unlist(entry)
                self._list(entry)  # of two replies with the same text, the later one counts
                break
        else:
            entry = _beside(prompt, Entry(prompt, prompt.count, ids))
            self._insert(entry, scope, key, spelled)
        return self._touch(entry)

    def prompts_with(self, ids: Ids, scope: Hashable) -> list[Entry]:
        """The prompts that a scope may have been given these ids for."""
        key, scratch, found = digest(ids.data), np.empty_like(ids), []
        for entry in (*self._index.get((key, EVERYONE), ()), *self._index.get((key, scope), ())):
            if entry.count == len(ids):
                entry.read(scratch, len(ids))
                if np.array_equal(scratch, ids):
                    found.append(entry)
        return found

    def replies_above(self, node: Node | None, scope: Hashable) -> tuple[Node, list[Entry]] | None:
        """The nearest node, from this one up, with replies in a scope, and its sorted entries there."""
        while node is not None and (node := node.holding(scope)) is not None:
            assert node.scoped is not None
            if (entries := node.scoped[scope])[-1].spelled:
                return node, entries
            node = node.parent
        return None

    def forget(self, node: Node, scope: Hashable) -> None:
        """Releases a prompt with a scope's replies to it, and the earlier turns that lead to it alone."""
        while True:
            for entry in (*(node.scoped or {}).get(scope, ()), node.prompt):
                if entry in self._recent:
                    self._release(entry)
            if not node.pruned:
                return
            while node is not None and node.pruned:
                node = node.parent
            if node is None or not node.childless:
                return

    def trim(self, max_bytes: int) -> None:
        while self.size > max_bytes and self._recent:
            self._release(next(iter(self._recent)))

    def abandon(self) -> None:
        """Leaves the entries to the garbage collector, without relying on their links."""
        self._recent.clear()

    def is_recent(self, entry: Entry) -> bool:
        return entry in self._recent

    def _holds(self, entry: Entry) -> bool:
        return entry.children > 0 or entry in self._recent

    def _touch(self, entry: Entry) -> Entry:
        self._recent[entry] = None
        self._recent.move_to_end(entry)
        return entry

    def _list(self, entry: Entry) -> None:
        node, entry.order = entry.node, (entry.spelled, next(self._clock))
        node.scoped = node.scoped or {}
        insort(node.scoped.setdefault(entry.scope, []), entry, key=_order)

    def _unlist(self, entry: Entry) -> None:
        node = entry.node
        assert node.scoped is not None
        entries = node.scoped[entry.scope]
        del entries[bisect_left(entries, entry.order, key=_order)]
        if not entries:
            del node.scoped[entry.scope]
            node.scoped = node.scoped or None

    def _insert(self, entry: Entry, scope: Hashable, key: tuple[int, Hashable], spelled: bytes = b"") -> None:
        entry.scope, entry.key, entry.spelled, entry.children = scope, key, spelled, 0
        entry.size = _ENTRY_BYTES + len(entry.ids)
        if scope is EVERYONE:
            entry.node.prompt = entry
        else:
            entry.size += len(entry.canonical) + len(spelled) + sys.getsizeof(scope)
            self._list(entry)
            entry.parent.children += 1
        self._index.setdefault(key, []).append(entry)
        self._count(entry, 1)

    def _release(self, entry: Entry) -> None:
        del self._recent[entry]
        while not self._holds(entry):
            self._remove(entry)
            if entry.scope is EVERYONE:
                break
            entry = entry.parent
            entry.children -= 1

    def _remove(self, entry: Entry) -> None:
        node, tree = entry.node, self.trees[entry.tree_key]
        if entry.scope is EVERYONE:
            node.prompt = None
        else:
            self._unlist(entry)
        self._index[entry.key].remove(entry)
        if not self._index[entry.key]:
            del self._index[entry.key]
        self._count(entry, -1)
        self.size -= tree.size
        tree.prune(node)
        self.size += tree.size
        if tree.root.pruned:
            del self.trees[entry.tree_key]

    def _count(self, entry: Entry, sign: int) -> None:
        self.size += sign * entry.size
        self.prompts += sign * (entry.scope is EVERYONE)
        self.replies += sign * bool(entry.spelled)


def closest_replies(entries: list[Entry], text: bytes, least: int) -> list[tuple[int, Entry]]:
    """Some replies that share at least `least` first bytes with a text, and how many. The best is first.

    In sorted order, those that share most lie next to the text. Of equals, one that the text repeats in full
    is best, and then the latest.
    """
    place = bisect_left(entries, (text,), key=_order)
    near = entries[max(place - _NEIGHBOURS, 0) : place + _NEIGHBOURS]
    shared = {entry: common_bytes(text, entry.spelled) for entry in near}
    if (most := max(shared.values())) < least:
        return []
    shared[entries[bisect_left(entries, (text[:most],), key=_order)]] = most  # the shortest of the best
    found = [(same, entry) for entry, same in shared.items() if same >= least]
    return sorted(found, key=lambda pair: (-pair[0], pair[0] < len(pair[1].spelled), pair[1].order[1]))


def size_alone(text: str | bytes, ids: Ids) -> int:
    """The bytes of a prompt or a reply that shares nothing. An eighth is for nodes and marks."""
    return sys.getsizeof(text) * 9 // 8 + ids.nbytes + 3 * _ENTRY_BYTES


def _beside(prompt: Entry, entry: Entry) -> Entry:
    entry.node, entry.tree_key, entry.canonical = prompt.node, prompt.tree_key, prompt.canonical
    return entry

"""Encodes each prompt from the longest prefix that has been seen before."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Collection, Hashable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex

import numpy as np

from fastbpe._encoding import check_encoding, encoding_internals
from fastbpe._encoding.internals import Specials
from fastbpe._prompts.cuts import Cutter, cutter_for
from fastbpe._prompts.packed import PackedIds, to_list
from fastbpe._prompts.replies import ReplyCheck, Speller, Splice
from fastbpe._prompts.segment_reader import runs_of
from fastbpe._prompts.segments import Aliases, Segments, new_secret
from fastbpe._prompts.store import Store, size_alone
from fastbpe._util.checks import check_integer
from fastbpe._util.lazy import cached_property
from fastbpe._util.pickles import check_format

if TYPE_CHECKING:
    from fastbpe._encoding import Encoding
    from fastbpe._encoding.router import Ids
    from fastbpe._encoding.selection import Selection
    from fastbpe._prompts.prefixes import Node

DEFAULT_MAX_BYTES = 256 << 20
_FORMAT = 1
_KEPT_OPTIONS = 64

_encoders: weakref.WeakSet[PromptEncoder] = weakref.WeakSet()


class ReuseInfo(NamedTuple):
    calls: int  # prompts encoded so far
    tokens: int  # their canonical ids
    reused: int  # of those, the ones that were not encoded again
    prompts: int  # stored now
    replies: int  # stored now
    bytes: int  # in use now


class _Options:
    """All that follows from one value of `allowed_special`."""

    def __init__(self, encoding: Encoding, selection: Selection, secret: str) -> None:
        internals = encoding_internals(encoding)
        self._router, self._selection = internals.router, selection
        self.allowed = selection.allowed.intersection(internals.special_tokens)
        self._secret = secret

    @cached_property
    def cutter(self) -> Cutter:
        return cutter_for(self._router, self._selection, self._router.vocabulary)

    @cached_property
    def aliases(self) -> Aliases:
        return Aliases(self._router, self._selection, self.allowed, self._secret)

    @cached_property
    def alias_cutter(self) -> Cutter:
        return cutter_for(self._router, self.aliases.selection, self.aliases.vocabulary)


class PromptEncoder:
    """Encodes prompts that begin like earlier ones, such as the turns of a chat, without starting over.

    It is safe to share between threads.

    Args:
        encoding: What `fastbpe.load` gives.
        max_bytes: The most memory that it keeps. The least recently used prompts are dropped first.

    Example:
        >>> prompts = fastbpe.PromptEncoder(enc)
        >>> chat = "User: Hello"
        >>> prompts.encode(chat)
        [12982, 25, 18435]
        >>> prompts.encode(chat + " world") == enc.encode(chat + " world")
        True
    """

    __module__ = "fastbpe"  # the name that pickles store

    def __init__(self, encoding: Encoding, *, max_bytes: int = DEFAULT_MAX_BYTES) -> None:
        check_encoding(encoding)
        self._encoding = encoding
        self._max_bytes = check_integer("max_bytes", max_bytes, 0)
        self._secret = new_secret()
        self._options: dict[Hashable, _Options] = {}
        self._lock = threading.Lock()  # guards the store and the counts; never held while encoding
        self._store = Store()
        self._calls = self._tokens = self._reused = 0
        _encoders.add(self)

    def __repr__(self) -> str:
        return f"<PromptEncoder for {self._encoding.name!r}>"

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts empty."""
        return {"format": _FORMAT, "encoding": self._encoding, "max_bytes": self._max_bytes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format("PromptEncoder", state.get("format"), _FORMAT)
        PromptEncoder.__init__(self, state["encoding"], max_bytes=state["max_bytes"])

    def encode(
        self,
        text: str | Segments,
        *,
        scope: Hashable = None,
        store: bool = True,
        allowed_special: Specials = (),
        add_special_tokens: bool = False,
    ) -> list[int]:
        """The ids that `Encoding.encode` would give, except that remembered replies keep the model's ids.

        Args:
            text: A str, or (text, trusted) pairs. Special tokens then match only in trusted text.
            scope: Any hashable, such as a user or a conversation. Only its replies are used.
            store: False keeps nothing of this prompt.
            allowed_special, add_special_tokens: As for `Encoding.encode_flat`.
        """
        return to_list(self._encode(text, scope, store, allowed_special, add_special_tokens))

    def encode_to_numpy(
        self,
        text: str | Segments,
        *,
        scope: Hashable = None,
        store: bool = True,
        allowed_special: Specials = (),
        add_special_tokens: bool = False,
    ) -> Ids:
        """As `encode`, to a new array of uint32, which is much faster for a long prompt."""
        return self._encode(text, scope, store, allowed_special, add_special_tokens)

    def remember_reply(
        self,
        prompt_ids: Iterable[SupportsIndex],
        reply_ids: Iterable[SupportsIndex],
        *,
        scope: Hashable = None,
    ) -> bool:
        """Makes later prompts of this `scope` keep the model's own ids, as far as they repeat the reply.

        `prompt_ids` are what `encode` gave. Gives False, and keeps nothing, if that prompt is not stored.
        True is no promise that a later prompt has these ids: `check_reply` tells.
        """
        _check_scope(scope)
        prompt, reply, speller = _as_array(prompt_ids), _as_array(reply_ids), self._speller
        speller.check(reply, "reply_ids")
        if not len(reply):
            return False
        spelled = speller.spell(reply)
        with self._lock:
            store, entries = self._store, []
            for entry in store.prompts_with(prompt, scope):
                text = speller.spell(np.frombuffer(entry.canonical, np.uint32)) + spelled
                if size_alone(text, reply) <= self._max_bytes:
                    entries.append(store.add_reply(entry, scope, reply.tobytes(), text))
            store.trim(self._max_bytes)
            return any(map(store.is_recent, entries))

    def check_reply(
        self,
        prompt_ids: Iterable[SupportsIndex],
        reply_ids: Iterable[SupportsIndex],
        next_ids: Iterable[SupportsIndex],
    ) -> ReplyCheck:
        """Whether a later prompt kept a reply's ids: true only if `next_ids` begin with both the others.

        The result has `kept`, the number of leading ids that `matched`, and a `reason` if they were not kept:
        "text" if the text differs, "character" if the reply has a broken character, "special" if only one
        side has a special token, and "ids" if the same text has other ids, as after an eviction.

        Args:
            prompt_ids, reply_ids: As for `remember_reply`.
            next_ids: What `encode` gave for a later turn.

        Example:
            >>> prompts = fastbpe.PromptEncoder(enc)
            >>> asked, reply = prompts.encode("Bot:"), enc.encode(" Hel") + enc.encode("lo")
            >>> prompts.remember_reply(asked, reply)
            True
            >>> prompts.check_reply(asked, reply, prompts.encode("Bot: Hello!")).kept
            True
            >>> prompts.check_reply(asked, reply, prompts.encode("Bot: Help!"))
            ReplyCheck(kept=False, matched=3, reason='text')
        """
        prompt, reply, later = _as_array(prompt_ids), _as_array(reply_ids), _as_array(next_ids)
        for name, ids in ("prompt_ids", prompt), ("reply_ids", reply), ("next_ids", later):
            self._speller.check(ids, name)
        return self._speller.compare(np.concatenate([prompt, reply]), later)

    def after_stop(
        self,
        reply_ids: Iterable[SupportsIndex],
        late_ids: Iterable[SupportsIndex],
        *,
        stop_ids: Collection[int] = (),
    ) -> list[int]:
        """The leading `late_ids`, which arrived after a stop, that may join the reply.

        They are plain text: none is in `stop_ids`, none is or spells an added token, and they end neither
        inside a character nor with the beginning of an added token.
        """
        reply, late = _as_array(reply_ids), _as_array(late_ids)
        self._speller.check(reply, "reply_ids")
        return to_list(late[: self._speller.joinable(reply, late, PackedIds(iter(stop_ids)))])

    def forget(
        self,
        text: str | Segments,
        *,
        scope: Hashable = None,
        allowed_special: Specials = (),
        add_special_tokens: bool = False,
    ) -> bool:
        """Drops a prompt, this scope's replies to it, and the earlier turns that lead to it alone.

        A prefix that other stored prompts or replies share stays. Gives False if the prompt was not stored.
        """
        _check_scope(scope)
        text, _, key = self._prepare(text, allowed_special, add_special_tokens)
        with self._lock:
            tree = self._store.trees.get(key)
            node = tree.find(text)[1] if tree else None
            if node is None or node.end < len(text) or not (node.prompt or scope in (node.scoped or ())):
                return False
            self._store.forget(node, scope)
            return True

    def clear(self) -> None:
        """Drops every prompt and reply."""
        with self._lock:
            self._store = Store()

    def cache_info(self) -> ReuseInfo:
        """The `calls`, `tokens` and `reused` tokens so far, and the `prompts`, `replies` and `bytes` held."""
        with self._lock:
            store = self._store
            return ReuseInfo(
                self._calls, self._tokens, self._reused, store.prompts, store.replies, store.size
            )

    @cached_property
    def _speller(self) -> Speller:
        return Speller(self._encoding)

    def _prepare(
        self, text: str | Segments, allowed: Specials, template: bool
    ) -> tuple[str, Cutter, Hashable]:
        """The text to look up, what encodes it, and the key of its tree."""
        selection = encoding_internals(self._encoding).select(allowed)
        options = self._options.get(selection)
        if options is None:
            if len(self._options) >= _KEPT_OPTIONS:
                self._options.clear()
            options = self._options[selection] = _Options(self._encoding, selection, self._secret)
        if not isinstance(text, str):
            runs = runs_of(text)
            if (respelled := options.aliases.respell(runs)) is not None:
                return respelled, options.alias_cutter, (options.allowed, bool(template), True)
            text = "".join(runs)
        return str.__str__(text), options.cutter, (options.allowed, bool(template), False)

    def _encode(
        self, text: str | Segments, scope: Hashable, keep: bool, allowed: Specials, template: bool
    ) -> Ids:
        _check_scope(scope)
        text, cutter, key = self._prepare(text, allowed, template)
        before, after = encoding_internals(self._encoding).template(template)
        with self._lock:
            store = self._store
            tree = store.trees.get(key)
            entered, node, known, count = tree.find(text) if tree else (None, None, 0, len(before))
            repeated = node.prompt if node and node.end == len(text) else None
        marks: list[tuple[int, int]] = []
        if repeated is not None:
            ids = np.empty(reused := repeated.count, np.uint32)
            repeated.read(ids, reused)
        else:
            rest, marks = cutter.encode(text, known, count)
            ids, reused = np.empty(count + len(rest) + len(after), np.uint32), count if known else 0
            ids[count : count + len(rest)] = rest
            if entered is not None:
                entered.read(ids, count)
            if before or after:
                ids[: len(before)], ids[count + len(rest) :] = before, after
        splice = self._splice(store, node, scope, ids) if store.replies else None
        with self._lock:
            self._calls += 1
            self._tokens += len(ids)
            self._reused += reused
            # A prompt that cannot fit must not push out all the others first.
            if keep and store is self._store and size_alone(text, ids) <= self._max_bytes:
                first_ids = ids[: len(before)].tobytes()
                prompt = store.add_prompt(key, first_ids, node, text, ids, marks)
                if splice is not None:
                    store.add_continuation(prompt, *splice)
                store.trim(self._max_bytes)
        return ids if splice is None else splice.ids

    def _splice(self, store: Store, node: Node | None, scope: Hashable, ids: Ids) -> Splice | None:
        """Tries the replies to the prompts that the text begins with, from the longest prompt down."""
        speller = self._speller
        while True:
            with self._lock:
                if (found := store.replies_above(node, scope)) is None:
                    return None
                node, entries = found
                candidates = speller.candidates(ids[node.count :], entries)
            if candidates and (splice := speller.splice(ids, node.count, candidates)) is not None:
                return splice
            node = node.parent


def _as_array(ids: Iterable[SupportsIndex]) -> Ids:
    return np.asarray(PackedIds(ids))


def _check_scope(scope: Hashable) -> None:
    try:
        hash(scope)
    except TypeError:
        raise TypeError(f"scope must be hashable, such as a str, not {type(scope).__name__}") from None


def _recover_after_fork() -> None:
    """A thread that held a lock does not exist in the child, and may have left its store half changed."""
    for encoder in _encoders:
        if encoder._lock.locked():
            encoder._lock = threading.Lock()
            encoder._store.abandon()
            encoder.clear()


os.register_at_fork(after_in_child=_recover_after_fork)

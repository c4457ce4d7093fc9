"""Puts a model's own ids in the place of the canonical ids that spell the same text.

Both are compared by the bytes that they decode to, so this needs to know nothing of normalizers or prefixes.
"""

from __future__ import annotations

import codecs
from collections.abc import Collection
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from fastbpe._core.rules import Rules
from fastbpe._encoding import encoding_internals
from fastbpe._encoding.decoder import DecodeTable
from fastbpe._prompts.alignment import ADDED, NO_ID, OPAQUE, PLAIN, SPECIAL, Aligner
from fastbpe._prompts.prefixes import common_bytes
from fastbpe._prompts.store import Entry, closest_replies
from fastbpe._util.lazy import cached_property
from fastbpe._util.text import CONTINUATIONS, inside_character

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from fastbpe._encoding import Encoding
    from fastbpe._encoding.router import Ids

_RESYNC = 32  # how many canonical ids after a splice may be encoded again to rejoin the two sequences
_WINDOW = 256  # ids that are compared at first: spelling so few costs less than a second search
_LEAD = 16  # a decoder's handling of leading spaces usually ends within this many ids


class Splice(NamedTuple):
    reply: Entry
    kept: int  # the ids that come from the reply's run, the prompt's included
    ids: Ids


class Candidates(NamedTuple):
    """The replies that a prompt may repeat, and enough of the prompt to see where each stops matching."""

    replies: list[tuple[int, Entry]]  # each after the number of bytes that match
    window: Ids
    data: bytes  # what the window spells


class ReplyCheck(NamedTuple):
    """Whether a later prompt begins with a prompt's and its reply's ids. It is true if so."""

    kept: bool
    matched: int  # the leading ids that are the same, the prompt's included
    reason: Literal["text", "character", "special", "ids"] | None

    def __bool__(self) -> bool:
        return self.kept


class Speller:
    """Compares sequences of ids by the bytes that they spell."""

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding
        self._decoding = decoding = encoding_internals(encoding).decoding
        self._no_rules = Rules()
        vocabulary = encoding_internals(encoding).vocabulary
        model = vocabulary.model
        self._lengths = lengths = np.zeros(encoding.n_vocab, np.int64)
        lengths[: model.tokens.size] = np.diff(model.tokens.offsets)
        self._kinds = kinds = np.where(lengths > 0, PLAIN, NO_ID).astype(np.uint8)
        special = dict.fromkeys(model.byte_fallback or (), PLAIN)
        for token in vocabulary.added:
            special[token.id] = max(special.get(token.id, PLAIN), SPECIAL if token.special else ADDED)
        special |= dict.fromkeys(vocabulary.gaps, OPAQUE)
        if model.unk is not None and not model.tokens.get(model.unk):
            special[model.unk] = OPAQUE
        overrides = {}
        for token_id, kind in special.items():
            data = decoding.table.token(token_id) if decoding.knows(token_id) else b""
            overrides[token_id] = data or b"\0"  # an empty token would share its offset with the next
            kinds[token_id], lengths[token_id] = kind if data else OPAQUE, len(data) or 1
        self.spell = DecodeTable(model.tokens.data, model.tokens.offsets, overrides).join
        self._aligner = Aligner(lengths, kinds)

    def check(self, ids: Ids, name: str) -> None:
        if (place := self._aligner.first_unknown(ids)) is not None:
            raise ValueError(f"{name}[{place}] is {ids[place]}, which is not an id of {self._encoding.name}")

    def candidates(self, fresh: Ids, entries: list[Entry]) -> Candidates | None:
        """Those of a prompt's replies that `fresh`, the ids from its last mark on, goes on with."""
        # Templates that drop the model's thinking leave a useless reply at every turn: dismiss those quickly.
        canonical = np.frombuffer(entries[-1].canonical, np.uint32)
        least = len(self.spell(canonical)) + 1
        size = max(least, _WINDOW)
        while True:
            data = self.spell(fresh[:size])
            if not (replies := closest_replies(entries, data, least)):
                return None
            same, best = replies[0]
            if same < len(data) or size >= len(fresh):
                return Candidates(replies, fresh[:size], data)
            size = max(2 * size, (len(best.canonical) + len(best.ids)) // 4 + _RESYNC)

    def splice(self, fresh: Ids, anchor: int, candidates: Candidates) -> Splice | None:
        """Puts the longest matching part of a reply into `fresh`, whose first `anchor` ids cannot change."""
        replies, window, data = candidates
        for same, reply in replies:
            tail = len(reply.canonical) // 4
            own = np.frombuffer(reply.canonical + reply.ids, np.uint32)
            while cut := self._aligner.last_cut(own, tail, window, data, same):
                count, place, offset, skip = cut
                if (bridged := self._bridge(fresh, anchor + place, skip)) is None:
                    same = offset - 1
                    continue
                kept = reply.start + count - tail
                ids = np.empty(kept + sum(map(len, bridged)), np.uint32)
                reply.read(ids, kept)
                np.concatenate(bridged, out=ids[kept:])
                if self._decode_alike(ids, fresh):
                    return Splice(reply, kept, ids)
                break
        return None

    def compare(self, own: Ids, later: Ids) -> ReplyCheck:
        """Whether `later` begins with `own`, or else the first cause that rules it out."""
        matched = common_bytes(own.tobytes(), later.tobytes()) // 4
        if matched == len(own):
            return ReplyCheck(True, matched, None)
        text, data = self.spell(own), self.spell(later)
        same, whole = common_bytes(text, data), _whole_characters(text)
        if whole < len(text) and whole <= same:
            return ReplyCheck(False, matched, "character")
        if same < len(text):
            return ReplyCheck(False, matched, "text")
        cut = self._aligner.last_cut(own, 0, later, data, same)
        return ReplyCheck(False, matched, "ids" if cut and cut[0] == len(own) else "special")

    def _bounds(self, ids: Ids) -> NDArray[np.int64]:
        """Where each id starts in the spelling, and where the last ends."""
        bounds = np.zeros(len(ids) + 1, np.int64)
        self._lengths[ids].cumsum(out=bounds[1:])
        return bounds

    def _bridge(self, fresh: Ids, place: int, skip: int) -> tuple[Ids, ...] | None:
        """Ids for what `fresh[place:]` spells after `skip` bytes, with the first words encoded anew."""
        before, fresh, kinds = fresh[place - 1], fresh[place:], self._kinds
        # No word reaches across an added token, so the ids beside one are right already.
        if not skip and (not len(fresh) or kinds[fresh[0]] != PLAIN or (place and kinds[before] != PLAIN)):
            return (fresh,)
        engine, scans = encoding_internals(self._encoding).router.engine, self._encoding.path == "fast"
        head = fresh[:_RESYNC]
        others = kinds[head].nonzero()[0]
        run = head[: others[0]] if len(others) else head
        data, ends = self.spell(run)[skip:], (self._bounds(run) - skip).tolist()
        if scans and (len(others) or len(head) == len(fresh)):
            stop = len(data)
        else:
            stop = engine.cut_before(data, len(data), self._no_rules) if scans else 0
            if skip and not (stop and stop in ends):  # no safe cut is near: finish the character
                stop = next((end for end in ends[1:] if not inside_character(data, end)), 0)
        if stop and stop in ends and _whole_characters(data[:stop]) == stop:
            ids = engine.encode_array(data[:stop], self._no_rules)
            if not kinds[ids].any() and self.spell(ids) == data[:stop]:
                return ids, fresh[ends.index(stop) :]
        return None if skip else (fresh,)

    def _decode_alike(self, ids: Ids, fresh: Ids) -> bool:
        """Equal spellings can decode differently at a text's start, or if the decoder is no table."""
        decoding = self._decoding
        lead = fresh[: common_bytes(ids[:_LEAD].tobytes(), fresh[:_LEAD].tobytes()) // 4]
        if decoding.tabular and decoding.to_bytes(lead):
            return True
        return decoding.to_bytes(ids) == decoding.to_bytes(fresh)

    def joinable(self, reply: Ids, late: Ids, stop_ids: Collection[int]) -> int:
        """How many of the late ids may join the reply."""
        kinds = self._kinds.take(late, mode="clip")
        barred = (late >= len(self._kinds)) | (kinds >= SPECIAL) | np.isin(late, list(stop_ids))
        late = late[: barred.argmax()] if barred.any() else late
        markers, beginnings, longest = self._markers
        before = self.spell(reply[-longest:]).lstrip(CONTINUATIONS)
        data, ends = before + self.spell(late), (self._bounds(late) + len(before)).tolist()
        # Stop before an added token that is spelt out. If it began in the reply, no late id may join.
        starts = [data.find(marker, max(len(before) - len(marker) + 1, 0)) for marker in markers]
        unfinished = len(before) - len(_unfinished(before))
        limit = min([unfinished + _whole_characters(data[unfinished:]), *(s for s in starts if s >= 0)])
        for count in range(len(late), 0, -1):
            end = ends[count]
            if (
                end <= limit
                and (end == limit or not inside_character(data, end))
                and not any(data[start:end] in beginnings for start in range(max(end - longest, 0), end))
            ):
                return count
        return 0

    @cached_property
    def _markers(self) -> tuple[list[bytes], frozenset[bytes], int]:
        """The added tokens that are not white space, their beginnings, and a length that none exceeds."""
        vocabulary = encoding_internals(self._encoding).vocabulary
        texts = [vocabulary.model.unmarked(token.text) for token in vocabulary.added]
        markers = [text.encode() for text in texts if text.strip()]
        beginnings = frozenset(marker[:end] for marker in markers for end in range(1, len(marker)))
        return markers, beginnings, max([4, *map(len, markers)])


def _whole_characters(data: bytes) -> int:
    """The length of the longest beginning that is valid UTF-8."""
    try:
        data.decode()
    except UnicodeDecodeError as error:
        return error.start
    return len(data)


def _unfinished(data: bytes) -> bytes:
    """The first bytes of a character at the end of the data."""
    return data[codecs.utf_8_decode(data, "ignore", False)[1] :]

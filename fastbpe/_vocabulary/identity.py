"""Whether ids that were stored under one vocabulary can be used with another.

A fingerprint says how text becomes ids, which a resumed run must repeat. Reading stored ids needs less: only
that each stands for the same bytes. A *meaning* records that, as "0-99,102-102:" and a hash of those tokens.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from fastbpe._util.lazy import deferred
from fastbpe._vocabulary import stored
from fastbpe._vocabulary.model import TokenBytes
from fastbpe._vocabulary.vocabulary import Vocabulary

if TYPE_CHECKING:
    import hashlib
else:
    hashlib = deferred("hashlib")

_MOST_NEW_TOKENS = 64  # each guess at what was added since costs a fingerprint


def has_fingerprint(vocabulary: Vocabulary, own: str, found: object) -> bool:
    """Whether `found` is its `own` fingerprint, or the one that the first release gave its files."""
    return found == own or (own, found) == vocabulary.former


def extends(vocabulary: Vocabulary, fingerprint: str) -> bool:
    """Whether it has that fingerprint without its last special tokens."""
    added = vocabulary.added
    for count in reversed(range(len(added))[-_MOST_NEW_TOKENS:]):
        if not added[count].special:
            break
        if stored.fingerprint(vocabulary._replace(added=added[:count])) == fingerprint:
            return True
    return False


def meaning(vocabulary: Vocabulary, special_ids: Iterable[int]) -> str:
    """What the ids stand for that plain text can give, and the `special_ids`."""
    model, tokens = vocabulary.model, _all_tokens(vocabulary)
    others = {*special_ids, model.unk, *(model.byte_fallback or ())}
    others.update(token.id for token in vocabulary.added if not token.special)
    used = np.zeros(tokens.size, bool)
    used[: model.tokens.size] = np.diff(model.tokens.offsets) > 0
    used[[i for i in others if i is not None and i < tokens.size]] = True
    edges = np.flatnonzero(np.diff(used, prepend=False, append=False))
    runs = edges.reshape(-1, 2).tolist()
    return ",".join(f"{start}-{stop - 1}" for start, stop in runs) + ":" + _digest(tokens, runs)


def has_meaning(vocabulary: Vocabulary, recorded: str) -> bool:
    """Whether the ids of a `meaning` stand for the same bytes here."""
    listed, _, digest = recorded.partition(":")
    tokens = _all_tokens(vocabulary)
    runs = [[int(first), int(last) + 1] for first, last in re.findall(r"(\d{1,9})-(\d{1,9})", listed)]
    edges = [edge for run in runs for edge in run]
    return edges == sorted(edges) and max(edges, default=0) <= tokens.size and digest == _digest(tokens, runs)


def _all_tokens(vocabulary: Vocabulary) -> TokenBytes:
    """The model's tokens, with the bytes of the other ids in their gaps."""
    model = vocabulary.model
    data, offsets = model.tokens
    others = {**vocabulary.gaps, **{i: bytes([byte]) for byte, i in enumerate(model.byte_fallback or ())}}
    others |= {token.id: model.unmarked(token.text).encode() for token in reversed(vocabulary.added)}
    lengths = np.zeros(max(model.tokens.size, max(others, default=0) + 1), np.uint32)
    lengths[: model.tokens.size] = np.diff(offsets)
    parts: list[bytes] = []
    done = 0
    for i in sorted(others):
        if not lengths[i]:
            position = int(offsets[min(i, model.tokens.size)])
            parts += data[done:position], others[i]
            lengths[i], done = len(others[i]), position
    return TokenBytes(b"".join([*parts, data[done:]]), np.insert(np.cumsum(lengths, dtype=np.uint32), 0, 0))


def _digest(tokens: TokenBytes, runs: list[list[int]]) -> str:
    digest = hashlib.sha256()
    for start, stop in runs:
        digest.update(np.diff(tokens.offsets[start : stop + 1]).astype("<u4").tobytes())
        digest.update(tokens.data[tokens.offsets[start] : tokens.offsets[stop]])
    return digest.hexdigest()

"""Whether ids that were stored under one vocabulary can be used with another.

A fingerprint says how text becomes ids, which a resumed run must repeat. Reading stored ids needs less: only
that each stands for the same bytes. A *meaning* records that, as "0-99,102-102:" and a hash of those tokens.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from itertools import groupby

from fastbpe._vocabulary import stored
from fastbpe._vocabulary.vocabulary import Vocabulary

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
    tokens = _tokens(vocabulary)
    unused = {token.id for token in vocabulary.added if token.special}.union(vocabulary.gaps)
    unused -= {*special_ids, vocabulary.model.unk, *(t.id for t in vocabulary.added if not t.special)}
    ids = sorted(i for i in tokens if i not in unused or vocabulary.model.tokens.get(i))
    runs = [[i for _, i in run] for _, run in groupby(enumerate(ids), lambda pair: pair[1] - pair[0])]
    return ",".join(f"{run[0]}-{run[-1]}" for run in runs) + ":" + _digest(tokens, ids)


def has_meaning(vocabulary: Vocabulary, recorded: str) -> bool:
    """Whether the ids of a `meaning` stand for the same bytes here."""
    listed, _, digest = recorded.partition(":")
    tokens = _tokens(vocabulary)
    runs = [range(int(first), int(last) + 1) for first, last in re.findall(r"(\d{1,9})-(\d{1,9})", listed)]
    return sum(map(len, runs)) <= len(tokens) and digest == _digest(tokens, [i for run in runs for i in run])


def _tokens(vocabulary: Vocabulary) -> dict[int, bytes]:
    model = vocabulary.model
    tokens = {**vocabulary.gaps, **{i: bytes([byte]) for byte, i in enumerate(model.byte_fallback or ())}}
    tokens |= {token.id: model.unmarked(token.text).encode() for token in reversed(vocabulary.added)}
    return tokens | {i: token for token, i in model.tokens.to_ids().items()}


def _digest(tokens: dict[int, bytes], ids: list[int]) -> str:
    return hashlib.sha256(b" ".join(tokens.get(i, b"").hex().encode() for i in ids)).hexdigest()

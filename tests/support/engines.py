"""Engines on real and on made-up vocabularies."""

import functools

from fastbpe._core import dispatch
from fastbpe._core.engine import Engine
from fastbpe._core.rules import Rules
from fastbpe._vocabulary import patterns
from fastbpe._vocabulary.model import Model, TokenBytes
from tests.support import vocabularies
from tests.support.encodings import BYTES

PLAIN = Rules()
WORDS = Rules(words=True)


def build(ids=BYTES, scanner="none", cache_bytes=1 << 20, **options):
    return Engine(Model(TokenBytes.from_ids(ids), **options), scanner, cache_bytes)


def scanner_of(name):
    return patterns.scanner_for(vocabularies.PATTERNS[name], "tiktoken")


@functools.cache
def _model(name):
    return Model(TokenBytes.from_ids(vocabularies.ranks(name)))


@functools.cache
def _real(name, cache_bytes, kernel):
    return Engine(_model(name), scanner_of(name), cache_bytes)


def real(name, cache_bytes=1 << 24):
    return _real(name, cache_bytes, dispatch.kernel_name())


def random_ranks(rng, alphabet, extra, longest=12):
    """All bytes, and tokens joined from `alphabet` and its bytes, in an order that no trainer would give."""
    pool = [letter.encode() for letter in alphabet]
    pool += [piece[:n] for piece in pool for n in range(1, len(piece))]
    pool += [bytes([b]) for piece in pool for b in piece if rng.random() < 0.2]
    for _ in range(extra):
        token = b"".join(rng.choices(pool, k=rng.choice((2, 2, 2, 2, 3))))
        if len(token) <= longest:
            pool.append(token)
    tokens = list(dict.fromkeys(token for token in pool if len(token) > 1))
    if rng.random() < 0.5:
        rng.shuffle(tokens)
    return BYTES | {token: 256 + i for i, token in enumerate(tokens)}

"""Encodings of the real vocabularies, loaded once, and small ones made on the spot."""

import functools

import fastbpe
from fastbpe import _formats
from fastbpe._encoding import from_vocabulary
from fastbpe._vocabulary import patterns
from tests.support import vocabularies

BYTES = {bytes([byte]): byte for byte in range(256)}


@functools.cache
def real(name):
    return fastbpe.load(vocabularies.path(name))


def from_bytes(data):
    return from_vocabulary(_formats.read(data, "generated"))


def small(*tokens, pattern=patterns.R50K, specials=None, library=fastbpe):
    """An Encoding of the 256 bytes and the given tokens, ours or tiktoken's."""
    ranks = BYTES | {token: i for i, token in enumerate(tokens, 256)}
    return library.Encoding("small", pat_str=pattern, mergeable_ranks=ranks, special_tokens=specials or {})

"""The Encoding class, with the routes that a text takes to its ids, and ids take back to text."""

from fastbpe._encoding.base import DEFAULT_CACHE_BYTES
from fastbpe._encoding.encoding import (
    CacheInfo,
    Encoding,
    check_encoding,
    encoding_internals,
    from_vocabulary,
    with_vocabulary,
)
from fastbpe._encoding.flat import FlatIds

__all__ = [
    "DEFAULT_CACHE_BYTES",
    "CacheInfo",
    "Encoding",
    "FlatIds",
    "check_encoding",
    "encoding_internals",
    "from_vocabulary",
    "with_vocabulary",
]

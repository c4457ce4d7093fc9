from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastbpe._formats.spelled_tokens import SpelledTokens

def locate(data: bytes, wanted: dict[bytes, Any]) -> dict[str, tuple[int, int]]:
    """The spans of some objects and arrays, by label. `wanted` maps a key to a label, or to more keys."""

def parse_vocab(data: bytes, start: int) -> SpelledTokens:
    """An object of tokens and their ids."""

def parse_merges(data: bytes, start: int, table: SpelledTokens, prefix: int = 0) -> NDArray[np.uint32]:
    """An array of "a b" or ["a", "b"], as rows of (left, right, result), without b's `prefix` bytes."""

def parse_tekken_vocab(data: bytes, start: int, count: int, first_id: int) -> SpelledTokens:
    """The first `count` entries of a tekken.json's vocab, or all of them if it has fewer."""

"""Puts delimiters, such as BOS and EOS, around documents of ids, in place of those that they have."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbpe._documents.records import gather

if TYPE_CHECKING:
    from numpy.typing import NDArray

Delimiters = tuple[Sequence[int], Sequence[int]]  # the ids before a document, and those after it


def delimit(
    ids: NDArray[Any], offsets: NDArray[np.int64], wanted: Delimiters, stored: Sequence[Delimiters] = ()
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """The same documents, each between the `wanted` delimiters. The type of `ids` must hold those.

    `stored` lists the ways in which a document may be delimited already. It loses the first way that it
    shows any id of. Each id is removed at most once from its end, working from the outside in.
    """
    starts, stops = offsets[:-1].copy(), offsets[1:].copy()
    lengths = stops - starts
    for before, after in stored if len(ids) else ():
        untouched = stops - starts == lengths
        for token in dict.fromkeys(before):
            starts += untouched & (starts < stops) & (ids.take(starts, mode="clip") == np.int64(token))
        for token in dict.fromkeys(reversed(after)):
            stops -= untouched & (starts < stops) & (ids.take(stops - 1, mode="clip") == np.int64(token))

    before, after = wanted
    ids, offsets = gather(ids, starts, stops, len(before), len(after))
    for index, token in enumerate(before):
        ids[offsets[:-1] + index] = token
    for index, token in enumerate(after, -len(after)):
        ids[offsets[1:] + index] = token
    return ids, offsets

"""Treats a document that the encoder refuses, such as one endless word, as a bad record."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from fastbpe._documents.block import Block
from fastbpe._documents.options import Options
from fastbpe._documents.reader import Reader


def without_refused(
    block: Block,
    encode: Callable[[Block], object],
    readers: Sequence[Reader] | Mapping[int, Reader],
    options: Options,
) -> Block:
    """Finds the documents for which `encode` raises ValueError, once it has done so for the whole block.

    Raises for the first, with its file and line, or leaves them out and counts them as skipped.
    `readers` are looked up by the numbers in the block's origins.
    """
    assert block.origins is not None
    refused = []
    for index, (file, position) in enumerate(block.origins.tolist()):
        try:
            encode(block.slice(index, index + 1))
        except ValueError as error:
            problem = re.sub(r"^document 0\b", "the document", str(error))
            readers[file].reject(options, partial(readers[file].place, position), problem)
            refused.append(index)
    return block.without_bad(refused)

"""The result of Encoding.encode_flat. Pickles name this module, so it must not move."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class FlatIds:
    """The ids of many documents in one array: document i is `ids[offsets[i]:offsets[i + 1]]`.

    `spans`, if they were asked for, has a row beside each id: its start and end in its document's characters.
    """

    __slots__ = ("ids", "offsets", "spans")

    def __init__(
        self, ids: NDArray[np.uint32], offsets: NDArray[np.int64], spans: NDArray[np.int64] | None = None
    ) -> None:
        self.ids = ids
        self.offsets = offsets
        self.spans = spans

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> NDArray[np.uint32]:
        """One document's ids, as a view."""
        index, count = operator.index(index), len(self)
        if not -count <= index < count:
            raise IndexError(f"document {index} is out of range for {count} documents")
        index %= count
        return self.ids[self.offsets[index] : self.offsets[index + 1]]

    def __iter__(self) -> Iterator[NDArray[np.uint32]]:
        return (self.ids[start:end] for start, end in pairwise(self.offsets.tolist()))

    def __reduce__(self) -> tuple[type[FlatIds], tuple[object, ...]]:
        return FlatIds, (self.ids, self.offsets, self.spans)

    def __repr__(self) -> str:
        return f"<FlatIds: {len(self.ids)} ids in {len(self)} documents>"

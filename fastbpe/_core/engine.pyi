from typing import Protocol, final

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Buffer

from fastbpe._core.automaton import Splits
from fastbpe._core.pages import Pages
from fastbpe._core.rules import Rules
from fastbpe._core.texts import Texts
from fastbpe._vocabulary.model import Model

class _Affixes(Protocol):
    inner: Model
    first_ids: NDArray[np.int64]

@final
class Engine:
    """A model and a scanner, ready to encode from any thread."""

    def __init__(
        self, model: Model, scanner: str | Splits, cache_bytes: int, affixes: _Affixes | None = None
    ) -> None: ...
    def encode_list(self, text: str | Buffer, rules: Rules) -> list[int]: ...
    def encode_array(self, text: str | Buffer, rules: Rules, threads: int = 0) -> NDArray[np.uint32]: ...
    def encode_flat(
        self,
        texts: Texts,
        rules: Rules,
        threads: int = 0,
        before: tuple[int, ...] = (),
        after: tuple[int, ...] = (),
        room: Pages | None = None,
    ) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
        """Ids and offsets, with `before` and `after` around each document. 0 threads is the default count.

        The ids may be a view of `room`, which saves clearing new pages. Copy them before it is used again.
        """

    def count(self, text: str | Buffer, rules: Rules, limit: int = -1) -> int:
        """The number of ids; with a limit, limit + 1 as soon as that is passed."""

    def split(self, text: str | Buffer) -> NDArray[np.int64]:
        """The offsets of the words in the text's UTF-8, and its length. Dropped bytes do not count."""

    def cut_before(self, text: str | Buffer, position: int, rules: Rules) -> int:
        """The last safe cut at or before `position` (in the text's own units), or 0.

        A safe cut depends on the two characters around it alone: in any text that has them there, the
        ids are those of the left part, then those of the right part with no prefix at its start.
        """

    def cache_info(self) -> tuple[int, int, int, int]:
        """Hits, misses, evictions and bytes."""

import numpy as np
from numpy.typing import NDArray

class Filler:
    """Fills batches of `size` positions, for one thread. No piece crosses a multiple of `row`.

    With `max_pieces` above 0, a batch that would have more pieces is padded early.
    """

    def __init__(
        self, size: int, row: int, shifted: bool, with_positions: bool, pad: int, max_pieces: int
    ) -> None: ...
    @property
    def piece(self) -> int: ...
    @property
    def offset(self) -> int: ...
    @property
    def filled(self) -> int: ...
    @property
    def padding(self) -> int: ...
    def load(
        self,
        ids: NDArray[np.uint32],
        mask: NDArray[np.uint8] | None,
        pieces: NDArray[np.int64],
        piece: int,
        offset: int,
    ) -> None:
        """Goes on with other pieces, from an offset within one of them."""

    def fill(self) -> bool:
        """Copies pieces until they run out, or until the batch is full, which gives True."""

    def skip(self, batches: int) -> int:
        """Passes over batches without copying. Gives how many are left when the pieces run out."""

    def take(self) -> tuple[list[NDArray[np.int64]], NDArray[np.int32], int, int]:
        """Pads the batch. Gives inputs, labels and maybe positions; bounds; and what `take_counts` gives."""

    def take_counts(self) -> tuple[int, int]:
        """The padding and the documents begun since they were last taken, skipped batches included."""

def fit_rows(lengths: NDArray[np.int64], row: int, most: int) -> NDArray[np.int64]:
    """Fits pieces into few rows of at most `most`. Gives for each the index of the longest in its row."""

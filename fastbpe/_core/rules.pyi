from collections.abc import Sequence

from fastbpe._vocabulary.model import AddedToken, Prefix

class RefusedToken(Exception):
    """A text holds one of the refused strings, which is args[0]."""

class Rules:
    """What a call does to a text before splitting it. Immutable.

    `tokens` are found leftmost first, then longest: those that are not `normalized`, then the others
    in what is left. `shadows` are found with them but stay text, hiding any token that they overlap.
    With `words`, each text is one word of any bytes, and nothing else applies.
    """

    def __init__(
        self,
        tokens: Sequence[AddedToken] = (),
        *,
        shadows: Sequence[AddedToken] = (),
        refused: Sequence[str] = (),
        prefix: Prefix = "never",
        words: bool = False,
    ) -> None: ...
    def find(self, data: bytes) -> list[tuple[int, int, int]]:
        """The (start, end, id) of each token in valid UTF-8, swallowed white space included."""

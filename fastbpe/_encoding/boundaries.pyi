from typing import Literal, final

def kinds_table() -> bytes:
    """Each code point's part in grapheme clusters."""

@final
class Boundaries:
    """Picks cuts in one text. In each call, `start` is a place where a grapheme cluster is known to start."""

    def __new__(
        cls, text: str, prefer: Literal["paragraph", "sentence", "word"] | None, graphemes: bool
    ) -> Boundaries: ...
    def last(self, start: int, low: int, high: int) -> int:
        """The last of the best cuts after `low` and up to `high`, or `low` if none is allowed."""

    def first(self, start: int, low: int, high: int) -> int:
        """The first of the best cuts from `low` and before `high`, or `high` if none is allowed."""

from typing_extensions import final

from fastbpe._core.texts import Texts

@final
class NormalCheck:
    """`runs` is the table: pairs of a count of code points and their entry, in hexadecimal."""

    def __new__(cls, runs: str, *, compatibility: bool) -> NormalCheck: ...
    def passes(self, text: str) -> bool:
        """True if the text is certainly normalized, and has no surrogates."""

    def stretches(self, text: str) -> list[tuple[int, int]]:
        """The (start, end) of each stretch that may change. Outside them, the text is normalized."""

    def failing(self, texts: Texts, start: int = ..., stop: int = ...) -> list[int]:
        """The indexes of the documents in a range that do not pass. It runs without the GIL."""

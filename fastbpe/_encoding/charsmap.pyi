from typing import final

@final
class CharsMap:
    def __new__(cls, data: bytes) -> CharsMap: ...
    def first_rule(self, text: str) -> str | None:
        """The replacement of the shortest rule that the text starts with, if any."""

    def matches(self, text: str) -> list[tuple[int, int, str]]:
        """The start, end and replacement of each longest match, from the left."""

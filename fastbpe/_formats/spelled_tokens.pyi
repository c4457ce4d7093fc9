from collections.abc import Iterable
from typing import final

from fastbpe._vocabulary.model import TokenBytes

@final
class SpelledTokens:
    """The tokens of a file as it spells them, with their ids. The parsers make one."""

    def __len__(self) -> int: ...
    def get(self, token: bytes) -> int | None: ...
    def lay_out(
        self, *, byte_level: bool = False, space_mark: bytes = b"", omit: Iterable[int] = ()
    ) -> tuple[TokenBytes, dict[int, bytes]]:
        """The text that each id stands for, and the strays: tokens that no text can spell, left as gaps.

        With `byte_level` a stray has a character outside the byte alphabet; with `space_mark`, a real space.
        """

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
        """Each id's text; and by id the unspellable tokens, which no text can give and so are left as gaps.

        With `byte_level`, those have a character outside the byte alphabet; with `space_mark`, a real space.
        """

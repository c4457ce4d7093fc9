from collections.abc import Iterable
from typing import SupportsIndex, final

from fastbpe._vocabulary.model import Model

@final
class TokenIndex:
    """Each look-up gives None for what the model lacks. `others` overrules the model."""

    def __new__(cls, model: Model) -> TokenIndex: ...
    def find(self, token: bytes) -> int | None:
        """The id of the token that stands for these bytes."""

    def tokens(self, ids: Iterable[SupportsIndex], others: dict[int, str]) -> list[str | None]: ...
    def ids(self, tokens: Iterable[str], others: dict[str, int]) -> list[int | None]: ...

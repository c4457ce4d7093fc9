from collections.abc import Collection, Sequence
from typing import Any, Protocol, TypeAlias, final, type_check_only

import numpy as np
from numpy.typing import NDArray

@type_check_only
class Tensor(Protocol):
    def detach(self) -> Any: ...

TokenIds: TypeAlias = Sequence[int] | NDArray[np.integer] | Tensor

@type_check_only
class PrefixRule(Protocol):
    spaces: int
    def trim(self, spaces: int, token_id: int, token: bytes) -> tuple[bytes, int]: ...

def on_host(ids: Any) -> Any: ...

@final
class DecodeTable:
    """The bytes of every id. `overrides` add to or replace the tokens, and may be empty.

    `join` applies the `prefix` rule, and leaves out ids as `Decoding` describes.
    """

    def __new__(
        cls,
        data: bytes,
        offsets: NDArray[np.uint32],
        overrides: dict[int, bytes],
        prefix: PrefixRule | None = None,
        skipped: Collection[int] = (),
        skip_unknown: bool = False,
        skip_negative: bool = False,
    ) -> DecodeTable: ...
    def knows(self, token_id: int) -> bool: ...
    def token(self, token_id: int) -> bytes: ...
    def kept(self, ids: TokenIds) -> list[int]:
        """The ids that are not skipped."""

    def join(self, ids: TokenIds) -> bytes: ...

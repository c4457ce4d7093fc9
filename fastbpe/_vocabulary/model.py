"""The tokens and merges of a vocabulary, and its added tokens: the data that the engine is built from."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from fastbpe._util.errors import UnsupportedError, VocabularyError

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_ID = 2**22 - 1  # a pair of ids must fit the pair table's key
MAX_PARTS = 16  # the tokens that one merge may join
NO_PART = 2**32 - 1  # pads a row of `Model.sequences` or `Model.joins`


class TokenBytes(NamedTuple):
    """Byte strings by id: token i is data[offsets[i]:offsets[i + 1]]. An empty one is a gap."""

    data: bytes
    offsets: NDArray[np.uint32]

    @classmethod
    def from_ids(cls, ids: Mapping[bytes, int]) -> TokenBytes:
        """Lays out a mapping of tokens to distinct ids."""
        size = max(ids.values(), default=-1) + 1
        if size > MAX_ID + 1:
            raise UnsupportedError(f"id {size - 1} is above the limit of {MAX_ID}")
        if min(ids.values(), default=0) < 0:
            raise VocabularyError(f"id {min(ids.values())} is negative")
        ordered = [b""] * size
        for token, i in ids.items():
            if ordered[i]:
                raise VocabularyError(f"tokens {ordered[i]!r} and {token!r} share id {i}")
            ordered[i] = token
        offsets = np.zeros(size + 1, np.uint32)
        np.cumsum(np.fromiter(map(len, ordered), np.uint32, size), out=offsets[1:])
        return cls(b"".join(ordered), offsets)

    @property
    def size(self) -> int:
        """The largest id, plus one."""
        return len(self.offsets) - 1

    def get(self, token_id: int) -> bytes:
        """The token's bytes, empty if there is none."""
        if not 0 <= token_id < self.size:
            return b""
        return self.data[self.offsets[token_id] : self.offsets[token_id + 1]]

    def find(self, token: bytes) -> int | None:
        """The id of one token, without the cost of `to_ids`."""
        ids = np.flatnonzero(np.diff(self.offsets) == len(token))
        data = np.frombuffer(self.data, np.uint8)
        for position, byte in enumerate(token[:8]):
            ids = ids[data[self.offsets[ids] + position] == byte]
        return next((i for i in ids.tolist() if token and self.get(i) == token), None)

    def used_offsets(self) -> NDArray[np.uint32]:
        """The offsets without the gaps after the last token, which some files leave for added tokens."""
        return self.offsets[: int(self.offsets.searchsorted(self.offsets[-1])) + 1]

    def to_ids(self) -> dict[bytes, int]:
        ends = self.offsets.tolist()
        return {self.data[ends[i] : ends[i + 1]]: i for i in range(self.size) if ends[i] < ends[i + 1]}


class Model(NamedTuple):
    """How one word becomes ids: its symbols merge in pairs, lowest rank first, leftmost on ties."""

    # The text that each token stands for. Byte-fallback, control and unknown tokens are gaps.
    tokens: TokenBytes
    # Rows of (left, right, result) in rank order; of a repeated pair the last counts.
    # None lets any two tokens merge whose bytes join to a token.
    merges: NDArray[np.uint32] | None = None
    # Without `merges`: the rank of each id, ties allowed. None ranks by id.
    ranks: NDArray[np.uint32] | None = None
    # A word that is a token is that token, even where merges cannot reach it.
    whole_words: bool = True
    # The first symbols are characters, not bytes.
    characters: bool = False
    # With `characters`: the ids of the 256 bytes that spell a character with no token.
    byte_fallback: tuple[int, ...] | None = None
    # Stands for a first symbol with no token and no fallback. None drops the symbol before merging.
    unk: int | None = None
    # Neighbouring unknown symbols become one.
    fuse_unk: bool = False
    # The character that the file writes for a space (SentencePiece's U+2581). `tokens` holds a plain
    # space in its place, and in a text it reads as a space once added tokens are found.
    space_mark: str | None = None
    # Merges of more than two tokens, in place of `merges`, which is then empty. A row is the parts, padded
    # with NO_PART, and then the result. No two rows have the same result, and each uses only earlier ones.
    sequences: NDArray[np.uint32] | None = None
    # Merges of neighbouring words that are each one token, applied last. Rows are as in `sequences`.
    joins: NDArray[np.uint32] | None = None
    # With `merges`: each symbol but a word's first has the prefix, and its last has the suffix. Tokens hold
    # them as text, and a merge drops the prefix of its right part.
    word_prefix: str = ""
    word_suffix: str = ""

    @property
    def has_affixes(self) -> bool:
        return bool(self.word_prefix or self.word_suffix)

    def marked(self, text: str) -> str:
        """The text with its spaces as the file writes them."""
        return text.replace(" ", self.space_mark) if self.space_mark else text

    def unmarked(self, text: str) -> str:
        """The text with its spaces as `tokens` holds them."""
        return text.replace(self.space_mark, " ") if self.space_mark else text


class AddedToken(NamedTuple):
    """Text that is found before splitting and becomes one id. The flags are those of tokenizer.json."""

    text: str
    id: int
    special: bool = True  # matches only where the caller allows it
    lstrip: bool = False  # swallows the white space before it
    rstrip: bool = False  # swallows the white space after it
    single_word: bool = False  # does not match next to a word character
    normalized: bool = False  # found after normalization, in what the other tokens leave


# When a section (a part of a text between added tokens) gets a space in front. "missing": unless it starts
# with one. "first": likewise, but only at the start of the document.
Prefix = Literal["never", "always", "missing", "first"]

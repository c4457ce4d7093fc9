"""The shard formats, as they are written. Everything is little-endian."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from fastbpe._shards.store import Chunks

# Each call iterates over a shard's cumulative document ends, in chunks.
Ends = Callable[[], Iterator["NDArray[np.int64]"]]

INT32_MAX = 2**31 - 1
MEGATRON_MAGIC = b"MMIDIDX\0\0"
MEGATRON_HEADER = struct.Struct("<9sQBQQ")  # magic, version, type, sequences, documents + 1
MEGATRON_TYPES = {1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 8: "uint16"}
LLMC_HEADER = struct.Struct("<iii1012x")  # magic, version, ids
LLMC_KINDS = {"uint16": (20240520, 1), "uint32": (20240801, 7)}


def little(dtype: str) -> np.dtype[Any]:
    return np.dtype(dtype).newbyteorder("<")


class ShardFormat:
    """A file of ids, beside which `.index` holds the end of each document as a uint64.

    That index is datatrove's. llm.c and nanoGPT ignore it; it keeps our boundaries exact where a
    delimiter also occurs inside a document.
    """

    suffix = ".bin"
    header_bytes = 0
    delimiter_first = False
    default_size: int | None = 10**9  # ids in a shard
    largest_size = 2**62
    longest_document = 2**62

    def dtype(self, n_vocab: int) -> str:
        return "uint16" if n_vocab <= 1 << 16 else "uint32"

    def header(self, dtype: str, tokens: int) -> bytes:
        return b""

    def check_lengths(self, lengths: NDArray[np.int64]) -> None:
        if lengths.max(initial=0) > self.longest_document:
            raise ValueError(f"a document has more ids than this format's {self.longest_document}")

    def companions(
        self, dtype: str, vocabulary: str, documents: int, tokens: int, ends: Ends
    ) -> dict[str, Chunks]:
        """The suffix and the content, in pieces, of each file beside the ids."""
        return {f"{self.suffix}.index": lambda: (piece.astype("<u8") for piece in ends())}


class Megatron(ShardFormat):
    longest_document = INT32_MAX

    def dtype(self, n_vocab: int) -> str:
        return "uint16" if n_vocab < 65500 else "int32"

    def companions(
        self, dtype: str, vocabulary: str, documents: int, tokens: int, ends: Ends
    ) -> dict[str, Chunks]:
        def bounds() -> Iterator[NDArray[np.int64]]:
            last = 0
            for piece in ends():
                yield np.concatenate([[last], piece])
                last = piece[-1]

        def index() -> Iterator[Any]:
            code = next(code for code, name in MEGATRON_TYPES.items() if name == dtype)
            yield MEGATRON_HEADER.pack(MEGATRON_MAGIC, 1, code, documents, documents + 1)
            yield from (np.diff(piece).astype("<i4") for piece in bounds())
            yield from ((piece[:-1] * little(dtype).itemsize).astype("<i8") for piece in bounds())
            for start in range(0, documents + 1, 1 << 18):
                yield np.arange(start, min(start + (1 << 18), documents + 1), dtype="<i8")

        return {".idx": index}


class Llmc(ShardFormat):
    header_bytes = LLMC_HEADER.size
    delimiter_first = True
    default_size = 10**8
    largest_size = longest_document = INT32_MAX

    def header(self, dtype: str, tokens: int) -> bytes:
        return LLMC_HEADER.pack(*LLMC_KINDS[dtype], tokens)


class NanoGpt(ShardFormat):
    default_size = None  # it reads one train.bin and one val.bin

    def dtype(self, n_vocab: int) -> str:
        if n_vocab > 1 << 16:
            raise ValueError(
                f"nanogpt shards hold ids up to 65535, but this vocabulary's go up to {n_vocab - 1}: "
                "choose megatron, llmc or datatrove"
            )
        return "uint16"


class Datatrove(ShardFormat):
    suffix = ".ds"

    def companions(
        self, dtype: str, vocabulary: str, documents: int, tokens: int, ends: Ends
    ) -> dict[str, Chunks]:
        name = "".join(char if char.isprintable() and char != "|" else "_" for char in vocabulary)
        metadata = f"{name}|{little(dtype).itemsize}\n{tokens}\n{_abbreviated(tokens)}"
        index = super().companions(dtype, vocabulary, documents, tokens, ends)
        return {**index, ".ds.metadata": lambda: [metadata.encode()]}


def _abbreviated(tokens: int) -> str:
    """Three digits and a metric prefix, as in "1.23 MT"."""
    rounded = float(f"{tokens:.2e}")
    thousands, digits = divmod(math.floor(math.log10(max(rounded, 1))), 3)
    return f"{rounded / 1000**thousands:.{2 - digits}f} {' kMGTPE'[thousands].strip()}T"


SHARD_FORMATS = {"megatron": Megatron(), "llmc": Llmc(), "nanogpt": NanoGpt(), "datatrove": Datatrove()}

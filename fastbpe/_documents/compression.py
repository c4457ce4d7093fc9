"""Decompresses gzip, zstd, bzip2 and xz. A file may hold several streams, with zeros between them."""

from __future__ import annotations

import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from fastbpe._documents.files import File
from fastbpe._util.lazy import require

CHUNK_BYTES = 1 << 17
_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"  # a frame, or a skippable frame
    rb"|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))"
    rb"|(?P<lzma>\xfd7zXZ\0)"
)
_SUFFIXES = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "bz2": "bz2", "xz": "lzma"}
# expanded_size tries ever longer heads until one gives enough content. These decide the global order.
_SAMPLE_BYTES = (1 << 12, 1 << 16, 1 << 20)
_ENOUGH_BYTES = 1 << 21


def compression_of(head: bytes) -> str | None:
    match = _MAGIC.match(head)
    return match and match.lastgroup


def compression_module(compression: str, name: str) -> Any:
    """Python can be built without bz2 and lzma, and has zstd only from 3.14 on."""
    if compression == "gzip":  # ISA-L is nearly three times as fast as zlib
        return require("isal.igzip_lib", None, f"reading {name}")
    if compression == "zstd" and sys.version_info < (3, 14):
        return require("backports.zstd", "data", f"reading {name}")
    return require("compression.zstd" if compression == "zstd" else compression, None, f"reading {name}")


def import_decompressor(file: File) -> None:
    """Imports what the file's suffix calls for, so that no reader thread has to."""
    if compression := _SUFFIXES.get(file.name.lower().rpartition(".")[2]):
        compression_module(compression, str(file))


def _decompressor(compression: str, name: str) -> tuple[Callable[[], Any], type[Exception]]:
    """What makes the decompressor of one stream, and the error that it raises for damage."""
    if compression == "zlib":
        return partial(zlib.decompressobj, 16 + zlib.MAX_WBITS), zlib.error
    module = compression_module(compression, name)
    if compression == "gzip":
        return partial(module.IgzipDecompressor, module.DECOMP_GZIP), module.IsalError
    if compression == "zstd":
        # `zstd --long=31` writes windows of 2 GiB, which the default limit refuses.
        options = {module.DecompressionParameter.window_log_max: 31}
        return partial(module.ZstdDecompressor, options=options), module.ZstdError
    if compression == "bz2":
        return module.BZ2Decompressor, OSError
    return partial(module.LZMADecompressor, module.FORMAT_XZ), module.LZMAError


def decompress(chunks: Iterator[bytes], compression: str, name: str) -> Iterator[bytes]:
    """The content of every stream, in chunks that are not empty.

    lzma.open and bz2.open would stop in silence at padding, or at a later stream whose start is damaged.
    """
    new_decompressor, damage = _decompressor(compression, name)
    data = b""
    while data or (data := next(chunks, b"")):
        if not (data := data.lstrip(b"\0")):
            continue
        decompressor = new_decompressor()
        while not decompressor.eof:
            try:
                content = decompressor.decompress(data, CHUNK_BYTES)
            except damage as error:
                raise ValueError(f"{name} is damaged or cut short: {error}") from None
            data = getattr(decompressor, "unconsumed_tail", b"")  # only zlib hands its input back
            if content:
                yield content
            elif not decompressor.eof and not (data := data or next(chunks, b"")):
                raise ValueError(f"{name} is damaged or cut short: it ends within a compressed stream")
        data = decompressor.unused_data


def expanded_size(file: File) -> int:
    """About how many bytes the file has when decompressed. It depends on the file's bytes alone."""
    for size in _SAMPLE_BYTES:
        head = file.read(0, size)
        if (compression := compression_of(head)) is None:
            return file.size
        if compression == "zstd":
            zstd = compression_module(compression, str(file))
            with suppress(zstd.ZstdError):
                # A frame that claims less than the whole file is the first of several.
                if (claimed := zstd.get_frame_info(head).decompressed_size or 0) >= file.size:
                    return int(claimed)
        # zlib gives all that a head holds. How much ISA-L keeps back may depend on the CPU.
        content, compression = 0, "zlib" if compression == "gzip" else compression
        with suppress(ValueError):  # the head ends early; real damage is reported when the file is read
            for chunk in decompress(iter([head]), compression, str(file)):
                content += len(chunk)
        if content >= _ENOUGH_BYTES or size >= file.size:
            break
    return max(content * file.size // len(head), file.size)

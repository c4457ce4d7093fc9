"""A file's content as UTF-8: decompressed, and transcoded from UTF-16 or UTF-32."""

from __future__ import annotations

import codecs
import gzip
import io
import re
import sys
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from importlib import import_module
from itertools import chain
from typing import IO, Any

from fastbpe._documents.files import File
from fastbpe._util.lazy import require
from fastbpe._util.transcoding import HEAD_BYTES, utf8_chunks, wide_codec

_CHUNK_BYTES = 1 << 20
_MAGIC_BYTES = 10
_COMPRESSIONS = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # a frame, or a skippable frame
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "lzma": rb"\xfd7zXZ\0",
}
_SUFFIXES = {"zst": "zstd", "zstd": "zstd", "bz2": "bz2", "xz": "lzma"}


def is_plain(file: File) -> bool:
    """Whether `open_text` gives the stored bytes, so that one can seek in them."""
    with file.open() as stream:
        head = stream.read(_MAGIC_BYTES)
    return _compression(head) is None and wide_codec(head) is None


@contextmanager
def open_text(file: File) -> Iterator[IO[bytes]]:
    """The content, decompressed, with UTF-16 and UTF-32 turned into UTF-8. It is not validated."""
    with file.open() as stored, decompressed(stored, str(file)) as stream:
        head, stream = _peek(stream, HEAD_BYTES)
        codec = wide_codec(head)
        yield _stream_of(utf8_chunks(_chunks(stream), codec)) if codec else stream


@contextmanager
def decompressed(stream: IO[bytes], name: str) -> Iterator[IO[bytes]]:
    """The stream's content, whether it is compressed or not. Errors call it `name`."""
    head, stream = _peek(stream, _MAGIC_BYTES)
    if (compression := _compression(head)) is None:
        yield stream
    else:
        with closing(_decompress(stream, compression, name)) as chunks:
            yield _stream_of(chunks)


def import_decoders(file: File) -> None:
    """Imports what reading the file will need, as far as its name tells, so that no reader thread has to."""
    for codec in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"):
        codecs.lookup(codec)
    if compression := _SUFFIXES.get(file.name.lower().rpartition(".")[2]):
        compression_module(compression, str(file))


def compression_module(compression: str, name: str) -> Any:
    """Python can be built without bz2 and lzma, and has zstd only from 3.14 on."""
    if compression == "zstd" and sys.version_info < (3, 14):
        return require("backports.zstd", "data", f"reading {name}")
    return import_module("compression.zstd" if compression == "zstd" else compression)


def _compression(head: bytes) -> str | None:
    return next((name for name, magic in _COMPRESSIONS.items() if re.match(magic, head)), None)


def _decompress(stream: IO[bytes], compression: str, name: str) -> Generator[bytes, None, None]:
    damage: tuple[type[Exception], ...] = (EOFError, OSError, zlib.error)
    module: Any = gzip if compression == "gzip" else compression_module(compression, name)
    if compression == "zstd":
        # `zstd --long=31` writes windows of 2 GiB, which the default limit refuses.
        reader = module.open(stream, options={module.DecompressionParameter.window_log_max: 31})
        damage += (module.ZstdError,)
    else:
        reader = module.open(stream)
        damage += (module.LZMAError,) if compression == "lzma" else ()
    try:
        with reader:
            yield from _chunks(reader)
    except damage as error:
        if isinstance(error, OSError) and error.errno is not None:  # the storage failed, not the data
            raise
        raise ValueError(f"{name} is damaged or cut short: {error}") from error


def _chunks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(stream.read, _CHUNK_BYTES), b"")


def _peek(stream: IO[bytes], size: int) -> tuple[bytes, IO[bytes]]:
    """The first bytes of a stream, and a stream that still starts with them."""
    head = stream.read(size)
    if stream.seekable():
        stream.seek(-len(head), io.SEEK_CUR)
        return head, stream
    return head, _stream_of(chain([head], _chunks(stream)))


class _ChunkStream(io.RawIOBase):
    """A stream over non-empty chunks of bytes."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size] = self._rest[:size]
        self._rest = self._rest[size:]
        return size


def _stream_of(chunks: Iterator[bytes]) -> IO[bytes]:
    return io.BufferedReader(_ChunkStream(chunks))

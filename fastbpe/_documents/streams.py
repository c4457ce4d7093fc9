"""A file's content as UTF-8: decompressed, and transcoded from UTF-16 or UTF-32."""

from __future__ import annotations

import codecs
import importlib
import io
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, cast

from fastbpe._documents.files import File
from fastbpe._util.lazy import require

_COMPRESSIONS = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "lzma": rb"\xfd7zXZ\0",
}
# With no byte-order mark, wide text shows by the zero bytes of its first two characters.
_WIDE_ENCODINGS = {
    "utf-32": rb"\xff\xfe\0\0|\0\0\xfe\xff",
    "utf-16": rb"\xff\xfe|\xfe\xff",
    "utf-32-le": rb"([^\0]\0\0\0){2}",
    "utf-32-be": rb"(\0\0\0[^\0]){2}",
    "utf-16-le": rb"([^\0]\0){2}",
    "utf-16-be": rb"(\0[^\0]){2}",
}


def _sniff(stream: IO[bytes], signatures: dict[str, bytes]) -> str | None:
    head = stream.read(10)
    stream.seek(0)
    return next((name for name, signature in signatures.items() if re.match(signature, head)), None)


def is_plain(file: File) -> bool:
    """Whether `open_text` gives the stored bytes, so that one can seek in them."""
    with file.open() as stream:
        return _sniff(stream, _COMPRESSIONS | _WIDE_ENCODINGS) is None


@contextmanager
def open_text(file: File) -> Iterator[IO[bytes]]:
    """The content, decompressed, with UTF-16 and UTF-32 turned into UTF-8. It is not validated."""
    with ExitStack() as stack:
        stream = stack.enter_context(file.open())
        compression = _sniff(stream, _COMPRESSIONS)
        if compression:
            stream = _stream_of(_decompress(file, stream, compression), stack)
            head = io.BytesIO(cast("io.BufferedReader", stream).peek(10)[:10])
        encoding = _sniff(head if compression else stream, _WIDE_ENCODINGS)
        yield _stream_of(_transcode(stream, encoding), stack) if encoding else stream


def _decompress(file: File, stream: IO[bytes], compression: str) -> Iterator[bytes]:
    damage: tuple[type[Exception], ...]
    if compression == "zstd":
        zstandard = require("zstandard", "data", f"reading {file}")
        decompressor = zstandard.ZstdDecompressor(max_window_size=1 << 31)  # as `zstd --long=31` writes
        reader = decompressor.stream_reader(_ChunkStream(_whole_frames(stream)), read_across_frames=True)
        damage = (zstandard.ZstdError,)
    else:
        module = importlib.import_module(compression)
        reader = module.open(stream, "rb")
        damage = (module.LZMAError if compression == "lzma" else importlib.import_module("zlib").error,)
    try:
        with reader:
            while piece := reader.read(1 << 20):
                yield piece
    except (EOFError, OSError, *damage) as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise
        raise ValueError(f"{file} is damaged or cut short: {error}") from error


class _ChunkStream(io.RawIOBase):
    """A stream over non-empty pieces of bytes."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size] = self._rest[:size]
        self._rest = self._rest[size:]
        return size


def _stream_of(pieces: Any, stack: ExitStack) -> IO[bytes]:
    stack.callback(pieces.close)
    return io.BufferedReader(_ChunkStream(pieces))


def _whole_frames(stream: IO[bytes]) -> Iterator[bytes]:
    """Passes zstd frames on, following their sizes: zstandard takes a cut file for a shorter text."""

    def exactly(size: int) -> bytes:
        piece = stream.read(size)
        if len(piece) < size:
            raise EOFError("it ends within a zstd frame")
        return piece

    while magic := stream.read(4):
        if not re.fullmatch(_COMPRESSIONS["zstd"], magic):
            raise EOFError("it holds something other than zstd frames")
        if magic[0] != 0x28:  # a skippable frame
            size = int.from_bytes(exactly(4), "little")
            while size:
                size -= len(exactly(min(size, 1 << 20)))
            continue
        flags = exactly(1)[0]
        single_segment = flags >> 5 & 1
        header_size = 1 - single_segment + (0, 1, 2, 4)[flags & 3] + (single_segment, 2, 4, 8)[flags >> 6]
        yield magic + bytes([flags]) + exactly(header_size)
        last = 0
        while not last:
            header = exactly(3)
            fields = int.from_bytes(header, "little")
            last, repeats_a_byte = fields & 1, fields >> 1 & 3 == 1
            yield header + exactly((1 if repeats_a_byte else fields >> 3) + (flags & 4 if last else 0))


def _transcode(stream: IO[bytes], encoding: str) -> Iterator[bytes]:
    """Damage comes out as invalid UTF-8, which the reader then reports with its line."""
    codecs.register_error("fastbpe.spoil", lambda error: ("\udcff", cast("UnicodeDecodeError", error).end))
    for text in codecs.iterdecode(iter(lambda: stream.read(1 << 20), b""), encoding, "fastbpe.spoil"):
        yield text.encode("utf-8", "surrogateescape")

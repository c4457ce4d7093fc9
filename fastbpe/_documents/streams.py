"""A file's content as UTF-8: decompressed, and transcoded from UTF-16 or UTF-32."""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import IO, Any

from fastbpe._documents.compression import CHUNK_BYTES, compression_of, decompress
from fastbpe._documents.files import File
from fastbpe._documents.sniffing import SNIFF_BYTES, file_problem
from fastbpe._util.transcoding import utf8_chunks, wide_codec

# A codec is imported when it is first used, which must not be on a reader thread: a fork could then hang.
for _codec in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"):
    codecs.lookup(_codec)


def is_plain(head: bytes) -> bool:
    """Whether a file with these first SNIFF_BYTES is read as it is stored, so that one can seek in it."""
    return wide_codec(head) is None and file_problem(head) is None and compression_of(head) is None


@contextmanager
def open_text(file: File, until: int | None = None) -> Iterator[io.BufferedReader]:
    """`text_stream` of a file. `until` limits the read-ahead, as in `File.open`."""
    small = until is None and file.size <= CHUNK_BYTES  # one read, and so the fewest system calls
    opened = io.BufferedReader(io.BytesIO(file.read(0, file.size))) if small else file.open(until)
    with opened as stored, text_stream(stored, str(file)) as stream:
        yield stream


@contextmanager
def text_stream(stored: IO[bytes], name: str) -> Iterator[io.BufferedReader]:
    """The content as UTF-8, which is not validated. Archives and the like are refused under this name."""
    head, chunks = stored.read(SNIFF_BYTES), iter(partial(stored.read, CHUNK_BYTES), b"")
    if is_plain(head) and isinstance(stored, io.BufferedReader) and stored.seekable():
        stored.seek(-len(head), io.SEEK_CUR)
        yield stored
        return
    if compression := compression_of(head):
        chunks = decompress(chain([head], chunks), compression, name)
        head = b""
        while len(head) < SNIFF_BYTES and (chunk := next(chunks, b"")):
            head += chunk
    if problem := file_problem(head):
        raise ValueError(f"{name} {problem}")
    codec, content = wide_codec(head), chain([head], chunks)
    yield stream_of(utf8_chunks(content, codec) if codec else content)


def stream_of(chunks: Iterator[bytes]) -> io.BufferedReader:
    """A stream over chunks of bytes. An empty chunk ends it."""
    return io.BufferedReader(_ChunkStream(chunks))


class _ChunkStream(io.RawIOBase):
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

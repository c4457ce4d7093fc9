"""Finds files, here or behind fsspec, and opens them as bytes or as UTF-8."""

from __future__ import annotations

import codecs
import glob
import importlib
import io
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any, cast

from fastbpe._util.lazy import require

COMPRESSED_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")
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


@dataclass(frozen=True)
class File:
    """A file as it was when it was listed."""

    path: str  # absolute, or a URL
    size: int

    def __str__(self) -> str:
        return self.path if self.path.isprintable() else repr(self.path)

    @property
    def remote(self) -> bool:
        return "://" in self.path

    @property
    def name(self) -> str:
        if not self.remote:
            return os.path.basename(self.path)
        return os.path.basename(re.split(r"\?|::", self.path.partition("://")[2])[0])

    @property
    def suffix(self) -> str:
        """In lower case, and looking past that of a compression."""
        stem, suffix = os.path.splitext(self.name.lower())
        return os.path.splitext(stem)[1] if suffix in COMPRESSED_SUFFIXES else suffix

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The bytes as they are stored."""
        if self.remote:
            system, path = _file_system(self.path)
            with system.open(path, "rb") as stream:
                yield stream
            return
        with open(self.path, "rb") as stream:
            size = os.fstat(stream.fileno()).st_size
            if size != self.size:
                raise ValueError(f"{self} has changed since it was listed: from {self.size} bytes to {size}")
            yield stream

    def is_plain(self) -> bool:
        """Whether `open_text` gives the stored bytes, so that one can seek in them."""
        with self.open() as stream:
            return _sniff(stream, _COMPRESSIONS | _WIDE_ENCODINGS) is None

    @contextmanager
    def open_text(self) -> Iterator[IO[bytes]]:
        """The content, decompressed, with UTF-16 and UTF-32 turned into UTF-8. It is not validated."""
        with ExitStack() as stack:
            stream = stack.enter_context(self.open())
            compression = _sniff(stream, _COMPRESSIONS)
            if compression:
                stream = _stream_of(self._decompress(stream, compression), stack)
                head = io.BytesIO(cast("io.BufferedReader", stream).peek(10)[:10])
            encoding = _sniff(head if compression else stream, _WIDE_ENCODINGS)
            yield _stream_of(_transcode(stream, encoding), stack) if encoding else stream

    def _decompress(self, stream: IO[bytes], compression: str) -> Iterator[bytes]:
        damage: tuple[type[Exception], ...]
        if compression == "zstd":
            zstandard = require("zstandard", "data", f"reading {self}")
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
            raise ValueError(f"{self} is damaged or cut short: {error}") from error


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


def _file_system(url: str) -> tuple[Any, str]:
    return cast("tuple[Any, str]", require("fsspec", "data", f"reading {url}").core.url_to_fs(url))


def find(pattern: str, belongs: Callable[[File], bool]) -> list[File]:
    """The files that a path or glob names, sorted. Of those in folders, only the ones that belong."""
    files = sorted(
        (_find_remote if "://" in pattern else _find_local)(pattern, belongs), key=lambda file: file.path
    )
    if not files:
        raise FileNotFoundError(f"found no files to read at {pattern!r}")
    return files


def _find_local(pattern: str, belongs: Callable[[File], bool]) -> Iterator[File]:
    pattern = os.path.expanduser(pattern)
    for match in [pattern] if os.path.lexists(pattern) else glob.glob(pattern, recursive=True):
        path, status = os.path.abspath(match), os.stat(match)
        if stat.S_ISDIR(status.st_mode):
            yield from _walk(path, belongs, set())
        elif stat.S_ISREG(status.st_mode):
            yield File(path, status.st_size)
        else:
            raise ValueError(f"{match!r} is not a regular file: a corpus must be readable more than once")


def _walk(folder: str, belongs: Callable[[File], bool], seen: set[str]) -> Iterator[File]:
    real = os.path.realpath(folder)
    if real in seen:  # a second link to it, or a loop of links
        return
    seen.add(real)
    for name in sorted(os.listdir(folder)):
        path = os.path.join(folder, name)
        if name.startswith("."):
            continue
        if os.path.isdir(path):
            yield from _walk(path, belongs, seen)
        elif belongs(File(path, 0)) and stat.S_ISREG((status := os.stat(path)).st_mode):
            yield File(path, status.st_size)


def _find_remote(url: str, belongs: Callable[[File], bool]) -> Iterator[File]:
    system, pattern = _file_system(url)
    outer = url[url.index("::") :] if "::" in url else ""  # the rest of a chain, as in zip://a::s3://b

    def file_at(path: str, details: dict[str, Any]) -> File:
        address = url if path == pattern else system.unstrip_protocol(path) + outer
        if details.get("size") is None:
            raise ValueError(f"{address!r} has no known size: download it first")
        return File(address, details["size"])

    is_glob = glob.has_magic(pattern.partition("?")[0] if url.startswith("http") else pattern)
    matches = system.glob(pattern, detail=True) if is_glob else {pattern: system.info(pattern)}
    for match, details in matches.items():
        if details["type"] != "directory":
            yield file_at(match, details)
            continue
        for path, inner in system.find(match, detail=True).items():
            if "/." not in path[len(match.rstrip("/")) :] and belongs(File(path, 0)):
                yield file_at(path, inner)

"""Turns the bytes of a text file into text. Files may be UTF-8, UTF-16 or UTF-32, with or without a BOM."""

from __future__ import annotations

import codecs
import json
from collections.abc import Iterable, Iterator
from typing import cast

HEAD_BYTES = 4  # how much of a file's start decides its encoding


def wide_codec(head: bytes) -> str | None:
    """The UTF-16 or UTF-32 codec of a file that starts with these bytes, or None for UTF-8."""
    codec = json.detect_encoding(head)
    return None if codec.startswith("utf-8") else codec


def decode_text(data: bytes, name: str) -> str:
    """A whole file as text, without its BOM. If it is damaged, the ValueError calls it `name`."""
    codec = wide_codec(data) or "utf-8"
    try:
        return data.decode(codec).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise ValueError(f"{name} is not valid {codec.upper()} at byte {error.start}") from None


def as_utf8(data: bytes, name: str) -> bytes:
    """As `decode_text`, for a parser that takes UTF-8 and validates it itself."""
    return decode_text(data, name).encode() if wide_codec(data) else data.removeprefix(codecs.BOM_UTF8)


def utf8_chunks(chunks: Iterable[bytes], codec: str) -> Iterator[bytes]:
    """Transcodes a stream. Damage becomes the byte 0xFF, so that a reader can report it with its line."""
    codecs.register_error("fastbpe.invalid", lambda error: ("\udcff", cast("UnicodeDecodeError", error).end))
    for text in codecs.iterdecode(chunks, codec, "fastbpe.invalid"):
        yield text.encode("utf-8", "surrogateescape")

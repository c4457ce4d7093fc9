"""Recognises content that is not text, so that it is refused and never taken for a document."""

from __future__ import annotations

import re

from fastbpe._documents.compression import compression_of

SNIFF_BYTES = 512  # a tar archive's magic is at byte 257
_UNPACK = "unpack it first"
CR_ALONE = "lines must end in LF or CRLF, not in CR alone"
_NOT_TEXT = [
    (
        rb"version https://git-lfs\S+\s+(?:ext-|oid )",
        "is a Git LFS pointer, not the data: run `git lfs pull`",
    ),
    (rb".{257}ustar[ 0]*\0", f"is a tar archive: {_UNPACK}"),
    (
        rb"PK(?:\x03\x04|\x05\x06)",
        f"is a zip archive, as .xlsx and .docx files are too: {_UNPACK}, or export it",
    ),
    (rb"7z\xbc\xaf|Rar!\x1a\x07", f"is a 7z or RAR archive: {_UNPACK}"),
    (
        rb"\x04\x22\x4d\x18|\x1f\x9d|\x5d\0\0[\0\x80]|LZIP\x01",
        f"is compressed, but not with gzip, zstd, bzip2 or xz: {_UNPACK}",
    ),
    (rb"PAR1\x15", 'is Parquet, not text: it needs format="parquet", and no compression around it'),
    (rb"ARROW1\0\0|\xff{4}", 'is Arrow, not text: it needs format="arrow", and no compression around it'),
    (rb"%PDF-\d\.\d\s", "is a PDF, not text"),
    (rb"\0{4}", "starts with NUL bytes: it is binary, or was not written completely"),
]
_ANY_NOT_TEXT = re.compile(b"|".join(b"(%s)" % magic for magic, _ in _NOT_TEXT), re.DOTALL)
_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\[\s*)?\{\s*"')
_CONTROLS = bytes(sorted(set(range(32)) - set(b"\t\n\v\f\r\x1b")))
_NUL_RUN = bytes(16)


def stored_problem(head: bytes) -> str | None:
    """Why a file that starts so cannot be Parquet or Arrow, if that is plain to see."""
    if compression_of(head):
        return f"is compressed as a whole, which Parquet and Arrow files cannot be: {_UNPACK}"
    return None if head.startswith((b"PAR1", b"ARROW1", b"\xff" * 4)) else file_problem(head)


def file_problem(head: bytes) -> str | None:
    """Why a file that starts so, after decompression, cannot be read as text; else None."""
    if compression_of(head):
        return f"is compressed twice: {_UNPACK}"
    match = _ANY_NOT_TEXT.match(head)
    return None if match is None else _NOT_TEXT[(match.lastindex or 0) - 1][1]


def starts_like_json(head: bytes) -> bool:
    return _JSON_START.match(head) is not None


def binary_problem(text: bytes) -> str | None:
    """Why a document of a format without escapes is not text. Real text has a stray NUL now and then."""
    if b"\0" not in text:
        return None
    if _NUL_RUN in text:
        return "a run of NUL bytes: the file is binary, or was not written completely"
    controls = len(text) - len(text.translate(None, _CONTROLS))
    if controls >= 4 and 4 * controls > len(text):
        return "too many control bytes for text: the file is binary, or UTF-16 with no byte-order mark"
    return None

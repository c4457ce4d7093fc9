"""Reads a vocabulary's file whole, within a limit, and in UTF-8."""

from __future__ import annotations

import os

from fastbpe._util import transcoding
from fastbpe._util.errors import UnsupportedError, VocabularyError

MAX_BYTES = 256 << 20  # several times the largest vocabulary known, and small beside a model's weights
TOO_LARGE = f"it is larger than the limit of {MAX_BYTES >> 20} MiB for a vocabulary"


def read_file(path: str) -> bytes:
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size  # 0 for a pipe
        if size <= MAX_BYTES:
            data = file.read(size or MAX_BYTES + 1)
            if len(data) <= MAX_BYTES:
                return data
    raise UnsupportedError(f"{path}: {TOO_LARGE}")


def as_utf8(data: bytes) -> bytes:
    """A text file in UTF-8 without a byte order mark, however it was saved."""
    try:
        return transcoding.as_utf8(data, "the file")
    except ValueError as error:
        raise VocabularyError(str(error)) from None

"""Reads a vocabulary's file whole, within a limit."""

from __future__ import annotations

import os

from fastbpe._util.errors import UnsupportedError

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

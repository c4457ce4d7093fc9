"""Standard output and standard error, such that no failed write goes unnoticed."""

from __future__ import annotations

import errno
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any

from fastbpe._cli.shared import printable

STDOUT = "standard output"


class _NamedOutput(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            error.filename = STDOUT
            raise


@contextmanager
def checked_stdout() -> Iterator[None]:
    """All that is printed inside is written whole by the end, or raises an OSError that names STDOUT.

    Python's own stream drops the rest of a short write under PYTHONUNBUFFERED, and fails only at exit if it
    is buffered. Characters that the output's encoding lacks are written as escapes.
    """
    original = sys.__stdout__
    if sys.stdout is None:
        raise OSError(errno.EBADF, "it is closed", STDOUT)
    if original is None or sys.stdout is not original:  # the program that calls `main` has redirected it
        yield
        return
    original.flush()
    buffer = io.BufferedWriter(_NamedOutput(original.fileno(), "w", closefd=False))
    by_line = original.line_buffering or original.write_through
    stream = io.TextIOWrapper(buffer, original.encoding, "backslashreplace", line_buffering=by_line)
    with stream, redirect_stdout(stream):
        yield


def report(message: object) -> None:
    """Prints one line on standard error, if that can be written."""
    if sys.stderr is not None:  # given None, print would write to standard output
        with suppress(OSError):
            print(f"fastbpe: {printable(str(message))}", file=sys.stderr)

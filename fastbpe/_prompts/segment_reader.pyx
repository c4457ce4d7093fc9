"""Reads a prompt's segments. A long chat has thousands, and gives them all again on every turn."""

from collections.abc import Iterable


def runs_of(segments):
    if isinstance(segments, (bytes, bytearray)) or not isinstance(segments, Iterable):
        raise TypeError(f"a prompt is a str or (text, trusted) pairs, not {type(segments).__name__}")
    cdef list runs = [], parts = []
    cdef Py_ssize_t index
    trusting = True
    for index, segment in enumerate(segments):
        text, trusted = segment if isinstance(segment, (tuple, list)) and len(segment) == 2 else (None, None)
        if not isinstance(text, str) or not (trusted is True or trusted is False):
            raise TypeError(f"segment {index} must be a pair of a str and a bool, not {segment!r:.60}")
        if trusted is not trusting and text:
            runs.append("".join(parts))
            parts, trusting = [], trusted
        parts.append(text)
    runs.append("".join(parts))
    return runs

"""The loops over a prompt's segments. A long chat has thousands, and gives them all again on every turn."""

from collections.abc import Iterable

cdef enum:
    SHORT_RUN = 512  # characters


cdef inline joined(list parts):
    return parts[0] if len(parts) == 1 else "".join(parts)


def runs_of(segments):
    if isinstance(segments, (bytes, bytearray)) or not (type(segments) is list or isinstance(segments, Iterable)):
        raise TypeError(f"a prompt is a str or (text, trusted) pairs, not {type(segments).__name__}")
    cdef list runs = [], parts = []
    cdef Py_ssize_t index
    trusting = True
    for index, segment in enumerate(segments):
        text = trusted = None
        if isinstance(segment, (tuple, list)) and len(segment) == 2:
            text, trusted = segment
        if not isinstance(text, str) or not (trusted is True or trusted is False):
            raise TypeError(f"segment {index} must be a pair of a str and a bool, not {segment!r:.60}")
        if type(text) is not str:
            text = str.__str__(text)
        if trusted is not trusting and text:
            runs.append(joined(parts))
            while parts:
                parts.pop()  # unlike `clear`, this keeps the list's memory
            trusting = trusted
        parts.append(text)
    runs.append(joined(parts))
    return runs


def join_respelled(list runs not None, respell, dict known not None):
    cdef list parts = runs[:]
    cdef Py_ssize_t i
    for i in range(0, len(parts), 2):
        respelled = known.get(parts[i])
        if respelled is None:
            respelled = respell(parts[i])
            if len(parts[i]) <= SHORT_RUN:
                known[parts[i]] = respelled
        parts[i] = respelled
    return "".join(parts)

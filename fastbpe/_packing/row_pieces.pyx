"""Keeps apart the documents in one row of `Rows`, as a Packer lays them out."""

from libc.stdint cimport int64_t

import numpy as np

cdef enum:
    IGNORED = -100


def keep_apart(dict row not None, dict documents not None, bint shifted):
    cdef int64_t[::1] labels = row["labels"]
    cdef int64_t size = labels.shape[0], stop = size, start, first, origin, number, i
    row["position_ids"] = np.empty(size, np.int64)
    cdef int64_t[::1] positions = row["position_ids"], numbers = None
    if shifted:
        numbers = row["document_ids"] = np.empty(size, np.int64)
    cdef list found = list(documents.items())
    for number in reversed(range(len(found))):
        start, delimiter_first = found[number]
        if (start > 0) != (number > 0) or start > stop or start - shifted >= size:
            raise ValueError("the documents do not cover the row in order")
        # A delimiter in front also ends the document before, and a model has to learn to give it.
        if start > 0 and not delimiter_first:
            labels[start - shifted] = IGNORED
        first = max(start, 0)
        origin = start if shifted else first
        for i in range(first, stop):
            positions[i] = i - origin
        if shifted:
            for i in range(first, stop):
                numbers[i] = number
        stop = first
    if stop:
        raise ValueError("the row has no documents")
    if not shifted:
        labels[0] = IGNORED

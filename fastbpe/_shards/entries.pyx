"""Checks and converts the entries of an index. A row needs so few that NumPy's calls would be most of its cost."""

from libc.stdint cimport int32_t, int64_t, uint64_t

import numpy as np


def rise_to(const int64_t[::1] values not None, int64_t most):
    cdef int64_t last = 0
    cdef Py_ssize_t i
    for i in range(values.shape[0]):
        if values[i] < last:
            return False
        last = values[i]
    return last <= most


def marked_offsets(
    const int64_t[::1] marks not None, int64_t low, const int64_t[::1] pointers not None,
    const int32_t[::1] lengths not None, int64_t width,
):
    cdef Py_ssize_t i, count = pointers.shape[0]
    cdef uint64_t sequence
    if not (count == lengths.shape[0] > 0 and width > 0):
        raise ValueError("expected a length for each pointer")
    cdef uint64_t end = pointers[0] - pointers[0] % width  # unsigned, since damaged entries may overflow
    for i in range(count):
        if <uint64_t>pointers[i] != end:
            return None
        end += <uint64_t>lengths[i] * width
    result = np.empty(marks.shape[0], np.int64)
    cdef int64_t[::1] offsets = result
    for i in range(marks.shape[0]):
        sequence = <uint64_t>marks[i] - <uint64_t>low
        if sequence > <uint64_t>count:
            raise ValueError("a mark lies outside the sequences")
        offsets[i] = (pointers[sequence] if sequence < <uint64_t>count else <int64_t>end) // width
    return result

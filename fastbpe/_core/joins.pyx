"""The last stage of a boundless model: neighbouring words that are each one token merge.

The cache holds words, so this runs over a window's finished ids, and tells whole words by their lengths.
"""

from libc.stdint cimport uint32_t, uint64_t

from fastbpe._core.sequences cimport Sequences, may_cross, merge_run
from fastbpe._kernels.layout cimport OK, Marker


cdef Status join_words(Scratch* scratch, size_t start) noexcept nogil:
    """Joins the window's ids, which follow the first `start` bytes of the output."""
    cdef const Sequences* table = <const Sequences*>scratch.tables.joins
    cdef const uint32_t* offsets = scratch.tables.token_offsets
    cdef const uint64_t* starts = scratch.window.starts
    cdef const Marker* marker = <const Marker*>scratch.window.markers.data
    cdef uint32_t* first = <uint32_t*>scratch.output.data
    cdef uint32_t* out = first + start // 4
    cdef const uint32_t* ids = out
    cdef size_t position = 0, run = 0  # the ids just before `out` that may still merge
    cdef uint32_t token = 0, last = 0
    cdef bint opens = True, closes, barrier, whole
    cdef Status status
    while position < scratch.window.text.size:
        barrier = position == marker.position
        if barrier:
            position += 1
        else:
            last, token = token, ids[0]
            position += offsets[token + 1] - offsets[token]
        closes = starts[position >> 6] >> (position & 63) & 1
        whole, opens = opens & closes & (not barrier), closes
        if not whole & may_cross(table, last, token):
            if run > 1:
                out -= run
                status = merge_run(scratch, table, out, &run)
                if status != OK:
                    return status
                out += run
            run = 0
        run += whole
        if not barrier or marker.count:
            out[0] = ids[0]
            out += 1
            ids += 1
        if barrier:
            if marker.end != NULL:
                marker.end[0] = out - first
            marker += 1
    scratch.output.size = 4 * (out - first)
    return OK

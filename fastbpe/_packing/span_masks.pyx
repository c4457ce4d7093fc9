"""Loss masks from spans of characters: a token is trained on if it has any character of a span."""

cimport cython
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport free, qsort

from fastbpe._kernels.layout cimport Buffer, reserve

cdef struct Range:
    int64_t start
    int64_t end


cdef int by_start(const void* a, const void* b) noexcept nogil:
    cdef int64_t first = (<const Range*>a).start, second = (<const Range*>b).start
    return (first > second) - (first < second)


cdef inline bint is_row(value) noexcept:
    return type(value) is list or type(value) is tuple


cdef inline int64_t as_position(value) except? -1:
    """Negative for anything but a plain int that could be one."""
    cdef int overflow
    return PyLong_AsLongLongAndOverflow(value, &overflow) if type(value) is int else -1


@cython.final
cdef class SpanMarker:
    cdef uint8_t[::1] mask
    cdef const int64_t[:, ::1] tokens
    cdef Buffer ranges

    def __cinit__(self, uint8_t[::1] mask not None, const int64_t[:, ::1] tokens not None):
        if tokens.shape[1] != 2:
            raise ValueError("expected a start and an end for each id")
        self.mask, self.tokens = mask, tokens

    def __dealloc__(self):
        free(self.ranges.data)

    @cython.binding(False)  # CPython calls a builtin method faster than a Cython function object
    def mark(self, spans, size_t source, size_t target, size_t count, size_t after, int64_t length=-1):
        if source + count > <size_t>self.tokens.shape[0] or target + count + after > <size_t>self.mask.shape[0]:
            raise ValueError("the document lies outside the ids")
        cdef const Range* tokens = <const Range*>&self.tokens[0, 0] + source
        cdef uint8_t* mask = &self.mask[0] + target
        if length < 0:  # the text is at least this long
            length = tokens[count - 1].end if count else 0
        if not is_row(spans) or not self.read(tuple(spans), length):
            return False
        cdef Range* ranges = <Range*>self.ranges.data
        cdef size_t size = self.ranges.size // sizeof(Range), begun = 0, i
        if size > 1:
            qsort(ranges, size, sizeof(Range), by_start)
        # Of the spans that start before a token's end, the one that reaches furthest decides.
        for i in range(1, size):
            ranges[i].end = max(ranges[i].end, ranges[i - 1].end)
        for i in range(count):
            while begun < size and ranges[begun].start < tokens[i].end:
                begun += 1
            while begun and ranges[begun - 1].start >= tokens[i].end:  # normalization can put tokens out of order
                begun -= 1
            mask[i] = begun and ranges[begun - 1].end > tokens[i].start
        for i in range(after):
            mask[count + i] = count and mask[count - 1]
        return True

    cdef bint read(self, tuple spans, int64_t length) except -1:
        """Keeps the spans that are not empty. False unless all are pairs of ints, in order, up to `length`."""
        cdef Range span
        self.ranges.size = 0
        if not reserve(&self.ranges, len(spans) * sizeof(Range)):
            raise MemoryError
        for pair in spans:
            if not is_row(pair) or len(pair) != 2:
                return False
            start, end = pair
            span = Range(as_position(start), as_position(end))
            if not 0 <= span.start <= span.end <= length:
                return False
            (<Range*>(self.ranges.data + self.ranges.size))[0] = span
            self.ranges.size += sizeof(Range) * (span.start < span.end)
        return True

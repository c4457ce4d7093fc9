"""Lays the ids of documents out as a model's rows: cut, framed by the template, and padded.

    | padding | before | the document's ids, or those that fit | after |      padded on the left
"""

import numpy as np

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from libc.stdint cimport UINT32_MAX, int64_t, uint32_t
from libc.string cimport memcpy

from fastbpe._core.lists cimport new_list

cdef enum Kind:
    IDS
    ATTENTION
    SPECIAL
    ZEROS

cdef dict KINDS = {"ids": IDS, "attention": ATTENTION, "special": SPECIAL, "zeros": ZEROS}

cdef struct Row:
    Py_ssize_t first  # in `ids`, of those that are kept
    Py_ssize_t count  # of those
    Py_ssize_t place  # in the row, of the first of them
    Py_ssize_t width

ctypedef fused Cell:
    uint32_t
    int64_t


cdef inline void repeat(Cell* cells, Py_ssize_t start, Py_ssize_t end, uint32_t value) noexcept:
    cdef Py_ssize_t i
    for i in range(start, end):
        cells[i] = value


cdef inline int64_t* cells_of(array) except? NULL:
    """The data of a new array, valid while the caller holds the array."""
    return <int64_t*>PyMemoryView_GET_BUFFER(memoryview(array)).buf


@cython.final
cdef class IdRows:
    cdef object owner  # a view that keeps `ids` in place
    cdef const uint32_t* ids
    cdef Py_ssize_t total, size, width
    cdef Row* rows
    cdef tuple before, after
    cdef uint32_t pad
    cdef readonly bint ragged

    def __cinit__(
        self,
        ids,
        offsets,
        *,
        tuple before not None=(),
        tuple after not None=(),
        Py_ssize_t max_length=-1,
        bint cut_left=False,
        int64_t pad=-1,
        bint pad_left=False,
        uint32_t min_width=0,
        uint32_t multiple_of=1,
    ):
        cdef Py_ssize_t frame = len(before) + len(after), i
        cdef int64_t whole[2]
        cdef const int64_t* ends = whole
        cdef Row* row
        if 0 <= max_length < frame or pad > UINT32_MAX or not multiple_of:
            raise ValueError("max_length must hold the template, pad must be an id, and multiple_of at least 1")
        self.owner, self.before, self.after, self.pad = view_of(ids, "I", 1), before, after, pad
        self.ids, self.total = <const uint32_t*>PyMemoryView_GET_BUFFER(self.owner).buf, len(self.owner)
        self.size, whole[0], whole[1] = 1, 0, self.total
        if offsets is not None:
            offsets = view_of(offsets, "lq", 1)
            ends, self.size = <const int64_t*>PyMemoryView_GET_BUFFER(offsets).buf, max(len(offsets) - 1, 0)
        self.rows = <Row*>PyMem_Malloc(self.size * sizeof(Row))
        if self.rows == NULL:
            raise MemoryError
        for i in range(self.size):
            if not 0 <= ends[i] <= ends[i + 1] <= self.total:
                raise ValueError(f"document {i} lies outside the ids")
            row = self.rows + i
            row.count = ends[i + 1] - ends[i]
            if max_length >= 0:
                row.count = min(row.count, max_length - frame)
            row.first = ends[i + 1] - row.count if cut_left else ends[i]
            row.place, row.width = len(before), row.count + frame
            self.width = max(self.width, row.width)
            self.ragged |= pad < 0 and row.width != self.rows[0].width
        if pad >= 0:
            self.width = (max(self.width, <Py_ssize_t>min_width) + multiple_of - 1) // multiple_of * multiple_of
            for i in range(self.size):
                self.rows[i].place += self.width - self.rows[i].width if pad_left else 0
                self.rows[i].width = self.width

    def __dealloc__(self):
        PyMem_Free(self.rows)

    def lengths(self):
        return [self.rows[i].count + len(self.before) + len(self.after) for i in range(self.size)]

    def array(self, str kind):
        cdef Kind wanted = KINDS[kind]
        cdef Py_ssize_t i
        array = np.empty(self.shape(), np.int64)
        cdef int64_t* cells = cells_of(array)
        for i in range(self.size):
            fill(self, self.rows + i, wanted, cells + i * self.width)
            PyErr_CheckSignals()
        return array

    def lists(self, str kind):
        cdef Kind wanted = KINDS[kind]
        cdef Py_ssize_t i
        cdef list result = []
        cdef uint32_t* cells = <uint32_t*>PyMem_Malloc(self.width * sizeof(uint32_t))
        if cells == NULL:
            raise MemoryError
        try:
            for i in range(self.size):
                fill(self, self.rows + i, wanted, cells)
                result.append(new_list(cells, self.rows[i].width))
                PyErr_CheckSignals()
            return result
        finally:
            PyMem_Free(cells)

    def span_array(self, spans):
        cdef Py_ssize_t i
        cdef const Row* row
        spans, array = self.view_spans(spans), np.zeros((*self.shape(), 2), np.int64)
        cdef const int64_t* pairs = <const int64_t*>PyMemoryView_GET_BUFFER(spans).buf
        cdef int64_t* cells = cells_of(array)
        for i in range(self.size):
            row = self.rows + i
            if row.count:
                memcpy(cells + 2 * (i * self.width + row.place), pairs + 2 * row.first, 16 * row.count)
        return array

    def span_lists(self, spans):
        cdef Py_ssize_t i
        spans = self.view_spans(spans)
        cdef const int64_t* pairs = <const int64_t*>PyMemoryView_GET_BUFFER(spans).buf
        return [span_list(self.rows + i, pairs) for i in range(self.size)]

    cdef tuple shape(self):
        if self.ragged:
            raise ValueError("rows of different lengths make no array: pad them")
        return self.size, self.width

    cdef object view_spans(self, spans):
        spans = view_of(spans, "lq", 2)
        if spans.shape != (self.total, 2):
            raise ValueError("expected a start and an end for each id")
        return spans


cdef object view_of(array, str formats, int dimensions):
    """A plain memoryview, which takes a third of the time that a typed one does."""
    view = memoryview(array)
    if len(view.format) != 1 or view.format not in formats or view.ndim != dimensions or not view.c_contiguous:
        raise TypeError(f"expected a contiguous array of {dimensions} dimensions and format {formats[0]!r}")
    return view


cdef int fill(IdRows rows, const Row* row, Kind kind, Cell* cells) except -1:
    cdef Py_ssize_t end = row.place + row.count, i
    cdef Py_ssize_t first = row.place - len(rows.before), last = end + len(rows.after)
    cdef const uint32_t* ids = rows.ids + row.first
    if kind == IDS:
        repeat(cells, 0, first, rows.pad)
        for i in range(len(rows.before)):
            cells[first + i] = rows.before[i]
        for i in range(row.count):
            cells[row.place + i] = ids[i]
        for i in range(len(rows.after)):
            cells[end + i] = rows.after[i]
        repeat(cells, last, row.width, rows.pad)
        return 0
    if kind == SPECIAL:
        first, last = row.place, end
    repeat(cells, 0, first, kind == SPECIAL)
    repeat(cells, first, last, kind == ATTENTION)
    repeat(cells, last, row.width, kind == SPECIAL)
    return 0


cdef list span_list(const Row* row, const int64_t* pairs):
    cdef list result = [(0, 0)] * row.width
    cdef Py_ssize_t i
    cdef int64_t last = 0
    cdef const int64_t* pair
    end = 0
    for i in range(row.count):
        pair = pairs + 2 * (row.first + i)
        start = end if pair[0] == last else <object>pair[0]  # most tokens start where the last one ended
        end = last = pair[1]
        result[row.place + i] = (start, end)
    PyErr_CheckSignals()
    return result

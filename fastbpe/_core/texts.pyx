"""A list of documents that the kernel can read in place, without the GIL: str of any width, or UTF-8."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.exc cimport PyErr_CheckSignals
from cpython.list cimport PyList_GET_ITEM
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_FromKindAndData, PyUnicode_GET_LENGTH, PyUnicode_KIND
from libc.stdint cimport int64_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from fastbpe._core.bits cimport prefetch
from fastbpe._kernels.layout cimport reserve


cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(object text)

cdef enum:
    AHEAD = 16  # objects


cdef object view_text(object text, Span* span):
    """Points `span` at a str or bytes, and returns what must be kept for as long as it is read."""
    if isinstance(text, str):
        make_ready(text)
        span.data, span.size = PyUnicode_DATA(text), PyUnicode_GET_LENGTH(text)
        span.form = ASCII if PyUnicode_IS_ASCII(text) else <Form>PyUnicode_KIND(text)
        return text
    span.form = UTF8
    if isinstance(text, bytes):
        span.data, span.size = PyBytes_AS_STRING(text), PyBytes_GET_SIZE(text)
        return text
    try:
        view = memoryview(text)  # while it lives, a bytearray cannot be resized
    except TypeError:
        view = None
    if view is None or view.itemsize != 1 or not view.c_contiguous:
        raise TypeError(f"expected str or UTF-8 bytes, not {type(text).__name__}")
    span.data, span.size = PyMemoryView_GET_BUFFER(view).buf, PyMemoryView_GET_BUFFER(view).len
    return view


cdef Span* room_for(Texts texts, size_t count) except NULL:
    if not reserve(&texts.spans, count * sizeof(Span)):
        raise MemoryError
    return <Span*>(texts.spans.data + texts.spans.size)


cdef Span* span_at(Texts texts, size_t index) except NULL:
    if index >= texts.spans.size // sizeof(Span):
        raise IndexError(index)
    return <Span*>texts.spans.data + index


cdef inline object add_text(Texts texts, object text):
    """Returns what `view_text` does."""
    cdef Span span
    try:
        owner = view_text(text, &span)
    except TypeError as error:
        raise TypeError(f"document {len(texts)}: {error}") from None
    room_for(texts, 1)[0] = span
    texts.spans.size += sizeof(Span)
    texts.units += span.size
    if not texts.spans.size // sizeof(Span) & 0xFFF:
        PyErr_CheckSignals()
    return owner


cdef class Texts:
    def __cinit__(self, texts=()):
        cdef Py_ssize_t i
        if type(texts) is not list:
            self.owners = []
            for text in texts:
                self.owners.append(add_text(self, text))
            return
        # No other thread works while this one reads the objects, so it must not wait for memory at each.
        self.owners = (<list>texts).copy()
        room_for(self, len(self.owners))
        for i in range(len(self.owners)):
            prefetch(PyList_GET_ITEM(self.owners, min(i + AHEAD, len(self.owners) - 1)))
            self.owners[i] = add_text(self, self.owners[i])

    def __dealloc__(self):
        free(self.spans.data)

    def add_buffer(self, data, offsets):
        cdef Span whole
        self.owners.append(view_text(data, &whole))
        view = memoryview(offsets)
        if view.format not in ("l", "q") or view.itemsize != 8 or view.ndim != 1 or not view.c_contiguous:
            raise TypeError("offsets must be a contiguous array of int64")
        if whole.form != UTF8 or not len(view):
            raise ValueError("expected bytes, and one more offset than documents")
        cdef const int64_t* ends = <const int64_t*>PyMemoryView_GET_BUFFER(view).buf
        cdef size_t count = len(view) - 1, i
        cdef Span* spans = room_for(self, count)
        cdef int64_t first = ends[0], start = first, end
        for i in range(count):
            end = ends[i + 1]
            if not 0 <= start <= end <= <int64_t>whole.size:
                raise ValueError(f"document {len(self) + i} spans bytes {start} to {end} of {whole.size}")
            spans[i] = Span(<const uint8_t*>whole.data + start, end - start, UTF8)
            start = end
        self.spans.size += count * sizeof(Span)
        self.units += start - first

    def copy(self):
        cdef Texts twin = Texts()
        if self.spans.size:
            memcpy(room_for(twin, len(self)), self.spans.data, self.spans.size)
        twin.spans.size, twin.units, twin.owners = self.spans.size, self.units, self.owners.copy()
        return twin

    def __len__(self):
        return self.spans.size // sizeof(Span)

    def __getitem__(self, size_t index):
        cdef const Span* span = span_at(self, index)
        if span.form == UTF8:
            return PyBytes_FromStringAndSize(<const char*>span.data, span.size)
        return PyUnicode_FromKindAndData(1 if span.form == ASCII else <int>span.form, span.data, span.size)

    def __setitem__(self, size_t index, text):
        cdef Span span
        self.owners.append(view_text(text, &span))
        self.units += span.size - span_at(self, index).size
        span_at(self, index)[0] = span

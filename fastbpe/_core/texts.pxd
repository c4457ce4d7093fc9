from libc.stdint cimport uint8_t, uint16_t, uint32_t

from fastbpe._kernels.layout cimport Buffer


cdef extern from "Python.h":
    """
    #if PY_VERSION_HEX < 0x030C0000
    #define fastbpe_make_ready PyUnicode_READY
    #else
    #define fastbpe_make_ready(text) ((void)(text), 0)
    #endif
    """
    # Before Python 3.12, a str from the legacy C API gets its characters only on request.
    int make_ready "fastbpe_make_ready"(object text) except -1

cdef enum Form:
    UTF8 = 0  # not yet checked
    LATIN1 = 1  # this and the next two are CPython's kinds of str; the value is the bytes a character
    UCS2 = 2
    UCS4 = 4
    ASCII = 8

# A view of one document in its owner's memory.
cdef struct Span:
    const void* data
    size_t size  # in code units: bytes of UTF-8, or characters of a str
    Form form


cdef class Texts:
    cdef Buffer spans
    cdef list owners  # keep the spans' memory alive and in place
    cdef readonly size_t units


cdef object view_text(object text, Span* span)


cdef inline size_t most_bytes(Form form, size_t units) noexcept nogil:
    """The most bytes that so many code units can take as UTF-8."""
    return units * (2 if form == LATIN1 else 3 if form == UCS2 else 4 if form == UCS4 else 1)


cdef inline uint32_t unit_of(const Span* span, size_t i) noexcept nogil:
    if span.form == UCS2:
        return (<const uint16_t*>span.data)[i]
    return (<const uint32_t*>span.data)[i] if span.form == UCS4 else (<const uint8_t*>span.data)[i]

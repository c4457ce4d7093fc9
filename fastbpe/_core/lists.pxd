from cpython.object cimport PyObject
from libc.stdint cimport uint32_t

from fastbpe._core.pages cimport Pages


cdef class Integers:
    cdef Pages pages
    cdef PyObject** objects  # by id; NULL until first needed
    cdef size_t size

    cdef list to_list(self, const uint32_t* ids, size_t count)

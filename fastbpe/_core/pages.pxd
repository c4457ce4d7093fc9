from libc.stdint cimport uint8_t


cdef class Pages:
    cdef uint8_t* data
    cdef Py_ssize_t size

    cdef void keep(self, size_t size) noexcept

from libc.stdint cimport uint32_t

from fastbpe._kernels.layout cimport Tables


cdef class ModelTables:
    cdef Tables tables
    cdef uint32_t byte_ids[256]  # outside `tables`, which each merge copies
    cdef list owners  # of all that `tables` points to

    cdef int place_symbols(self, model, first_ids) except -1
    cdef void* allocate(self, size_t size, bint huge) except NULL
    cdef const void* borrow(self, array) except? NULL

from libc.stdint cimport uint32_t, uint64_t

from fastbpe._kernels.layout cimport Tables


cdef int find_wholes(const Tables* t, const uint32_t* halves, uint64_t* wholes) except -1

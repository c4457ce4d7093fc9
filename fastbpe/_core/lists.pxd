from libc.stdint cimport uint32_t


cdef list new_list(const uint32_t* ids, size_t count)

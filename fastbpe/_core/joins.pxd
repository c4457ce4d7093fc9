from fastbpe._kernels.layout cimport Scratch, Status


cdef Status join_words(Scratch* scratch, size_t start) noexcept nogil

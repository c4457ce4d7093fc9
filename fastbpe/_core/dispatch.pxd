from fastbpe._kernels.layout cimport Kernel


cdef const Kernel* active_kernel() except NULL

from libc.stdint cimport uint8_t

from fastbpe._kernels.layout cimport Scanner


cdef const uint8_t* class_table(Scanner scanner) except NULL

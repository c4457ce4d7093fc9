from cpython.object cimport PyObject
from libc.stdint cimport uint8_t, uint32_t

cdef enum:
    INLINE = 15  # the most bytes that a slot holds

cdef struct Slot:
    char data[INLINE]
    uint8_t count

cdef struct Output:
    PyObject* data  # a bytes object that nobody else sees yet
    Py_ssize_t used
    Py_ssize_t spaces  # the state of the prefix rule: 0 once it has nothing more to drop


cdef class DecodeTable:
    cdef Slot* slots
    cdef uint32_t size
    cdef list long_tokens
    cdef object prefix
    cdef Py_ssize_t spaces
    cdef bint skip_unknown
    cdef bint skip_negative

    cdef bytes join_from(self, object ids, Py_ssize_t* spaces)
    cdef int store(self, uint32_t token_id, const char* token, Py_ssize_t length) except -1
    cdef bint skips(self, uint32_t token_id) noexcept
    cdef bytes token_of(self, uint32_t token_id)
    cdef int start(self, Output* out, Py_ssize_t count) except -1
    cdef int write(self, Output* out, const uint32_t* ids, Py_ssize_t count) except -1
    cdef int write_sequence(self, Output* out, object items) except -1
    cdef bint write_buffer(self, Output* out, object array) except -1


cpdef object on_host(object ids)

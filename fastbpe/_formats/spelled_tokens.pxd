cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from fastbpe._core.pages cimport Pages


cdef enum:
    SLACK = 8  # readable bytes that must follow any key: keys are hashed eight bytes at a time


cdef struct Entry:
    uint32_t start  # in the arena
    uint32_t size
    uint32_t id


@cython.final
cdef class SpelledTokens:
    cdef Pages token_pages  # owns `entries` and `arena`
    cdef Pages slot_pages
    cdef uint8_t* arena  # the tokens' bytes, in file order
    cdef Py_ssize_t used  # of the arena: a parser writes the next token here, then calls `commit`
    cdef Entry* entries
    cdef Py_ssize_t count
    cdef Py_ssize_t capacity  # of `entries`
    cdef Py_ssize_t id_limit  # the largest id, plus one
    cdef uint32_t* slots  # open addressing: an entry's index plus one, under the top bits of its hash
    cdef uint64_t mask  # the number of slots, less one

    cdef int commit(self, Py_ssize_t size, int64_t token_id) except -1
    cdef int build_index(self) except -1
    cdef uint32_t* slot_for(self, const uint8_t* key, Py_ssize_t size, uint64_t hashed) noexcept
    cdef int64_t find(self, const uint8_t* key, Py_ssize_t size) noexcept
    cdef bytes token(self, Py_ssize_t index)


cdef Py_ssize_t decode_base64(const uint8_t* text, Py_ssize_t size, uint8_t* out) noexcept

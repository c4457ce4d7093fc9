"""Eight bytes at a time, on any little-endian CPU."""

from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy


cdef extern from * nogil:
    int lowest_bit "__builtin_ctzll"(uint64_t mask)
    void prefetch "__builtin_prefetch"(const void* p)


cdef inline uint64_t load(const uint8_t* p) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, p, 8)
    return word


cdef inline int zero_bytes(uint64_t first, uint64_t second) noexcept nogil:
    """How many of these 16 bytes come before one that is not zero: 15 at most. It takes no branch."""
    return (lowest_bit(first | 1ULL << 63) + (-<int>(first == 0) & lowest_bit(second | 1ULL << 63) + 1)) >> 3

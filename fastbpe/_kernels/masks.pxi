# Algebra on masks of 64 bytes, where bit i is byte i: shifting left moves forward in the text.

cdef inline uint64_t after(uint64_t mask, uint64_t previous, int distance) noexcept nogil:
    """The bytes `distance` after those of `mask`; `previous` is the same mask of the block before."""
    return mask << distance | previous >> (64 - distance)


cdef inline uint64_t run_from(uint64_t seeds, uint64_t run) noexcept nogil:
    """The bits of `run` from each seed to the end of its run of ones. The addition carries through the run.

    seeds . . 1 . . . . .
    run   . 1 1 1 1 . 1 1
    ->    . . 1 1 1 . . .
    """
    seeds &= run
    return (((seeds + run) ^ run) & run) | seeds


cdef inline uint64_t skip(uint64_t seeds, uint64_t run, uint64_t* carry) noexcept nogil:
    """The first byte at or after each seed that is not in `run`. Sets `carry` if that is in a later block."""
    cdef uint64_t total = seeds + run
    carry[0] |= total < run
    return total & ~run


cdef inline uint64_t next_character(
    uint64_t leads, uint64_t inner, uint64_t carried, uint64_t* carry
) noexcept nogil:
    """The first byte of the character after each of `leads`; `inner` has the continuation bytes."""
    carry[0] |= leads >> 63
    return skip(leads << 1 | carried, inner, carry)


cdef inline bint bit_at(const uint64_t* bitmap, size_t position) noexcept nogil:
    return bitmap[position >> 6] >> (position & 63) & 1


cdef inline uint64_t bit(size_t position) noexcept nogil:
    return 1ULL << (position & 63)

"""The compiler's atomic operations, on 64 bits unless the name says otherwise."""

from libc.stdint cimport uint8_t, uint32_t, uint64_t


cdef extern from * nogil:
    const int RELAXED "__ATOMIC_RELAXED"
    const int ACQUIRE "__ATOMIC_ACQUIRE"
    const int RELEASE "__ATOMIC_RELEASE"
    const int SEQ_CST "__ATOMIC_SEQ_CST"
    uint64_t atomic_load "__atomic_load_n"(const uint64_t* place, int order)
    void atomic_store "__atomic_store_n"(uint64_t* place, uint64_t value, int order)
    uint64_t atomic_add "__atomic_add_fetch"(uint64_t* place, uint64_t more, int order)  # returns the sum
    bint compare_and_swap "__sync_bool_compare_and_swap"(uint64_t* place, uint64_t old, uint64_t new)
    uint8_t atomic_load8 "__atomic_load_n"(const uint8_t* place, int order)
    void atomic_store8 "__atomic_store_n"(uint8_t* place, uint8_t value, int order)
    uint32_t atomic_load32 "__atomic_load_n"(const uint32_t* place, int order)
    void atomic_store32 "__atomic_store_n"(uint32_t* place, uint32_t value, int order)
    void atomic_fence "__atomic_thread_fence"(int order)

"""The primitives of simd_wide.h, which take many words at a time."""

from libc.stdint cimport uint8_t, uint32_t, uint64_t


cdef extern from "simd_wide.h" nogil:
    # Writes base + the position of each set bit. It writes `most` numbers, a multiple of 16, whatever their count.
    void list_bits(uint32_t* out, uint64_t bits, uint32_t base, size_t most)
    # The keys of the 16 words between 17 edges, as `key_pack` makes them, and each one's `key_hash` under `mask`.
    void key_pack16(void* keys, uint32_t* hashes, const uint8_t* text, const uint32_t* edges, uint32_t mask)
    # Looks 16 keys up, each in the line at its offset, and writes the ids of the hits without gaps, then junk.
    # The result has four bits for each key, of which as many are set, from the lowest, as it has ids.
    uint64_t copy_hits16(uint32_t* out, const void* keys, const void* table, const uint32_t* offsets)

"""The per-CPU primitives of simd.h. A mask has bit i set where byte i of the 64 at `p` passes the test."""

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t


cdef extern from "simd.h" nogil:
    # As a member, it takes no room and puts the next one at the start of a cache line.
    ctypedef struct LineStart:
        pass

    uint64_t load64(const void* p)
    # Copies eight numbers under a mask.
    void copy8(void* out, const void* p, uint32_t mask)

    uint64_t mask_equal(const uint8_t* p, uint8_t c)
    # Both bounds count, and lie on the same side of 0x80.
    uint64_t mask_within(const uint8_t* p, uint8_t low, uint8_t high)
    # `flag` is a single bit.
    uint64_t mask_flag(const uint8_t* p, uint8_t flag)
    # table[low nibble] & table[16 + high nibble] is not zero.
    uint64_t mask_nibbles(const uint8_t* p, const uint8_t* table)

    # 32 bits in and out, in wide types that spare a conversion.
    uint64_t crc(uint64_t seed, uint64_t value)
    uint32_t key_hash(uint64_t low, uint64_t high)
    # The 16 bytes at `p` under `mask`, but for the last, which is the mask's own.
    void key_pack(void* key, const uint8_t* p, const uint8_t* mask)
    # 32 if the first of two 16-byte keys equals `key`, 48 if the second does, else 0. It acquires what was
    # written before the last eight bytes of the key that it finds.
    size_t key_match(const void* keys, const void* key)
    # Writes 16 bytes: the ids of `key` if the cache line has it, else zeros.
    void copy_hit(void* out, const void* line, const void* key)
    # `key_pack` for the eight words between nine edges, with the masks by length. A long word's key never hits.
    void key_pack8(void* keys, const uint8_t* text, const uint32_t* edges, const uint8_t* masks)
    # The index of the first of seven numbers that equals `value`, or 7.
    unsigned find8(const uint32_t* p, uint32_t value)
    # The minimum of n numbers, and maybe of up to 16 more.
    uint32_t least(const uint32_t* p, size_t n)
    # (byte + base) | more, for eight bytes.
    void widen8(uint32_t* out, const uint8_t* p, uint32_t base, uint32_t more)

    # Writes eight units as UTF-8, and returns its size. Each is spelled in a lane of four bytes so as to end
    # at the third; `gapless` has the shuffles that close the gaps. It exists only where HAS_SPELL8 is true.
    size_t spell8(uint8_t* out, const uint16_t* units, const uint8_t* gapless)
    const bint HAS_SPELL8

    int lowest_bit "__builtin_ctzll"(uint64_t mask)
    int leading_zeros "__builtin_clzll"(uint64_t mask)
    int count_bits "__builtin_popcountll"(uint64_t mask)
    void prefetch "__builtin_prefetch"(const void* p)


cdef extern from * nogil:
    bint likely(bint condition)
    bint unlikely(bint condition)

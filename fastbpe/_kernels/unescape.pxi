# Unescapes the easy stretches of a JSON string, 64 bytes at a time and with no branch for an escape.

cdef extern from "simd_squeeze.h" nogil:
    # Writes the `kept` ones of 64 bytes, then junk. A `changed` byte becomes table[low nibble ^ high nibble].
    # `gapless` has the shuffle for each mask of eight bytes. It exists only where HAS_SQUEEZE64 is true.
    void squeeze64(
        uint8_t* out, const uint8_t* p, uint64_t changed, uint64_t kept, const uint8_t* table, const uint64_t* gapless
    )
    const bint HAS_SQUEEZE64

cdef uint8_t ESCAPE_MEANINGS[16]
cdef uint8_t EASY_ESCAPES[32]  # as `mask_nibbles` takes a set
cdef uint64_t KEPT_BYTES[256]


cdef void prepare_unescape() noexcept:
    cdef const uint8_t* letters = b'"\\/bnrt'  # f would share its place in the table with the quote
    cdef const uint8_t* meanings = b'"\\/\b\n\r\t'
    cdef int i, mask
    for i in range(7):
        ESCAPE_MEANINGS[(letters[i] ^ letters[i] >> 4) & 15] = meanings[i]
        EASY_ESCAPES[letters[i] & 15] |= 1 << i
        EASY_ESCAPES[16 + (letters[i] >> 4)] |= 1 << i
    for mask in range(256):
        for i in range(7, -1, -1):
            if mask >> i & 1:
                KEPT_BYTES[mask] = KEPT_BYTES[mask] << 8 | i


cdef const uint8_t* unescape(const uint8_t* p, const uint8_t* end, uint8_t** out, bint* wide) noexcept nogil:
    """Stops less than 64 bytes before the string's end, a control byte or another escape, or near `end`.

    It starts and stops between escapes, and stores no further ahead than it has loaded. It sets `wide` if it
    passes a byte beyond ASCII.
    """
    cdef uint64_t slashes, starts, escaped, carry = 0, high = 0, odd = 0xAAAAAAAAAAAAAAAAULL
    cdef uint8_t* to = out[0]
    while HAS_SQUEEZE64 and end - p >= 64:
        # In a run of backslashes, every other one starts an escape. The subtraction borrows through a run, and
        # so flips the pattern of odd bits over just those runs that begin at an even one.
        slashes = mask_equal(p, c'\\') & ~carry
        starts = (((slashes << 1 | odd) - slashes) ^ odd) & slashes
        escaped = starts << 1 | carry
        if (mask_equal(p, c'"') | mask_within(p, 0, 0x1F) | escaped) & ~(escaped & mask_nibbles(p, EASY_ESCAPES)):
            break
        high |= mask_flag(p, 0x80)
        squeeze64(to, p, escaped, ~starts, ESCAPE_MEANINGS, KEPT_BYTES)
        to += 64 - count_bits(starts)
        carry = starts >> 63
        p += 64
    out[0] = to
    wide[0] |= high != 0
    return p - carry

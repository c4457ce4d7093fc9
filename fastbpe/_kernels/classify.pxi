# Stage 2: 64 bytes become one mask per character class. Every byte of a character has its class.

cdef struct Classes:
    uint64_t letter
    uint64_t upper
    uint64_t lower
    uint64_t mark
    uint64_t number
    uint64_t white
    uint64_t symbol
    uint64_t ideograph
    uint64_t han
    uint64_t space  # U+0020 alone
    uint64_t newline  # \r and \n
    uint64_t barrier
    uint64_t wide  # the bytes of characters beyond ASCII
    uint64_t inner  # those that do not start one


cdef inline uint32_t wide_point(const uint8_t* p) noexcept nogil:
    """`utf8_point` beyond ASCII, with no branch between two bytes and three."""
    cdef uint32_t two = (p[0] & 0x1F) << 6 | (p[1] & 0x3F)
    cdef uint32_t more = p[0] >> 5 & 1
    cdef uint32_t point = two << (6 * more) | (p[2] & 0x3F & -more)
    if unlikely(p[0] >= 0xF0):
        point = (point & 0x7FFF) << 6 | (p[3] & 0x3F)
    return point


cdef inline void classify_wide(
    Classes* c, const uint8_t* p, const uint8_t* table, uint32_t* open_flags
) noexcept nogil:
    """Adds the characters beyond ASCII. `open_flags` carries the class of one that straddles two blocks."""
    cdef uint8_t flags[68]
    # Two runs of one class need no look-up: Han in U+4E00..U+9F7F, and Cyrillic in U+0430..U+044F.
    cdef uint64_t han = (
        mask_within(p, 0xE5, 0xE8)
        | (mask_equal(p, 0xE4) & mask_within(p + 1, 0xB8, 0xBF))
        | (mask_equal(p, 0xE9) & mask_within(p + 1, 0x80, 0xBD))
    ) << 2 >> 2
    cdef uint64_t cyrillic = (
        (mask_equal(p, 0xD0) & mask_within(p + 1, 0xB0, 0xBF))
        | (mask_equal(p, 0xD1) & mask_within(p + 1, 0x80, 0x8F))
    ) << 1 >> 1
    han |= han << 1 | han << 2
    cyrillic |= cyrillic << 1
    cdef uint64_t rest = c.wide & ~han & ~cyrillic
    cdef uint64_t longer = rest & ~c.inner & mask_flag(p, 0x20), pairs = (rest & ~c.inner) ^ longer
    cdef uint32_t point, repeated
    cdef size_t i
    memset(flags, 0, sizeof(flags))
    memcpy(flags, open_flags, 4)
    while longer:  # these come first, since a write of four may run into the next character
        i = <unsigned>lowest_bit(longer)
        longer &= longer - 1
        point = (p[i] << 12) + (p[i + 1] << 6) + p[i + 2] - 0xE2080  # less the bytes' marker bits
        if unlikely(p[i] >= 0xF0):
            point = (point & 0x7FFF) << 6 | (p[i + 3] & 0x3F)
        repeated = table[point] * 0x01010101U
        memcpy(flags + i, &repeated, 4)
    while pairs:
        i = <unsigned>lowest_bit(pairs)
        pairs &= pairs - 1
        flags[i] = flags[i + 1] = table[(p[i] << 6) + p[i + 1] - 0x3080]
    memcpy(open_flags, flags + 64, 4)
    c.letter |= (mask_flag(flags, LETTER) & rest) | han | cyrillic
    c.upper |= mask_flag(flags, UPPER) & rest
    c.lower |= (mask_flag(flags, LOWER) & rest) | cyrillic
    c.mark = mask_flag(flags, MARK) & rest
    c.number |= mask_flag(flags, NUMBER) & rest
    c.white |= mask_flag(flags, WHITE) & rest
    c.symbol |= mask_flag(flags, SYMBOL) & rest
    c.ideograph = (mask_flag(flags, IDEOGRAPH) & rest) | han
    c.han = (mask_flag(flags, HAN) & rest) | han


cdef inline void classify_ascii(Classes* c, const uint8_t* p) noexcept nogil:
    """Inlined into each scanner, so the masks that one does not read cost it nothing."""
    c.upper = mask_within(p, b"A", b"Z")
    c.lower = mask_within(p, b"a", b"z")
    c.letter = c.upper | c.lower
    c.number = mask_within(p, b"0", b"9")
    c.space = mask_equal(p, b" ")
    c.white = c.space | mask_within(p, b"\t", b"\r")
    c.newline = mask_equal(p, b"\n") | mask_equal(p, b"\r")
    c.symbol = mask_within(p, b"!", b"~") & ~c.letter & ~c.number
    c.mark = c.ideograph = c.han = c.inner = c.barrier = c.wide = 0


cdef inline void classify(Classes* c, const uint8_t* p, const uint8_t* table, uint32_t* open_flags) noexcept nogil:
    classify_ascii(c, p)
    c.barrier = mask_equal(p, BARRIER)
    c.wide = mask_flag(p, 0x80) ^ c.barrier
    if c.wide:
        c.inner = mask_within(p, 0x80, 0xBF)
        classify_wide(c, p, table, open_flags)

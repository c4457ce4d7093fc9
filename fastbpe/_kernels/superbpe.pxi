# The scanner for SuperBPE's second stage: \p{N}{1,3}| ?[^\s\p{L}\p{N}]{2,}[\r\n/]*| +(?!\S)
#
# Its matches are few, and the sections between them are words too. So masks only skip to the places where
# a match could start, and each of those is tried in turn.

cdef inline uint8_t class_at(const uint8_t* p, const uint8_t* table) noexcept nogil:
    """The end of the text counts as white space, since no match runs into it and it is not `\\S`."""
    if p[0] < 0x80:
        return table[p[0]]
    return <uint8_t>WHITE if p[0] == BARRIER else table[wide_point(p)]


cdef inline const uint8_t* match_superbpe(const uint8_t* start, const uint8_t* table) noexcept nogil:
    """The end of the match at `start`, which is `start` if there is none."""
    cdef const uint8_t* p = start
    cdef size_t count = 0
    if p[0] == BARRIER:
        return p + 1
    while count < 3 and class_at(p, table) & NUMBER:
        p += utf8_size(p[0])
        count += 1
    if count:
        return p
    p += p[0] == 32
    while not class_at(p, table) & (WHITE | LETTER | NUMBER):
        p += utf8_size(p[0])
        count += 1
    if count > 1:
        while p[0] in b"\r\n/":
            p += 1
        return p
    p = start
    while p[0] == 32:
        p += 1
    return p if p == start or class_at(p, table) & WHITE else p - 1


cdef inline uint64_t superbpe_symbols(const uint8_t* p) noexcept nogil:
    """ASCII that is no letter, digit or white space, and all beyond ASCII."""
    return ~(
        mask_within(p, b"a", b"z")
        | mask_within(p, b"A", b"Z")
        | mask_within(p, b"0", b"9")
        | mask_within(p, b"\t", b"\r")
        | mask_equal(p, b" ")
    )


cdef inline uint64_t superbpe_candidates(const uint8_t* p) noexcept nogil:
    cdef uint64_t symbols_next = superbpe_symbols(p + 1)
    cdef uint64_t white_next = mask_equal(p + 1, b" ") | mask_within(p + 1, b"\t", b"\r")
    return (
        mask_within(p, b"0", b"9")
        | mask_within(p, 0xC0, 0xFF)
        | (superbpe_symbols(p) & symbols_next & ~mask_flag(p, 0x80))
        | (mask_equal(p, b" ") & (symbols_next | white_next))
    )


cdef void scan_superbpe(Window* window, const uint8_t* table) noexcept nogil:
    cdef const uint8_t* text = window.text.data
    cdef size_t size = window.text.size, base = 0, done = 0, start, end
    cdef uint64_t candidates
    memset(window.starts, 0, 8 * ((size >> 6) + 1))
    window.starts[0] = 1
    while base < size:
        candidates = superbpe_candidates(text + base)
        while candidates:
            start = base + lowest_bit(candidates)
            candidates &= candidates - 1
            if done <= start < size:
                end = match_superbpe(text + start, table) - text
                if end > start:
                    window.starts[start >> 6] |= bit(start)
                    window.starts[end >> 6] |= bit(end)
                    done = end
        base += 64

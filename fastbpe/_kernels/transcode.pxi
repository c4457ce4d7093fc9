# Stage 1: text in any of a str's forms becomes UTF-8, and bytes are checked to be that.

cdef enum:
    BLOCK = 32  # units. gcc unrolls a loop of up to 16 turns before it looks for vectors, and then finds none

# The shuffles of `spell8`, for four characters. The index has a bit for each character above U+007F and,
# four higher, for each above U+07FF.
cdef uint8_t GAPLESS[256][16]


cdef void prepare_transcode() noexcept nogil:
    cdef int index, lane, byte, size
    for index in range(256):
        size = 0
        for lane in range(4):
            for byte in range(2 - (index >> lane & 1) - (index >> (lane + 4) & 1), 3):
                GAPLESS[index][size] = 4 * lane + byte
                size += 1


cdef inline uint32_t unit_at(const void* units, int width, size_t i) noexcept nogil:
    if width == 1:
        return (<const uint8_t*>units)[i]
    return (<const uint16_t*>units)[i] if width == 2 else (<const uint32_t*>units)[i]


cdef inline uint8_t* put_one(uint32_t point, uint8_t* out) noexcept nogil:
    cdef uint32_t two = 0x80C0 | point >> 6 | (point & 0x3F) << 8
    cdef uint32_t three = 0x8080E0 | point >> 12 | (point << 2 & 0x3F00) | (point & 0x3F) << 16
    cdef uint32_t spelled = three if point > 0x7FF else two
    spelled = spelled if point > 0x7F else point
    if unlikely(point > 0xFFFF):
        spelled = 0x808080F0U | point >> 18 | (point >> 4 & 0x3F00) | (point << 10 & 0x3F0000)
        spelled |= (point & 0x3F) << 24
    memcpy(out, &spelled, 4)
    return out + 1 + (point > 0x7F) + (point > 0x7FF) + (point > 0xFFFF)


cdef inline uint8_t* put_block(const void* units, int width, uint8_t* out) noexcept nogil:
    """Writes BLOCK units, or returns NULL if they must be taken one at a time."""
    cdef uint64_t each = 0x0101010101010101ULL if width == 1 else 0x1000100010001ULL if width == 2 else 0x100000001ULL
    cdef uint16_t points[BLOCK]
    cdef uint8_t narrow[BLOCK]
    cdef uint16_t nearest = 0xFFFF  # to the first surrogate, from above
    cdef uint64_t seen = 0
    cdef size_t i
    for i in range(<size_t>(BLOCK * width // 8)):
        seen |= load64(<const uint8_t*>units + 8 * i)
    if not seen & ~(each * 0x7F):
        for i in range(<size_t>BLOCK):
            narrow[i] = unit_at(units, width, i)
        copy8(out, narrow, ~0U)
        return out + BLOCK
    if not HAS_SPELL8 or (width == 4 and seen & ~(each * 0xFFFF)):
        return NULL
    for i in range(<size_t>BLOCK):
        points[i] = unit_at(units, width, i)
        nearest = min(nearest, <uint16_t>(points[i] - 0xD800))
    if unlikely(nearest < 0x800):
        return NULL
    for i in range(<size_t>(BLOCK // 8)):
        out += spell8(out, points + 8 * i, <const uint8_t*>GAPLESS)
    return out


cdef inline size_t transcode_width(const void* units, int width, size_t count, uint8_t* out) noexcept nogil:
    cdef uint8_t* start = out
    cdef uint8_t* end
    cdef uint32_t point
    cdef size_t i = 0, stop
    while i < count:
        stop = min(i + BLOCK, count)
        end = put_block(<const uint8_t*>units + i * width, width, out) if stop == i + BLOCK else NULL
        if likely(end != NULL):
            out, i = end, stop
        while i < stop:
            point = unit_at(units, width, i)
            i += 1
            if unlikely(point >> 11 == 0x1B):  # a surrogate joins its partner, or becomes U+FFFD
                if point < 0xDC00 and i < count and unit_at(units, width, i) >> 10 == 0x37:
                    point = 0x10000 + ((point & 0x3FF) << 10 | (unit_at(units, width, i) & 0x3FF))
                    i += 1
                else:
                    point = 0xFFFD
            out = put_one(point, out)
    return out - start


cdef size_t transcode(const void* units, int width, size_t count, uint8_t* out) noexcept nogil:
    """Writes `count` units of `width` bytes as UTF-8, and returns its size."""
    if width == 1:
        return transcode_width(units, 1, count, out)
    return transcode_width(units, 2, count, out) if width == 2 else transcode_width(units, 4, count, out)


cdef bint is_utf8(const uint8_t* text, size_t size) noexcept nogil:
    """The padding after the text must start with 64 ASCII bytes."""
    cdef uint64_t wrong = 0, owed = 0, two, three, four, high, inner, low_second
    cdef const uint8_t* p = text
    while p <= text + size:
        high = mask_flag(p, 0x80)
        if high | owed:
            inner = mask_within(p, 0x80, 0xBF)
            two, three, four = mask_within(p, 0xC2, 0xF4), mask_within(p, 0xE0, 0xF4), mask_within(p, 0xF0, 0xF4)
            wrong |= (high ^ inner ^ two) | (inner ^ (two << 1 | three << 2 | four << 3 | owed))
            owed = two >> 63 | three >> 62 | four >> 61
            # The second byte rules out overlong forms, surrogates, and code points past U+10FFFF.
            low_second = mask_within(p + 1, 0x80, 0x9F)
            wrong |= (mask_equal(p, 0xE0) & low_second) | (mask_equal(p, 0xED) & ~low_second)
            if four:
                low_second = mask_within(p + 1, 0x80, 0x8F)
                wrong |= (mask_equal(p, 0xF0) & low_second) | (mask_equal(p, 0xF4) & ~low_second)
        p += 64
    return not wrong


cdef size_t find_pair(const uint8_t* text, size_t start, size_t end, const uint8_t* sets) noexcept nogil:
    """The first position whose byte and the next are in the two nibble tables of `sets`, or `end`."""
    cdef uint64_t found
    while start < end:
        found = mask_nibbles(text + start, sets) & mask_nibbles(text + start + 1, sets + 32)
        if found:
            return min(start + lowest_bit(found), end)
        start += 64
    return end

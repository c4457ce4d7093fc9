# Stage 4: cuts inside words, so that a Chinese clause is probed as a few short, frequent parts.
#
# A merge makes a token, so none crosses a junction unless some token holds the bytes on both sides of it.
# Where none does, the two sides merge as they would alone. The test may wrongly say "held", which only
# loses a cut; it never wrongly says "free".
#
# Between characters of three bytes or more, the test is a hashed bit table over three bytes on each side.
# The last of the six picks the bit and the others pick the word, so a token that ends early sets whole
# words. A token that starts late is filed under its last byte before the junction, a second look-up.

cdef inline uint32_t junction_word(uint64_t context) noexcept nogil:
    return (context * 0x9E3779B97F4A7C15ULL) >> (64 - JUNCTION_BITS)


cdef void note_junctions(uint64_t* junctions, const uint8_t* token, size_t size) noexcept nogil:
    cdef size_t i
    cdef uint64_t context, second
    for i in range(1, size):
        if token[i] < 0xE0 or token[i - 1] & 0xC0 != 0x80 or (i > 1 and token[i - 2] & 0xC0 != 0x80):
            continue
        context = token[i - 1] | <uint64_t>token[i] << 8
        for second in range(0x80, 0xC0):
            if i + 1 < size:
                second = token[i + 1]
            junctions[
                junction_word(
                    context | second << 16 if i < 3 else token[i - 3] | token[i - 2] << 8 | context << 16 | second << 32
                )
            ] |= bit(token[i + 2]) if i + 2 < size else ~0ULL
            if i + 1 < size:
                break


cdef inline uint64_t cut_between_wide(const uint8_t* p, uint64_t candidates, const uint64_t* junctions) noexcept nogil:
    cdef uint64_t held = 0, around, words
    cdef uint64_t rest = candidates
    cdef int i
    while rest:
        i = lowest_bit(rest)
        rest &= rest - 1
        around = load64(p + i - 3)
        words = junctions[junction_word(around & 0xFFFFFFFFFFULL)] | junctions[junction_word(around >> 16 & 0xFFFFFF)]
        held |= (words >> (around >> 40 & 63) & 1) << i
    return candidates ^ held


cdef inline uint64_t cut_between_classes(const uint8_t* p, uint64_t inside, const uint8_t* held) noexcept nogil:
    """Where no pattern splits the text: tries the places at which one would, by their two bytes."""
    cdef uint64_t letters = mask_within(p, b"A", b"Z") | mask_within(p, b"a", b"z") | mask_flag(p, 0x80)
    cdef uint64_t spaces = mask_equal(p, b" ")
    cdef uint64_t rest = ~(letters & (letters | spaces) << 1) & ~(spaces & spaces << 1), cuts = 0
    cdef int i
    rest &= inside & ~mask_within(p, 0x80, 0xBF)
    while rest:
        i = lowest_bit(rest)
        rest &= rest - 1
        cuts |= <uint64_t>(held[p[i - 1] | p[i] << 8] ^ 1) << i
    return cuts


cdef void cut(Window* window, Scanner scanner, const Tables* tables) noexcept nogil:
    """Fills `window.cuts`."""
    cdef size_t block, blocks = (window.text.size >> 6) + 1
    cdef uint64_t inner, last_inner = 0, cuts
    cdef const uint8_t* p
    if tables.junctions == NULL:
        memset(window.cuts, 0, 8 * blocks)
        return
    for block in range(blocks):
        p = window.text.data + 64 * block
        inner = mask_within(p, 0x80, 0xBF)
        cuts = 0
        if inner | last_inner:
            cuts = mask_within(p, 0xE0, tables.top_lead) & after(inner, last_inner, 1) & after(inner, last_inner, 2)
            cuts &= mask_within(p + 1, 0x80, 0xBF) & ~window.starts[block]
            cuts &= ~0ULL if block else ~7ULL  # the test reads three bytes back
            cuts = cut_between_wide(p, cuts, tables.junctions)
        if scanner in (UNSPLIT, SUPERBPE) and tables.held != NULL:
            cuts |= cut_between_classes(p, ~window.starts[block], tables.held)
        window.cuts[block] = cuts
        last_inner = inner
    window.cuts[blocks - 1] &= bit(window.text.size) - 1

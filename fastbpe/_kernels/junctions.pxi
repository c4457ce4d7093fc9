# Stage 4: cuts inside words, so that a Chinese clause is probed as a few short, frequent parts.
#
# A junction is the position between two characters. Every merge makes a token, so no merge crosses a junction
# unless some token contains the bytes on both sides of it: the token "holds" it. Where none does, the two
# sides merge as they would alone. The test may wrongly say "held", which only loses a cut, but never "free".
#
# Between characters of three bytes or more, the test is a hashed bit table over three bytes on each side.
# The first five pick a 64-bit word and the sixth picks the bit, so a token that ends sooner sets whole words.
# A token that has fewer than three bytes before the junction is filed under the last of them, which takes a
# second look-up. With a vocabulary in which only the token 中国 spans two characters:
#
#   text        我        是        中        国        人
#   bytes       e6 88 91  e6 98 af  e4 b8 ad  e5 9b bd  e4 ba ba
#   candidates  .  .  .   1  .  .   1  .  .   1  .  .   1  .  .     a lead byte after two continuation bytes
#   held        .  .  .   .  .  .   .  .  .   1  .  .   .  .  .     e4 b8 ad | e5 9b bd is in the table
#   cuts        .  .  .   1  .  .   1  .  .   .  .  .   1  .  .     candidates ^ held: 我|是|中国|人

cdef inline uint32_t junction_word(uint64_t context) noexcept nogil:
    return (context * 0x9E3779B97F4A7C15ULL) >> (64 - JUNCTION_BITS)


cdef void note_junctions(uint64_t* junctions, const uint8_t* token, size_t size) noexcept nogil:
    cdef size_t i
    cdef uint64_t context, second
    if size < 64 and not mask_within(token, 0xE0, 0xFF) & (bit(size) - 1):
        return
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
    """For a model that has no split pattern: cuts where a pattern would, if no token contains that byte pair."""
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

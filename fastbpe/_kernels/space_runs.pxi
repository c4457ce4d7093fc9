# Added tokens that are runs of spaces, as GPT-NeoX has them. Code has one on nearly every line, so they are not
# cut out like other added tokens: the text is split with them in it, and the word starts around each are mended.
#
#   text     x \n _ _ _ _ d e f        _ is a space
#   GPT-2    1 1  . . . 1 . . .        the last space goes with the next word
#   mended   1 1  1 . . . 1 . .        the run is a word, and its first byte becomes a barrier
#
# Why that is exact: under GPT-2's pattern, a run of white space has a start at its first character, at its last if
# a word follows, and nowhere else. So the white space before the token is one word, as at the end of a section, and
# that after it keeps its starts. The next word loses its space but not its end, unless it is now a contraction.

cdef inline void set_bit(uint64_t* bitmap, size_t position, bint value) noexcept nogil:
    bitmap[position >> 6] = bitmap[position >> 6] & ~bit(position) | <uint64_t>value << (position & 63)


cdef inline size_t mend_run(uint8_t* text, uint64_t* starts, size_t at, size_t longest) noexcept nogil:
    """Takes the first of two or more spaces, and returns their end."""
    cdef size_t end = at, size
    while unlikely(not ~mask_equal(text + end, b" ")):
        end += 64
    end += lowest_bit(~mask_equal(text + end, b" "))
    set_bit(starts, end - 1, False)
    while at + 1 < end:
        text[at] = BARRIER
        set_bit(starts, at, True)
        at = min(at + longest, end)
    set_bit(starts, at, True)
    if unlikely(text[at] == b"'"):
        size = contraction_size(text + at, False)
        if size:
            set_bit(starts, at + 1, False)
            set_bit(starts, at + size, True)
    return end


cdef void mend_space_runs(Window* window, size_t longest) noexcept nogil:
    """Follows GPT-2's scanner. There is a token for each count of spaces from 2 to `longest`."""
    cdef uint8_t* text = window.text.data
    cdef size_t block, at, done = 0
    cdef uint64_t spaces, firsts
    for block in range((window.text.size >> 6) + 1):
        spaces = mask_equal(text + 64 * block, b" ")
        firsts = spaces & ~(spaces << 1) & mask_equal(text + 64 * block + 1, b" ")
        while firsts:
            at = 64 * block + lowest_bit(firsts)
            firsts &= firsts - 1
            if likely(at >= done):
                done = mend_run(text, window.starts, at, longest)

from libc.stdint cimport uint8_t, uint32_t

from fastbpe._kernels.layout cimport Buffer, Status, Window

cdef enum:
    SEPARATOR = 0xFE  # ends a text as BARRIER does, and is then dropped

# How safe it is to cut a text between two characters.
cdef enum Cut:
    NO_CUT
    IN_WORD  # the cut changes no word, except that it may divide one
    AT_EDGE

# The tables that `_regex/automaton` makes of a chain of splits. Read-only, and shared by all threads.
cdef struct Automaton:
    const uint8_t* by_point  # the symbol of a character's first byte
    const uint8_t* by_byte  # that of ASCII, and of any byte that starts no character
    const uint32_t* backward  # [state + symbol] -> the next state and a hint
    const uint32_t* forward  # [state + hint] -> the next state and a mark
    const uint8_t* cuts  # [left symbol * symbols + right symbol] -> a Cut
    size_t symbols
    uint8_t tail  # `cuts` holds only after a character whose later bytes all have this symbol
    const Automaton* then  # the next stage, which splits each word further; usually NULL
    bint prefix_all  # before that, each word gets a leading space if it has none
    bint prefix_first  # only a word after a SEPARATOR does, which the feed puts before a document


cdef class Splits:
    cdef Automaton automaton
    cdef tuple owners
    cdef readonly bint keeps_text
    cdef readonly bint joins_words


cdef Cut cut_between(const Automaton* automaton, uint32_t left, uint32_t right) noexcept nogil
cdef Status find_words(
    const Automaton* automaton, Window* window, Buffer* marks, Buffer* spare, const uint8_t* space, size_t space_size
) noexcept nogil
cdef void pack_starts(Window* window, uint8_t* marks) noexcept nogil

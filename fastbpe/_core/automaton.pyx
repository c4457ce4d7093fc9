"""Splits a window by the tables of `_regex/automaton`: bytes become symbols, then hints, then marks.

The time is linear and no branch depends on the text. Each look-up needs the state that the last one gave, so
a pass runs several lanes of the text side by side, and the CPU overlaps their look-ups.
"""

import numpy as np

cimport cython
from libc.stdint cimport uint16_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memchr, memcmp, memset

from fastbpe._core.bits cimport load
from fastbpe._kernels.layout cimport BARRIER, NO_MEMORY, OK, PADDING, Marker, reserve

cdef extern from * nogil:
    int lowest_bit "__builtin_ctzll"(uint64_t mask)

cdef enum:
    MARK_INSIDE
    MARK_START
    MARK_DROP  # the byte belongs to no word

cdef enum:
    SHIFT = 12  # a cell of a table is the next state << SHIFT | the output
    LANES = 8
    LONG_LANE = 272  # bytes; not a power of two, or the lanes would compete for the same cache sets
    SHORT_LANE = 40

INSIDE, START, DROP = MARK_INSIDE, MARK_START, MARK_DROP
WITHIN_A_WORD, BETWEEN_WORDS = <int>IN_WORD, <int>AT_EDGE
BARRIER_BYTE, SEPARATOR_BYTE, OUTPUT_BITS = BARRIER, SEPARATOR, SHIFT

# A pass, with the state in which it has arrived at a position. Backwards it reads `symbols` and writes `hints`.
# Forwards it reads those, and writes marks over the symbols.
cdef struct Pass:
    const uint32_t* table
    uint8_t* symbols
    uint16_t* hints
    size_t state


cdef inline size_t cell_at(const Pass* p, Py_ssize_t direction, size_t state, Py_ssize_t i) noexcept nogil:
    return p.table[state + (p.symbols[i] if direction < 0 else p.hints[i])]


cdef inline size_t step(const Pass* p, Py_ssize_t direction, size_t state, Py_ssize_t i) noexcept nogil:
    cdef size_t cell = cell_at(p, direction, state, i)
    if direction < 0:
        p.hints[i] = cell & ((1 << SHIFT) - 1)
    else:
        p.symbols[i] = <uint8_t>cell
    return cell >> SHIFT


cdef inline Pass run_lanes(Pass p, Py_ssize_t direction, Py_ssize_t length) noexcept nogil:
    """Every lane but the first starts from a guess, and is then redone until the right state meets the guessed one.

    That takes a byte or two in ordinary text, and at worst the whole lane.
    """
    cdef Pass moving = p
    cdef Py_ssize_t stride = direction * length, lane, i, _
    cdef size_t states[LANES]
    cdef size_t state, guess
    for lane in range(LANES):
        states[lane] = 0 if lane else p.state
    for _ in range(length):
        for lane in range(LANES):
            states[lane] = step(&moving, direction, states[lane], lane * stride)
        moving.symbols += direction
        moving.hints += direction
    cdef size_t ends[LANES]  # a copy, so that `states` can stay in registers
    for lane in range(LANES):
        ends[lane] = states[lane]
    state = ends[0]
    for lane in range(1, LANES):
        guess, i = 0, lane * stride
        while state != guess and i != (lane + 1) * stride:
            guess = cell_at(&p, direction, guess, i) >> SHIFT
            state = step(&p, direction, state, i)
            i += direction
        if state == guess:
            state = ends[lane]
    return Pass(p.table, p.symbols + LANES * stride, p.hints + LANES * stride, state)


cdef inline void run(Pass p, Py_ssize_t direction, size_t size) noexcept nogil:
    cdef Py_ssize_t i
    while size >= LANES * LONG_LANE:
        p = run_lanes(p, direction, LONG_LANE)
        size -= LANES * LONG_LANE
    while size >= LANES * SHORT_LANE:
        p = run_lanes(p, direction, SHORT_LANE)
        size -= LANES * SHORT_LANE
    for i in range(<Py_ssize_t>size):
        p.state = step(&p, direction, p.state, i * direction)


cdef inline uint32_t wide_point(const uint8_t* p) noexcept nogil:
    cdef uint32_t point = (p[0] & 0x1F) << 6 | (p[1] & 0x3F)
    if p[0] < 0xE0:
        return point
    point = point << 6 | (p[2] & 0x3F)
    return point if p[0] < 0xF0 else min(<uint32_t>((point & 0x7FFF) << 6 | (p[3] & 0x3F)), 0x10FFFFU)


cdef void classify(const Automaton* automaton, const uint8_t* text, size_t size, uint8_t* out) noexcept nogil:
    cdef const uint8_t* by_byte = automaton.by_byte
    cdef const uint8_t* by_point = automaton.by_point
    cdef size_t block, base, i
    cdef uint64_t leads
    for block in range((size + 63) // 64):
        base, leads = 64 * block, 0
        for i in range(64):
            out[base + i] = by_byte[text[base + i]]
        for i in range(8):
            leads |= load(text + base + 8 * i)
        if leads & 0x8080808080808080ULL:
            leads = 0
            for i in range(8):
                leads |= low_bits((load(text + base + 8 * i) >> 7) & (load(text + base + 8 * i) >> 6)) << 8 * i
            while leads:
                i = base + lowest_bit(leads)
                leads &= leads - 1
                if text[i] < SEPARATOR:
                    out[i] = by_point[wide_point(text + i)]


cdef inline uint64_t low_bits(uint64_t eight) noexcept nogil:
    """Gathers the lowest bit of each byte."""
    return (eight & 0x0101010101010101ULL) * 0x0102040810204080ULL >> 56


cdef bint mark(const Automaton* automaton, const Buffer* text, Buffer* marks, Buffer* hints) noexcept nogil:
    """Gives a mark to each byte of a padded text. False if memory ran out."""
    cdef size_t size = text.size
    marks.size = hints.size = 0
    if not (reserve(marks, size) and reserve(hints, 2 * size)):
        return False
    classify(automaton, text.data, size, marks.data)
    run(Pass(automaton.backward, marks.data + size - 1, <uint16_t*>hints.data + size - 1, 0), -1, size)
    run(Pass(automaton.forward, marks.data, <uint16_t*>hints.data, 0), 1, size)
    marks.size = size
    return True


cdef bint separate(
    const Automaton* stage, const Buffer* text, const uint8_t* marks, Buffer* words, const uint8_t* space,
    size_t space_size
) noexcept nogil:
    """Copies the words with a separator before each. The bytes at `space` become a space for the last stage."""
    words.size = 0
    if not reserve(words, 3 * text.size):
        return False
    cdef uint8_t* out = words.data
    cdef const uint8_t* source = text.data
    cdef size_t i = 0, size = text.size, width
    cdef uint8_t byte, first = space[0] if space_size else SEPARATOR
    cdef bint starts, spaced, every = stage.prefix_all, only_first = stage.prefix_first, prefix = every
    while i < size:
        byte, width = source[i], 1
        spaced = (byte == 32) | (byte == BARRIER)
        if byte == first and space_size and not memcmp(source + i, space, space_size):
            spaced = True
            if stage.then.then == NULL:
                byte, width = 32, space_size
        starts = marks[i] == MARK_START
        out[0], out[1] = SEPARATOR, 32
        out += starts + (starts & prefix & (spaced ^ 1))
        out[0] = byte
        out += marks[i] != MARK_DROP
        prefix = every | (only_first & (byte == SEPARATOR))
        i += width
    words.size = out - words.data
    memset(out, BARRIER, PADDING)
    return True


cdef void close_gaps(Window* window, const uint8_t* marks, uint8_t* kept) noexcept nogil:
    """Takes the dropped bytes out of the window, and copies the marks of the others."""
    cdef uint8_t* text = window.text.data
    cdef Marker* markers = <Marker*>window.markers.data
    cdef size_t i, size = 0
    cdef uint8_t own
    for i in range(window.text.size):
        own = marks[i]
        text[size], kept[size] = text[i], own
        size += own != MARK_DROP
    window.text.size = size
    memset(text + size, BARRIER, PADDING)
    for i in range(window.markers.size // sizeof(Marker)):
        text = <uint8_t*>memchr(text, BARRIER, window.text.data + size - text) + 1
        markers[i].position = text - 1 - window.text.data


cdef Status find_words(
    const Automaton* automaton, Window* window, Buffer* marks, Buffer* spare, const uint8_t* space, size_t space_size
) noexcept nogil:
    """Leaves only words and barriers in a padded window, and a mark for each of its bytes in `marks`."""
    if not mark(automaton, &window.text, marks, spare):
        return NO_MEMORY
    while automaton.then != NULL:
        if not separate(automaton, &window.text, marks.data, spare, space, space_size):
            return NO_MEMORY
        window.text, spare[0], automaton = spare[0], window.text, automaton.then
        if not mark(automaton, &window.text, marks, spare):
            return NO_MEMORY
    if memchr(marks.data, MARK_DROP, marks.size) != NULL:
        close_gaps(window, marks.data, spare.data)
        marks[0], spare[0] = spare[0], marks[0]
    return OK


cdef void pack_starts(Window* window, uint8_t* marks) noexcept nogil:
    cdef uint8_t* bitmap = <uint8_t*>window.starts
    cdef size_t i, size = window.text.size
    memset(marks + size, MARK_INSIDE, 64)
    marks[size] = MARK_START
    for i in range(8 * ((size >> 6) + 1)):
        bitmap[i] = low_bits(load(marks + 8 * i))


cdef Cut cut_between(const Automaton* automaton, uint32_t left, uint32_t right) noexcept nogil:
    cdef int i
    for i in range((left >= 0x80) + (left >= 0x800) + (left >= 0x10000)):
        if automaton.by_byte[0x80 | (left >> 6 * i & 0x3F)] != automaton.tail:
            return NO_CUT
    cdef Cut cut = <Cut>automaton.cuts[automaton.by_point[left] * automaton.symbols + automaton.by_point[right]]
    return NO_CUT if cut == IN_WORD and automaton.then != NULL else cut  # the second half would count as a word


@cython.final
cdef class Splits:
    def __cinit__(
        self,
        const uint8_t[::1] by_point not None,
        const uint8_t[::1] by_byte not None,
        const uint32_t[:, ::1] backward not None,
        const uint32_t[:, ::1] forward not None,
        const uint8_t[:, ::1] cuts not None,
        uint8_t tail,
        bint drops,
        Splits then,
        str prefix,
    ):
        self.owners, self.keeps_text = (by_point, by_byte, backward, forward, cuts, then), not drops and then is None
        self.automaton = Automaton(
            &by_point[0], &by_byte[0], &backward[0, 0], &forward[0, 0], &cuts[0, 0], cuts.shape[0], tail, NULL,
            prefix == "missing", prefix == "first",
        )
        if then is not None:
            self.automaton.then = &then.automaton
        self.joins_words = not self.marks(b"one two")[1:].any() and (then is None or then.joins_words)

    @property
    def staged(self):
        return self.automaton.then != NULL

    def marks(self, bytes data not None):
        cdef bytes padded = data + b"\xff" * PADDING
        cdef Buffer text = Buffer(padded, len(data), 0), marks = Buffer(NULL, 0, 0), hints = Buffer(NULL, 0, 0)
        cdef bint done
        try:
            with nogil:
                done = mark(&self.automaton, &text, &marks, &hints)
            if not done:
                raise MemoryError
            return np.frombuffer(marks.data[: marks.size], np.uint8)
        finally:
            free(marks.data)
            free(hints.data)

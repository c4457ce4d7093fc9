"""Finds the parts of a text that NFC or NFKC might change, at a small fraction of the cost of encoding.

A text is a row of segments: a character that never interacts with those before it, then any that do.
Segments normalize independently. A block of text is dismissed by the OR of its characters, which the
compiler vectorizes, or else by the OR of their table entries; only what is left is read segment by segment.
"""

from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport SIZE_MAX, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from fastbpe._core.bits cimport load, lowest_bit
from fastbpe._core.texts cimport LATIN1, UCS2, UCS4, UTF8, Span, Texts, view_text
from fastbpe._kernels.layout cimport utf8_size


# A table entry. scripts/make_unicode_tables.py writes the same bits.
cdef enum:
    RANK = 0xFF  # the canonical combining class
    BASE = 0x100  # decomposes, or composes with something after it
    JOINS = 0x200  # continues a segment
    COMPOSES = 0x400  # composes with some base before it
    CHANGES = 0x800  # never survives the form
    CHANGES_IN_NFKC = 0x1000
    SUSPECT = JOINS | CHANGES

cdef enum:
    LAST = 0x2FFFF  # this character and all above it are inert
    BLOCK = 32  # characters of a str
    BYTES = 64  # the same for UTF-8
    SIGNAL_PERIOD = 1 << 26

ctypedef fused Char:
    uint8_t
    uint16_t
    uint32_t

cdef struct Table:
    uint16_t* entries
    uint32_t calm  # a power of two: no character below it can need normalizing

cdef struct Reading:
    uint32_t seen  # the OR of the entries of the segment so far
    uint32_t rank  # of the last character
    uint32_t fails

cdef struct Stretch:
    Py_ssize_t start
    Py_ssize_t end


cdef inline uint16_t entry(const Table* table, uint32_t code) noexcept nogil:
    return table.entries[code if code < LAST else LAST]


cdef inline bint is_calm(const Table* table, const Char* block) noexcept nogil:
    cdef Char bits = 0
    cdef uint16_t flags = 0
    cdef int i
    for i in range(BLOCK):
        bits |= block[i]
    if bits < table.calm:
        return True
    for i in range(BLOCK):
        flags |= entry(table, block[i])
    return not flags & SUSPECT


cdef inline bint segment_fails(
    const Table* table, const Char* text, Py_ssize_t length, Py_ssize_t inside, Stretch* found
) noexcept nogil:
    """Reads the segment around `inside`. It leaves out an inert first character, which may be a newer one."""
    cdef Py_ssize_t i = inside
    cdef uint16_t flags, seen = 0, rank = 0
    cdef bint fails = False
    while i > 0 and entry(table, text[i]) & JOINS:
        i -= 1
    found.start = i = i + (entry(table, text[i]) == 0)
    while i < length:
        flags = entry(table, text[i])
        if i > inside and not flags & JOINS:
            break
        if flags & CHANGES or (flags & COMPOSES and seen & BASE) or 0 < flags & RANK < rank:
            fails = True
        rank = flags & RANK
        seen |= flags
        i += 1
    found.end = i
    return fails


cdef bint scan(const Table* table, const Char* text, Py_ssize_t length, Stretch* found) noexcept nogil:
    """Moves `found` to the next failing segment after it, if there is one."""
    cdef Py_ssize_t i = found.end, stop
    while i < length:
        stop = min(i + BLOCK, length)
        if stop - i == BLOCK and is_calm(table, text + i):
            i = stop
        while i < stop:
            if not entry(table, text[i]) & SUSPECT:
                i += 1
            elif segment_fails(table, text, length, i, found):
                return True
            else:
                i = found.end
    return False


cdef inline void follow(Reading* reading, uint32_t flags) noexcept nogil:
    """Takes the next character's entry: the test of `segment_fails`, with no branch."""
    cdef uint32_t rank = flags & RANK
    reading.fails |= flags & CHANGES | flags // (COMPOSES // BASE) & reading.seen & BASE
    reading.fails |= (rank != 0) & (rank < reading.rank)
    reading.rank, reading.seen = rank, reading.seen & -<uint32_t>(flags & JOINS != 0) | flags


cdef bint str_fails(const Table* table, const Char* text, Py_ssize_t length) noexcept nogil:
    cdef Reading reading = Reading(0, 0, 0)
    cdef Py_ssize_t start = 0, i
    while start < length and not reading.fails:
        i = start + BLOCK - 1 if start + BLOCK <= length and is_calm(table, text + start) else start
        start = min(start + BLOCK, length)
        while i < start:
            follow(&reading, entry(table, text[i]))
            i += 1
    return reading.fails != 0


cdef inline uint8_t within(uint8_t byte, uint8_t first, uint8_t last) noexcept nogil:
    """All ones or zero. gcc would turn a chain of plain comparisons into a bit test, which does not vectorize."""
    return -<int>(<uint8_t>(byte - first) <= <uint8_t>(last - first))


cdef inline uint64_t to_look_up(const Table* table, const uint8_t* block) noexcept nogil:
    """A bit for the first byte of each character in a block of UTF-8 that could be suspect.

    It passes over common ranges that NFC leaves alone, with no branch, so that the compiler vectorizes it.
    """
    cdef uint8_t wanted[BYTES]
    cdef uint8_t bits = 0, nfc = table.calm > 0xFF, lead, second, third, common
    cdef uint64_t mask = 0
    cdef int i
    for i in range(BYTES):
        bits |= block[i]
    if bits < 0x80:
        return 0
    for i in range(BYTES):
        lead, second, third = block[i], block[i + 1], block[i + 2]
        common = (
            within(lead, 0, 0xCB)  # up to U+02FF
            | within(lead, 0xD0, 0xD1)  # Cyrillic
            | within(lead, 0xE4, 0xE9)  # Han
            | within(lead, 0xEB, 0xEC)  # most of Hangul
            | within(lead, 0xE2, 0xE2) & within(second, 0x80, 0x80) & within(third, 0x82, 0xBF)  # quotes
            | within(lead, 0xE3, 0xE3) & within(second, 0x80, 0x80) & within(third, 0x80, 0xA9)  # CJK stops
            | within(lead, 0xE3, 0xE3) & (within(second, 0x81, 0x81) | within(second, 0x83, 0x83))  # most kana
            | within(lead, 0xEF, 0xEF) & within(second, 0xBC, 0xBD)  # full-width forms
        )
        wanted[i] = within(lead, 0xC0, 0xFF) & ~(nfc & common) & 1
    for i in range(0, BYTES, 8):
        mask |= (load(wanted + i) * 0x0102040810204080ULL >> 56) << i
    return mask


cdef inline uint32_t wide_code(const uint8_t* p) noexcept nogil:
    """The code point of a character beyond ASCII, with no branch between two bytes and three. It reads four."""
    cdef uint32_t three = p[0] >> 5 & 1
    cdef uint32_t code = ((p[0] & 0x1F) << 6 | p[1] & 0x3F) << 6 * three | p[2] & 0x3F & -three
    return code if p[0] < 0xF0 else (code & 0x7FFF) << 6 | p[3] & 0x3F


cdef uint32_t code_before(const uint8_t* data, size_t end) noexcept nogil:
    cdef uint8_t copy[8]
    cdef size_t size = min(end, 4U), first = 3
    memset(copy, 0, 8)
    memcpy(copy + 4 - size, data + end - size, size)
    while first and copy[first] & 0xC0 == 0x80:
        first -= 1
    return copy[first] if copy[first] < 0x80 else wide_code(copy + first)


cdef bint utf8_fails(const Table* table, const uint8_t* data, size_t length) noexcept nogil:
    """Broken UTF-8 gives any answer; the engine reports it."""
    cdef Reading reading = Reading(0, 0, 0)
    cdef uint8_t last[BYTES + 4]
    cdef const uint8_t* block
    cdef uint64_t leads
    cdef size_t start = 0, end = 0, i
    cdef uint32_t flags
    while start < length and not reading.fails:
        block = data + start
        if start + sizeof(last) > length:
            memset(last, 0, sizeof(last))
            block = <uint8_t*>memcpy(last, block, length - start)
        leads = to_look_up(table, block)
        while leads:
            i = lowest_bit(leads)
            leads &= leads - 1
            flags = entry(table, wide_code(block + i))
            if (start + i - end) * (flags & JOINS):  # it joins a character that was passed over
                follow(&reading, entry(table, code_before(data, start + i)))
            follow(&reading, flags)
            end = start + i + utf8_size(block[i])
        start += BYTES
    return reading.fails != 0


cdef bint text_fails(const Table* table, const Span* text) noexcept nogil:
    if text.form == UTF8:
        return utf8_fails(table, <const uint8_t*>text.data, text.size)
    if text.form == UCS2:
        return str_fails(table, <const uint16_t*>text.data, text.size)
    if text.form == UCS4:
        return str_fails(table, <const uint32_t*>text.data, text.size)
    return text.form == LATIN1 and table.calm <= 0xFF and str_fails(table, <const uint8_t*>text.data, text.size)


cdef int view_str(text, Span* span) except -1:
    if not isinstance(text, str):  # a `str` argument would refuse subclasses, such as NumPy's
        raise TypeError(f"expected a str, not {type(text).__name__}")
    view_text(text, span)
    return 0


cdef class NormalCheck:
    """`runs` is the table: pairs of a count of code points and their entry, in hexadecimal."""

    cdef Table table

    def __cinit__(self, str runs not None, *, bint compatibility):
        cdef Py_ssize_t start = 0, end, code
        cdef uint16_t flags
        self.table.calm = 0x80 if compatibility else 0x200
        self.table.entries = <uint16_t*>PyMem_Calloc(LAST + 1, sizeof(uint16_t))
        if self.table.entries == NULL:
            raise MemoryError
        for run in runs.split():
            count, _, value = run.partition(":")
            end, flags = min(start + int(count, 16), LAST), int(value, 16)
            if flags & CHANGES_IN_NFKC:
                flags = flags & ~CHANGES_IN_NFKC | (CHANGES if compatibility else 0)
            if flags:
                for code in range(start, end):
                    self.table.entries[code] = flags
            start = end

    def __dealloc__(self):
        PyMem_Free(self.table.entries)

    cdef bint advance(self, const Span* text, Stretch* found) noexcept:
        """Moves `found` to the next failing segment of a str, if there is one."""
        if text.form == UCS2:
            return scan(&self.table, <const uint16_t*>text.data, text.size, found)
        if text.form == UCS4:
            return scan(&self.table, <const uint32_t*>text.data, text.size, found)
        if text.form == LATIN1 and self.table.calm <= 0xFF:
            return scan(&self.table, <const uint8_t*>text.data, text.size, found)
        return False

    cpdef bint passes(self, text) except -1:
        """True if the text is certainly normalized, and has no surrogates."""
        cdef Span span
        view_str(text, &span)
        return not text_fails(&self.table, &span)

    def stretches(self, text):
        """The (start, end) of each part that may change. Outside them, the text is normalized."""
        cdef Stretch found = Stretch(0, 0)
        cdef Span span
        cdef list stretches = []
        view_str(text, &span)
        while self.advance(&span, &found):
            stretches.append((found.start, found.end))
            PyErr_CheckSignals()
        return stretches

    def failing(self, Texts texts not None, size_t start=0, size_t stop=SIZE_MAX):
        """The indexes of the documents in a range that do not pass. Threads may check ranges at the same time."""
        cdef const Span* spans = <const Span*>texts.spans.data
        cdef list indexes = []
        cdef size_t units
        cdef bint fails
        stop = min(stop, <size_t>len(texts))
        while start < stop:
            PyErr_CheckSignals()
            units, fails = 0, False
            with nogil:
                while start < stop and units < SIGNAL_PERIOD and not fails:
                    fails = text_fails(&self.table, spans + start)
                    units += spans[start].size
                    start += 1
            if fails:
                indexes.append(start - 1)
        return indexes

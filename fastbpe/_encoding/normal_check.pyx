"""Finds the parts of a text that NFC or NFKC might change, at a small fraction of the cost of encoding.

A text is a row of segments: a character that never interacts with those before it, then any that do.
Segments normalize independently. A block of text is dismissed by the OR of its characters, which the
compiler vectorizes, or else by the OR of their table entries; only what is left is read segment by segment.
"""

from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport uint8_t, uint16_t, uint32_t

from fastbpe._core.texts cimport LATIN1, UCS2, UCS4, UTF8, Span, Texts, view_text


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
    BLOCK = 32

ctypedef fused Char:
    uint8_t
    uint16_t
    uint32_t

cdef struct Table:
    uint16_t* entries
    uint32_t calm  # a power of two: no character below it can need normalizing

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


cdef inline bint is_ascii(const uint8_t* block) noexcept nogil:
    cdef uint8_t bits = 0
    cdef int i
    for i in range(BLOCK):
        bits |= block[i]
    return bits < 0x80


cdef inline uint8_t within(uint8_t byte, uint8_t first, uint8_t last) noexcept nogil:
    return <uint8_t>(byte - first) <= <uint8_t>(last - first)


cdef inline bint is_common_nfc(const uint8_t* block) noexcept nogil:
    """Whether each character that starts in the block is in a common range that NFC leaves alone.

    It reads two bytes beyond the block, and has no branch, so that the compiler vectorizes it.
    """
    cdef uint8_t common = 1, lead, second, third
    cdef int i
    for i in range(BLOCK):
        lead, second, third = block[i], block[i + 1], block[i + 2]
        common &= (
            within(lead, 0, 0xCB)  # up to U+02FF, and the later bytes of any character
            | within(lead, 0xD0, 0xD1)  # Cyrillic
            | within(lead, 0xE4, 0xE9)  # Han
            | within(lead, 0xE2, 0xE2) & within(second, 0x80, 0x80) & within(third, 0x82, 0xBF)  # quotes
            | within(lead, 0xE3, 0xE3) & within(second, 0x80, 0x80) & within(third, 0x80, 0xA9)  # CJK stops
            | within(lead, 0xEF, 0xEF) & within(second, 0xBC, 0xBD)  # full-width forms
        )
    return common


cdef bint utf8_is_calm(const Table* table, const uint8_t* data, Py_ssize_t length) noexcept nogil:
    """Whether no character is suspect. Broken UTF-8 gives any answer; the engine reports it."""
    cdef Py_ssize_t i = 0, stop
    cdef uint8_t lead
    cdef uint32_t code
    cdef uint16_t flags = 0
    while i < length and not flags & SUSPECT:
        stop = min(i + BLOCK, length)
        if stop + 2 <= length and (is_ascii(data + i) or (table.calm > 0xFF and is_common_nfc(data + i))):
            i = stop
        while i < stop:
            lead = data[i]
            i += 1
            if lead < 0xC0:
                continue
            if lead < 0xE0 and i < length:
                code = (lead & 0x1F) << 6 | data[i] & 0x3F
                i += 1
            elif lead < 0xF0 and i + 1 < length:
                code = (lead & 0x0F) << 12 | (data[i] & 0x3F) << 6 | data[i + 1] & 0x3F
                i += 2
            elif i + 2 < length:
                code = (lead & 0x07) << 18 | (data[i] & 0x3F) << 12
                code |= (data[i + 1] & 0x3F) << 6 | data[i + 2] & 0x3F
                i += 3
            else:
                continue
            flags |= entry(table, code)
    return not flags & SUSPECT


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

    cpdef bint passes(self, str text) except -1:
        """True if the text is certainly normalized, and has no surrogates."""
        cdef Stretch found = Stretch(0, 0)
        cdef Span span
        view_text(text, &span)
        return not self.advance(&span, &found)

    def stretches(self, str text not None):
        """The (start, end) of each part that may change. Outside them, the text is normalized."""
        cdef Stretch found = Stretch(0, 0)
        cdef Span span
        cdef list stretches = []
        view_text(text, &span)
        while self.advance(&span, &found):
            stretches.append((found.start, found.end))
            PyErr_CheckSignals()
        return stretches

    def failing(self, Texts texts not None):
        """The indexes of the documents that do not pass."""
        cdef list indexes = []
        cdef Stretch found
        cdef Span span
        cdef size_t i
        for i in range(texts.spans.size // sizeof(Span)):  # documents are never removed
            PyErr_CheckSignals()
            span, found = (<const Span*>texts.spans.data)[i], Stretch(0, 0)
            if span.form != UTF8:
                if self.advance(&span, &found):
                    indexes.append(i)
            elif not utf8_is_calm(&self.table, <const uint8_t*>span.data, span.size):
                if not self.passes(PyUnicode_DecodeUTF8(<const char*>span.data, span.size, "replace")):
                    indexes.append(i)
        return indexes

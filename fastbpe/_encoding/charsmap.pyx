"""SentencePiece's precompiled normalization rules: a double-array trie over UTF-8, and the replacements.

The data is the trie's size in bytes, its 32-bit units, and then texts that each end in NUL. A unit has the
byte that leads to it in its low 8 bits, a flag for "a rule ends here", and the offset of its children. The
child for NUL holds the position of that rule's replacement.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memcpy

from fastbpe._util.errors import VocabularyError


cdef enum:
    ENDS_RULE = 1 << 8
    SHIFTED = 1 << 9  # the offset counts in units of 256
    LONGEST_RULE = 256  # bytes. It bounds the walk in a damaged trie, which may have a cycle


cdef inline uint32_t children(uint32_t unit) noexcept:
    return unit >> 10 << (8 if unit & SHIFTED else 0)


cdef inline bint starts_character(uint8_t byte) noexcept:
    return byte & 0xC0 != 0x80


cdef class CharsMap:
    cdef bytes data
    cdef const uint8_t* units
    cdef size_t count
    cdef dict replacements  # by position

    def __cinit__(self, bytes data not None):
        cdef size_t size = int.from_bytes(data[:4], "little"), position = 0, i
        if size < 4 or size % 4 or size + 4 > <size_t>len(data):
            raise VocabularyError(f"the precompiled rules claim a trie of {size} bytes, among {len(data)}")
        self.data, self.count, self.replacements = data, size // 4, {}
        self.units = <const uint8_t*>data + 4
        try:
            for text in data[size + 4 : max(data.rfind(b"\0"), 0)].split(b"\0"):
                self.replacements[position] = text.decode()
                position += len(text) + 1
        except UnicodeDecodeError:
            raise VocabularyError("a replacement in the precompiled rules is not UTF-8") from None
        for i in range(self.count):
            if self.unit(i) >> 31 and self.unit(i) & 0x7FFFFFFF not in self.replacements:
                raise VocabularyError("a precompiled rule has no replacement")

    cdef inline uint32_t unit(self, size_t index) noexcept:
        cdef uint32_t value = 0
        if index < self.count:
            memcpy(&value, self.units + 4 * index, 4)
        return value

    cdef Py_ssize_t match(self, const uint8_t* text, Py_ssize_t size, bint longest, uint32_t* found) noexcept:
        """The length of a rule that the text starts with, or 0."""
        cdef uint32_t node = children(self.unit(0)), unit
        cdef Py_ssize_t i, length = 0
        for i in range(min(size, <Py_ssize_t>LONGEST_RULE)):
            node ^= text[i]
            unit = self.unit(node)
            if not text[i] or unit & 0x800000FFU != text[i]:
                break
            node ^= children(unit)
            if unit & ENDS_RULE and self.unit(node) >> 31 and (i + 1 == size or starts_character(text[i + 1])):
                length, found[0] = i + 1, self.unit(node) & 0x7FFFFFFF
                if not longest:
                    break
        return length

    def first_rule(self, str text not None):
        cdef bytes data = text.encode()
        cdef uint32_t found = 0
        return self.replacements[found] if self.match(data, len(data), False, &found) else None

    def matches(self, text):
        cdef bytes data = text.encode()
        cdef const uint8_t* p = data
        cdef Py_ssize_t size = len(data), i = 0, index = 0, start, stop, length
        cdef uint32_t found = 0
        cdef list matches = []
        while i < size:
            length = self.match(p + i, size - i, True, &found)
            start, stop = index, i + max(length, 1)
            while i < stop or not starts_character(p[i]):  # a bytes object ends in NUL
                index += starts_character(p[i])
                i += 1
            if length:
                matches.append((start, index, self.replacements[found]))
                PyErr_CheckSignals()
        return matches

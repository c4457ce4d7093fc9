"""Reads the bulky parts of JSON vocabularies straight into arrays. The json module reads the rest.

A general parser makes a Python object of every token and merge, which must then be looked up. With orjson in
this module's place, a whole `load` and first `encode` would take 2.7 to 4.7 times as long: 346 ms against 73 for
GPT-2's tokenizer.json, 614 against 162 for DeepSeek's, and 351 against 131 for Mistral's tekken.json
(orjson 3.13, one core, best of five).
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memchr, memcmp, memcpy, memmove

from fastbpe._core.bits cimport load, lowest_bit
from fastbpe._formats.spelled_tokens cimport SLACK, SpelledTokens, decode_base64

import numpy as np

from fastbpe._util.errors import VocabularyError


cdef uint64_t ONES = 0x0101010101010101ULL


cdef inline Py_ssize_t plain_run(const uint8_t* p, const uint8_t* end, bint printable) noexcept:
    """Counts up to 8 bytes, until a quote, a backslash or, with `printable`, anything but printable ASCII.

    Tokens are short, so a loop over their bytes would mispredict its exit on every one.
    """
    cdef uint64_t word, quotes, slashes, stops
    if end - p < 8:
        return 0
    word = load(p)
    quotes, slashes = word ^ ONES * c'"', word ^ ONES * c"\\"
    stops = (quotes - ONES) & ~quotes | (slashes - ONES) & ~slashes
    if printable:
        stops |= word | (word - ONES * 0x20)
    stops &= ONES * 0x80
    return lowest_bit(stops) >> 3 if stops else 8


@cython.final
@cython.internal
cdef class Reader:
    """A position in a document. A bytes object ends with a NUL, which no scan here steps over."""

    cdef bytes data
    cdef const uint8_t* first
    cdef const uint8_t* end
    cdef const uint8_t* p

    def __cinit__(self, bytes data not None, Py_ssize_t start):
        if not 0 <= start <= len(data):
            raise IndexError("the start is outside the document")
        self.data = data
        self.first = data
        self.end = self.first + len(data)
        self.p = self.first + start

    cdef int fail(self, str wanted) except -1:
        cdef Py_ssize_t at = self.p - self.first
        if self.p == self.end:
            raise VocabularyError(f"the JSON is cut short: it ends at byte {at}, before {wanted}")
        line, column = self.data.count(b"\n", 0, at) + 1, at - self.data.rfind(b"\n", 0, at)
        raise VocabularyError(f"expected {wanted} at line {line}, column {column}: {self.data[at:at + 20]!r}")

    cdef inline uint8_t peek(self) noexcept:
        cdef const uint8_t* p = self.p
        while p[0] == c" " or p[0] == c"\n" or p[0] == c"\r" or p[0] == c"\t":
            p += 1
        self.p = p
        return p[0]

    cdef inline int expect(self, uint8_t mark) except -1:
        if self.peek() != mark:
            self.fail(repr(chr(mark)))
        self.p += 1
        return 0

    cdef inline bint enter(self, uint8_t opening) except -1:
        """Enters an object or array; false if it is empty. In ASCII, } and ] come two after { and [."""
        self.expect(opening)
        if self.peek() != opening + 2:
            return True
        self.p += 1
        return False

    cdef inline bint more(self, uint8_t closing) except -1:
        """Steps over a comma, or else out of the object or array."""
        if self.peek() == c",":
            self.p += 1
            return True
        self.expect(closing)
        return False

    cdef inline int64_t whole_number(self) except -1:
        cdef int64_t value = 0
        if not c"0" <= self.peek() <= c"9" or (self.p[0] == c"0" and c"0" <= self.p[1] <= c"9"):
            self.fail("an id (a whole number from 0)")
        while c"0" <= self.p[0] <= c"9":
            value = min(value * 10 + (self.p[0] - c"0"), 1LL << 40)
            self.p += 1
        return value

    cdef int64_t code_unit(self) except -1:
        cdef int64_t value = 0
        cdef uint8_t digit
        for _ in range(4):
            digit = self.p[0]
            if c"0" <= digit <= c"9":
                value = value * 16 + (digit - c"0")
            elif c"a" <= digit | 32 <= c"f":
                value = value * 16 + ((digit | 32) - c"a" + 10)
            else:
                self.fail("a hexadecimal digit")
            self.p += 1
        return value

    cdef Py_ssize_t escape(self, uint8_t* out) except -1:
        """Writes the UTF-8 of the escape that follows a backslash, and returns its size."""
        cdef const char* letters = b'"\\/bfnrt'
        cdef const char* meanings = b'"\\/\b\f\n\r\t'
        cdef const char* letter = <const char*>memchr(letters, self.p[0], 8)
        cdef int64_t point, low = 0
        cdef Py_ssize_t i, size
        if letter == NULL and self.p[0] != c"u":
            self.fail("a JSON escape")
        self.p += 1
        point = meanings[letter - letters] if letter != NULL else self.code_unit()
        if 0xD800 <= point < 0xE000:
            if point < 0xDC00 and self.p[0] == c"\\" and self.p[1] == c"u":
                self.p += 2
                low = self.code_unit()
            if not 0xDC00 <= low < 0xE000:
                self.fail("the other half of a surrogate pair")
            point = 0x10000 + ((point - 0xD800) << 10) + (low - 0xDC00)
        size = 1 + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
        for i in range(size - 1, 0, -1):
            out[i] = 0x80 | (point & 0x3F)
            point >>= 6
        out[0] = <uint8_t>(point if size == 1 else point | 0xF00 >> size)
        return size

    cdef Py_ssize_t string(self, uint8_t* out) except -1:
        """Writes a string's valid UTF-8, and returns its size. `out` has room for the rest of the JSON."""
        cdef Py_ssize_t width, size = 0
        self.expect(c'"')
        cdef const uint8_t* p = self.p
        while True:
            if self.end - p >= 8:
                memcpy(out + size, p, 8)
                width = plain_run(p, self.end, True)
                size += width
                p += width
            if p[0] == c'"':
                break
            if p[0] == c"\\":
                self.p = p + 1
                size += self.escape(out + size)
                p = self.p
                continue
            width = character_width(p)
            if width == 0:
                self.p = p
                self.fail("UTF-8" if p[0] >= 0x80 else "a closing quote")
            while width:
                out[size] = p[0]
                size += 1
                p += 1
                width -= 1
        self.p = p + 1
        return size

    cdef int skip(self) except -1:
        """Skips a value. It checks only quotes and brackets."""
        cdef Py_ssize_t depth = 0
        cdef uint8_t byte = self.peek()
        cdef const uint8_t* p = self.p
        while p < self.end:
            byte = p[0]
            if byte == c'"':
                p += 1 + plain_run(p + 1, self.end, False)
                while p < self.end and p[0] != c'"':
                    p += 1 + (p[0] == c"\\" and p + 1 < self.end)
                    p += plain_run(p, self.end, False)
                if p >= self.end:
                    break
            elif byte | 32 == c"{":
                depth += 1
            elif byte | 32 == c"}" or (byte == c"," and depth == 0):
                if depth <= 1:
                    self.p = p + depth
                    return 0
                depth -= 1
            p += 1
        self.p = self.end
        return self.fail("a closing bracket")

    cdef int locate(self, dict wanted, dict found, uint8_t* scratch) except -1:
        cdef Py_ssize_t start, size
        cdef bint going = self.enter(c"{")
        while going:
            size = self.string(scratch)
            label = wanted.get(scratch[:size])
            self.expect(c":")
            opening = self.peek()
            start = self.p - self.first
            if isinstance(label, dict) and opening == c"{":
                self.locate(label, found, scratch)
            else:
                self.skip()
                if isinstance(label, str) and opening | 32 == c"{":
                    found[label] = (start, self.p - self.first)
            going = self.more(c"}")
        return 0


cdef inline bint continues(uint8_t byte) noexcept:
    return byte & 0xC0 == 0x80


cdef inline Py_ssize_t character_width(const uint8_t* p) noexcept:
    """The size of the character at `p`; 0 if it is not UTF-8, or is a control that JSON must escape."""
    if p[0] < 0x80:
        return p[0] >= 0x20
    if p[0] < 0xC2 or not continues(p[1]):
        return 0
    if p[0] < 0xE0:
        return 2
    cdef uint32_t lead = p[0] << 8 | p[1]
    if not continues(p[2]) or lead < 0xE0A0 or 0xEDA0 <= lead < 0xEE00:
        return 0
    if p[0] < 0xF0:
        return 3
    return 4 if continues(p[3]) and 0xF090 <= lead < 0xF490 else 0


def locate(bytes data not None, dict wanted not None):
    cdef uint8_t[::1] scratch = np.empty(len(data) + 1, np.uint8)
    found = {}
    Reader(data, 0).locate(wanted, found, &scratch[0])
    return found


def parse_vocab(bytes data not None, Py_ssize_t start):
    cdef Reader reader = Reader(data, start)
    cdef SpelledTokens table = SpelledTokens(len(data))
    cdef Py_ssize_t size
    cdef bint going = reader.enter(c"{")
    while going:
        size = reader.string(table.arena + table.used)
        reader.expect(c":")
        table.commit(size, reader.whole_number())
        going = reader.more(c"}")
    table.build_index()
    return table


cdef int64_t id_in_merge(
    SpelledTokens table, const uint8_t* token, Py_ssize_t size, Py_ssize_t row, str role
) except -1:
    cdef int64_t found = table.find(token, size)
    if found < 0:
        shown = token[:size].decode(errors="replace")
        raise VocabularyError(f"merge {row + 1} {role} {shown!r}, which is not in the vocabulary")
    return found


def parse_merges(bytes data not None, Py_ssize_t start, SpelledTokens table not None, size_t prefix=0):
    cdef Reader reader = Reader(data, start)
    cdef uint8_t[::1] scratch = np.empty(len(data) + SLACK, np.uint8)
    cdef uint8_t* joined = &scratch[0]
    cdef uint8_t* space
    # Room for the most merges that fit: none is shorter than `" ",`. Untouched pages cost no memory.
    cdef uint32_t[:, ::1] merges = np.empty(((len(data) - start) // 4 + 1, 3), np.uint32)
    cdef Py_ssize_t left, size, row = 0
    cdef bint going = reader.enter(c"[")
    while going:
        if reader.peek() == c"[":
            reader.p += 1
            left = reader.string(joined)
            reader.expect(c",")
            size = left + reader.string(joined + left)
            reader.expect(c"]")
        else:
            size = reader.string(joined)
            if size >= 8 and memcmp(joined, b"#version", 8) == 0:
                going = reader.more(c"]")
                continue
            space = <uint8_t*>memchr(joined, c" ", size)
            if space == NULL or memchr(space + 1, c" ", joined + size - space - 1) != NULL:
                shown = joined[:size].decode()
                raise VocabularyError(f"merge {row + 1} is not two tokens and a space between: {shown!r}")
            left, size = space - joined, size - 1
            memmove(space, space + 1, size - left)
        merges[row, 0] = <uint32_t>id_in_merge(table, joined, left, row, "joins")
        merges[row, 1] = <uint32_t>id_in_merge(table, joined + left, size - left, row, "joins")
        if prefix:
            if <size_t>(size - left) < prefix:
                raise VocabularyError(f"merge {row + 1} joins a token that lacks the continuing_subword_prefix")
            size -= prefix
            memmove(joined + left, joined + left + prefix, size - left)
        merges[row, 2] = <uint32_t>id_in_merge(table, joined, size, row, "makes")
        row += 1
        going = reader.more(c"]")
    return merges.base[:row].copy()


def parse_tekken_vocab(bytes data not None, Py_ssize_t start, Py_ssize_t count, uint32_t first_id):
    cdef Reader reader = Reader(data, start)
    cdef SpelledTokens table = SpelledTokens(len(data))
    cdef uint8_t[::1] scratch = np.empty(len(data) + 1, np.uint8)
    cdef uint8_t* key = &scratch[0]
    cdef uint8_t* token
    cdef Py_ssize_t size, key_size
    cdef int64_t rank
    cdef bint inside, going = reader.enter(c"[")
    while going and table.count < count:
        token, size, rank = table.arena + table.used, -1, -1
        inside = reader.enter(c"{")
        while inside:
            key_size = reader.string(key)
            reader.expect(c":")
            if key_size == 4 and memcmp(key, b"rank", 4) == 0:
                rank = reader.whole_number()
            elif key_size == 11 and memcmp(key, b"token_bytes", 11) == 0:
                size = decode_base64(token, reader.string(token), token)
            else:
                reader.skip()
            inside = reader.more(c"}")
        if size <= 0:
            raise VocabularyError(f"entry {table.count} of the vocab has no token_bytes in base64")
        if rank != table.count:
            raise VocabularyError(f"entry {table.count} of the vocab does not have rank {table.count}")
        table.commit(size, rank + first_id)
        going = reader.more(c"]")
    table.build_index()
    return table

"""Moves documents between buffers without the GIL: out of JSON Lines, and into another order.

The JSON scanner accepts a subset of what the json module accepts, with the same result, and stops
at any other line. Its input ends in a line feed. No token may hold one, so every byte-wise loop
stops there at the latest; only wide loads need to look at the end.
"""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memchr, memcmp, memcpy

from fastbpe._core.bits cimport load, lowest_bit, zero_bytes
from fastbpe._core.dispatch cimport active_kernel
from fastbpe._kernels.layout cimport Kernel

import numpy as np

ctypedef const uint8_t* cursor  # NULL once the line is left to the json module

cdef enum:
    MAX_DEPTH = 64  # deeper values and longer numbers are left to the json module, which has limits
    MAX_DIGITS = 100
    MAX_OTHERS = 2  # fields beside the text: the mask and the id
    WIDE = 64  # the bytes that one mask covers
    SLACK = 16  # a wide store may pass the end of the text by this much
    # The UTF-8 automaton's states, as bit positions: STEP[byte] >> state holds the next state in its
    # low six bits, so that a byte costs one shift. State 0 is the error, and leads to itself.
    WHOLE = 6
    NEED_1 = 12
    NEED_2 = 18
    NEED_3 = 24
    AFTER_E0 = 30
    AFTER_ED = 36
    AFTER_F0 = 42
    AFTER_F4 = 48

OUTPUT_SLACK = SLACK

cdef uint64_t STEP[256]
cdef uint8_t ESCAPED[256]  # what a backslash and this byte stand for, or 0
cdef uint32_t HEX[256]  # a digit's value, or NOT_HEX
cdef uint32_t NOT_HEX = 0x10000


cdef void fill_tables() noexcept:
    cdef int byte
    for state, first, last, following in [
        (WHOLE, 0x00, 0x7F, WHOLE), (WHOLE, 0xC2, 0xDF, NEED_1), (WHOLE, 0xE0, 0xE0, AFTER_E0),
        (WHOLE, 0xE1, 0xEC, NEED_2), (WHOLE, 0xED, 0xED, AFTER_ED), (WHOLE, 0xEE, 0xEF, NEED_2),
        (WHOLE, 0xF0, 0xF0, AFTER_F0), (WHOLE, 0xF1, 0xF3, NEED_3), (WHOLE, 0xF4, 0xF4, AFTER_F4),
        (NEED_1, 0x80, 0xBF, WHOLE), (NEED_2, 0x80, 0xBF, NEED_1), (NEED_3, 0x80, 0xBF, NEED_2),
        (AFTER_E0, 0xA0, 0xBF, NEED_1), (AFTER_ED, 0x80, 0x9F, NEED_1),
        (AFTER_F0, 0x90, 0xBF, NEED_2), (AFTER_F4, 0x80, 0x8F, NEED_2),
    ]:
        for byte in range(first, last + 1):
            STEP[byte] |= <uint64_t>following << <int>state
    for byte, meaning in zip(b'"\\/bfnrt', b'"\\/\b\f\n\r\t'):
        ESCAPED[byte] = meaning
    for byte in range(256):
        HEX[byte] = int(chr(byte), 16) if chr(byte) in "0123456789abcdefABCDEF" else NOT_HEX


fill_tables()


cdef inline uint64_t each(uint64_t byte) noexcept nogil:
    return byte * 0x0101010101010101ULL


cdef bint is_utf8(cursor p, cursor end) noexcept nogil:
    cdef uint64_t state = WHOLE
    cdef int i
    while end - p >= 32:
        if state & 63 != WHOLE or (load(p) | load(p + 8) | load(p + 16) | load(p + 24)) & each(0x80):
            for i in range(32):
                state = STEP[p[i]] >> (state & 63)
        p += 32
    while p < end:
        state = STEP[p[0]] >> (state & 63)
        p += 1
    return state & 63 == WHOLE


cdef inline uint64_t specials(uint64_t word) noexcept nogil:
    """Sets the top bit of the first quote, backslash or control byte. Later bits mean nothing."""
    # Flipping bit 1 moves the quote to 0x20, next to the control bytes.
    return (((word ^ each(2)) - each(0x21)) | ((word ^ each(0x5C)) - each(1))) & ~word & each(0x80)


cdef inline uint32_t hex4(cursor p, cursor end) noexcept nogil:
    """The value of four hex digits, or NOT_HEX and above."""
    if end - p < 4:
        return NOT_HEX
    return HEX[p[0]] << 12 | HEX[p[1]] << 8 | HEX[p[2]] << 4 | HEX[p[3]]


cdef inline uint8_t* put_character(uint8_t* out, uint32_t code) noexcept nogil:
    if code < 0x80:
        out[0] = code
        return out + 1
    if code < 0x800:
        out[0] = 0xC0 | code >> 6
        out += 1
    else:
        if code < 0x10000:
            out[0] = 0xE0 | code >> 12
            out += 1
        else:
            out[0] = 0xF0 | code >> 18
            out[1] = 0x80 | code >> 12 & 63
            out += 2
        out[0] = 0x80 | code >> 6 & 63
        out += 1
    out[0] = 0x80 | code & 63
    return out + 1


cdef inline cursor read_code_points(cursor p, cursor end, uint8_t** out) noexcept nogil:
    """Unescapes a run of \\u escapes. A lone surrogate becomes U+FFFD."""
    cdef uint32_t code, low
    while True:
        code = hex4(p + 2, end)
        if p[1] != c'u' or code >= NOT_HEX:
            return NULL
        p += 6
        if 0xD800 <= code < 0xE000:
            low = hex4(p + 2, end) if p[0] == c'\\' and p[1] == c'u' else 0
            if code < 0xDC00 and 0xDC00 <= low < 0xE000:
                code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00)
                p += 6
            else:
                code = 0xFFFD
        out[0] = put_character(out[0], code)
        if p[0] != c'\\' or p[1] != c'u':
            return p


cdef struct Line:
    cursor end  # of the whole input
    uint8_t* free  # where the next string is unescaped to; only the wanted one moves it on
    uint8_t* string_end  # of the string unescaped last
    uint64_t seen  # the line's string bytes, ORed together
    cursor value  # where the value that was looked for last starts and ends, unless it is the text
    cursor value_end
    const Kernel* kernel


cdef cursor read_string(Line* line, cursor p) noexcept nogil:
    """Unescapes the string whose opening quote is before p. It never writes more than it has read."""
    cdef cursor end = line.end
    cdef uint8_t* out = line.free
    cdef uint64_t first, second, seen = 0
    cdef Py_ssize_t plain
    while True:
        if end - p >= 16:
            first, second = load(p), load(p + 8)
            memcpy(out, p, 16)
            seen |= first | second
            first, second = specials(first), specials(second)
            if not first | second:
                p += 16
                out += 16
                continue
            plain = zero_bytes(first, second)
            p += plain
            out += plain
        else:
            while p[0] >= 0x20 and p[0] != c'"' and p[0] != c'\\':
                seen |= p[0]
                out[0] = p[0]
                p += 1
                out += 1
        if p[0] != c'\\':
            line.string_end = out
            line.seen |= seen
            return p + 1 if p[0] == c'"' else NULL
        if ESCAPED[p[1]]:
            out[0] = ESCAPED[p[1]]
            p += 2
            out += 1
            continue
        p = read_code_points(p, end, &out)
        if not p:
            return NULL


cdef inline uint64_t special_mask(cursor p, uint64_t* seen) noexcept nogil:
    """A bit for each quote, backslash or control byte among the next 64. The bytes are ORed into `seen`."""
    cdef uint8_t flags[WIDE]
    cdef uint64_t mask = 0
    cdef int i
    for i in range(WIDE):  # compilers turn this into vector compares
        flags[i] = (<uint8_t>(p[i] ^ 2) <= 0x20) | (p[i] == c'\\')
    for i in range(0, WIDE, 8):
        seen[0] |= load(p + i)
        # The product's top byte has the low bit of each of the eight bytes.
        mask |= load(flags + i) * 0x0102040810204080ULL >> 56 << i
    return mask


cdef cursor read_long_string(Line* line, cursor p) noexcept nogil:
    """As `read_string`, 64 bytes at a time.

    Source code has an escape every 15 bytes, and `read_string` mispredicts a branch at most of them. Here
    each takes the same steps: copy 64 bytes, keep those before the backslash, and look up its meaning.
    The kernel does without steps, where it can.
    """
    cdef cursor window, special, end = line.end
    cdef uint8_t* out = line.free
    cdef uint64_t mask, seen = 0
    cdef uint8_t meaning
    cdef int bit
    cdef bint wide = False, easy = True
    cdef uint8_t* reached
    while end - p > 2 * WIDE + 1:
        if easy:
            reached = out
            p = line.kernel.unescape(p, end - 2 * WIDE - 2, &reached, &wide)
            out, seen = reached, seen | wide << 7
        window, easy = p, True
        mask = special_mask(window, &seen)
        while mask:
            bit = lowest_bit(mask)
            special = window + bit
            memcpy(out, p, WIDE)
            out += special - p
            if special[0] != c'\\':
                line.string_end = out
                line.seen |= seen
                return special + 1 if special[0] == c'"' else <cursor>NULL
            meaning = ESCAPED[special[1]]
            if meaning:
                out[0] = meaning
                out += 1
                p = special + 2
                mask &= ~(3ULL << bit)  # the escaped byte may be a quote or a backslash
                continue
            p = read_code_points(special, end, &out)
            if not p:
                return NULL
            easy = False  # where there is one \u, there are usually more
            mask = mask >> (p - window) << (p - window) if p - window < WIDE else 0
        if p < window + WIDE:
            memcpy(out, p, WIDE)
            out += window + WIDE - p
            p = window + WIDE
    line.seen |= seen
    cdef uint8_t* start = line.free
    line.free = out
    p = read_string(line, p)
    line.free = start
    return p


cdef inline cursor skip_space(cursor p) noexcept nogil:
    while p[0] == c' ' or p[0] == c'\t' or p[0] == c'\r':
        p += 1
    return p


cdef inline cursor skip_digits(cursor p) noexcept nogil:
    cdef cursor start = p
    while c'0' <= p[0] <= c'9':
        p += 1
    return p if 0 < p - start <= MAX_DIGITS else NULL


cdef cursor skip_number(cursor p) noexcept nogil:
    p += p[0] == c'-'
    p = p + 1 if p[0] == c'0' else skip_digits(p)
    if p and p[0] == c'.':
        p = skip_digits(p + 1)
    if p and p[0] | 0x20 == c'e':
        p = skip_digits(p + 1 + (p[1] == c'+' or p[1] == c'-'))
    return p


cdef inline cursor skip_word(cursor p, const char* word) noexcept nogil:
    while word[0]:
        if p[0] != word[0]:
            return NULL
        p += 1
        word += 1
    return p


cdef inline cursor read_key(Line* line, cursor p) noexcept nogil:
    """Unescapes a key, and goes on to its value."""
    p = read_string(line, p + 1) if p[0] == c'"' else NULL
    if not p:
        return NULL
    p = skip_space(p)
    return skip_space(p + 1) if p[0] == c':' else NULL


cdef cursor skip_value(Line* line, cursor p, int depth) noexcept nogil:
    cdef uint8_t closer = p[0] + 2  # of a bracket or a brace
    if p[0] == c'"':
        return read_string(line, p + 1)
    if p[0] == c't':
        return skip_word(p, "true")
    if p[0] == c'f':
        return skip_word(p, "false")
    if p[0] == c'n':
        return skip_word(p, "null")
    if p[0] != c'[' and p[0] != c'{':
        return skip_number(p)
    if depth == MAX_DEPTH:
        return NULL
    p = skip_space(p + 1)
    if p[0] == closer:
        return p + 1
    while True:
        if closer == c'}':
            p = read_key(line, p)
        if p:
            p = skip_value(line, p, depth + 1)
        if not p:
            return NULL
        p = skip_space(p)
        if p[0] != c',':
            return p + 1 if p[0] == closer else NULL
        p = skip_space(p + 1)


cdef struct Field:
    const char* name  # a key, or a dotted path
    Py_ssize_t size


cdef inline cursor read_wanted(Line* line, cursor p, bint is_text) noexcept nogil:
    """Keeps the text, or notes where any other value lies. Null is left to the json module."""
    if is_text:
        p = read_long_string(line, p + 1) if p[0] == c'"' else NULL
        line.free = line.string_end
        return p
    line.value = p
    line.value_end = skip_value(line, p, 0)
    return line.value_end if p[0] != c'n' else <cursor>NULL


cdef cursor read_object(Line* line, cursor p, Field field, bint is_text, int depth) noexcept nogil:
    """Reads an object that has the field once. At the top, a key with dots matches as well as a path."""
    cdef const char* dot = <const char*>memchr(field.name, c'.', field.size)
    cdef Py_ssize_t key, step = dot - field.name if dot else field.size
    cdef bint whole, found = False
    if p[0] != c'{' or depth == MAX_DEPTH:
        return NULL
    while True:
        p = read_key(line, skip_space(p + 1))
        if not p:
            return NULL
        key = line.string_end - line.free
        whole = key == field.size and (depth == 0 or not dot)
        if not (whole or key == step) or memcmp(line.free, field.name, key):
            p = skip_value(line, p, depth)
        elif found:
            return NULL
        else:
            found = True
            if whole:
                p = read_wanted(line, p, is_text)
            else:
                p = read_object(line, p, Field(dot + 1, field.size - step - 1), is_text, depth + 1)
        if not p:
            return NULL
        p = skip_space(p)
        if p[0] != c',':
            return p + 1 if found and p[0] == c'}' else NULL


cdef cursor read_record(Line* line, cursor start, Field field) noexcept nogil:
    """Reads a line whose object has the field as a string. Returns the start of the next line."""
    line.seen = 0
    cdef cursor p = read_object(line, start, field, True, 0)
    if not p:
        return NULL
    p = skip_space(p)
    if p[0] != c'\n' or line.seen & each(0x80) and not is_utf8(start, p):
        return NULL
    return p + 1


def extract_field(
    const uint8_t[::1] lines not None, Py_ssize_t position, bytes field not None,
    uint8_t[::1] text not None, int64_t[::1] offsets not None, Py_ssize_t count,
    others, int64_t[:, ::1] marks not None,
):
    cdef tuple names = tuple(others)  # keeps the bytes alive
    cdef Py_ssize_t i, size = lines.shape[0], other_count = len(names)
    if not (0 <= position < size and lines[size - 1] == c'\n' and 0 <= count < offsets.shape[0]):
        raise ValueError("expected whole lines, and a place within them")
    cdef cursor base = &lines[0]
    cdef int64_t used = offsets[count]
    if not 0 <= used <= text.shape[0] - (size - position) - SLACK:
        raise ValueError("the output is too small")
    if other_count > MAX_OTHERS or marks.shape[0] < offsets.shape[0] or marks.shape[1] <= 2 * other_count:
        raise ValueError("the marks are too small, or the other fields too many")
    cdef Field wanted = Field(field, len(field))
    cdef Field other[MAX_OTHERS]
    cdef bytes name
    for i, name in enumerate(names):
        other[i] = Field(name, len(name))
    cdef Line line = Line(base + size, &text[used], &text[used], 0, NULL, NULL, active_kernel())
    cdef cursor p
    with nogil:
        while position < size and count + 1 < offsets.shape[0]:
            p = skip_space(base + position)
            if p[0] == c'\n':
                position = p + 1 - base
                continue
            # The other fields come first: their passes use the room that the text will take.
            for i in range(other_count):
                if not read_object(&line, p, other[i], False, 0):
                    p = NULL
                    break
                marks[count, 1 + 2 * i], marks[count, 2 + 2 * i] = line.value - base, line.value_end - base
            if p:
                p = read_record(&line, p, wanted)
            if not p:
                break
            marks[count, 0] = position
            count += 1
            offsets[count] = line.free - &text[0]
            position = p - base
    return position, count


cdef class ValueSplitter:
    cdef int64_t depth  # within a record
    cdef bint in_array, in_string, escaped

    @property
    def within_value(self):
        return bool(self.depth or self.in_array or self.in_string)

    def split(self, bytes chunk not None):
        result = bytearray(chunk)
        cdef uint8_t* data = result
        cdef Py_ssize_t i, size = len(chunk)
        cdef uint8_t byte
        with nogil:
            for i in range(size):
                byte = data[i]
                if self.in_string:
                    self.in_string = self.escaped or byte != c'"'
                    self.escaped = not self.escaped and byte == c'\\'
                elif byte == c'"':
                    self.in_string = True
                elif self.depth:
                    self.depth += (byte == c'{' or byte == c'[') - (byte == c'}' or byte == c']')
                    if byte == c'\n':
                        data[i] = c' '
                elif (byte == c',' or byte == c']') if self.in_array else byte == c'[':
                    self.in_array = byte != c']'
                    data[i] = c'\n'
                elif byte == c'{' or byte == c'[':
                    self.depth = 1
        return bytes(result)


def find_invalid(const uint8_t[::1] text not None, const int64_t[::1] offsets not None):
    cdef Py_ssize_t i
    cdef int64_t start, stop
    invalid = []
    with nogil:
        for i in range(offsets.shape[0] - 1):
            start, stop = offsets[i], offsets[i + 1]
            if not 0 <= start <= stop <= text.shape[0]:
                raise ValueError("the documents' offsets are out of order")
            if start < stop and not is_utf8(&text[start], &text[0] + stop):
                with gil:
                    invalid.append(i)
    return invalid


def gather(data, starts, stops, Py_ssize_t before=0, Py_ssize_t after=0):
    cdef const uint8_t[::1] source = data.view(np.uint8)
    cdef const int64_t[::1] first = np.array(starts, np.int64)  # copies, which no other thread can change
    cdef const int64_t[::1] last = np.array(stops, np.int64)
    cdef Py_ssize_t i, size, width = data.itemsize, items = source.shape[0] // width, count = first.shape[0]
    if last.shape[0] != count or not (0 <= before < 256 and 0 <= after < 256):
        raise ValueError("expected a stop for each start, and small gaps")
    offsets = np.zeros(count + 1, np.int64)
    cdef int64_t[::1] ends = offsets
    for i in range(count):
        if not 0 <= first[i] <= last[i] <= items:
            raise ValueError("a document lies outside its buffer")
        ends[i + 1] = ends[i] + before + last[i] - first[i] + after
        if ends[i + 1] >> 56:
            raise MemoryError
    gathered = np.empty(ends[count], data.dtype)
    cdef uint8_t[::1] target = gathered.view(np.uint8)
    with nogil:
        for i in range(count):
            size = (last[i] - first[i]) * width
            if size:
                memcpy(&target[(ends[i] + before) * width], &source[first[i] * width], size)
    return gathered, offsets

"""The tokens of a file as it spells them, with their ids, held without a Python object each."""

cimport cython
from libc.stdint cimport int16_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from fastbpe._core.bits cimport load, prefetch
from fastbpe._core.pages cimport Pages

import numpy as np

from fastbpe._util.errors import UnsupportedError, VocabularyError
from fastbpe._vocabulary.model import MAX_ID, TokenBytes


cdef enum:
    INDEX_BITS = 24  # the low bits of a slot, which hold an entry's index; enough for MAX_ID entries
    INDEX_MASK = (1 << INDEX_BITS) - 1
    AHEAD = 16  # a slot is prefetched this many entries before its use
    ALPHABET_END = 324  # past the last code point that stands for a byte

cdef int64_t LARGEST_ID = MAX_ID
cdef uint64_t SEED = <uint64_t><int64_t>hash("fastbpe")  # random by process, so no file can force collisions
cdef uint8_t[256] SEXTETS  # a base64 digit's value, or 255
cdef int16_t[ALPHABET_END] BYTE_OF  # the byte that a code point stands for, or -1


cdef void fill_tables() noexcept:
    cdef const uint8_t* digits = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
    cdef int i, spare = 256
    memset(SEXTETS, 255, sizeof(SEXTETS))
    memset(BYTE_OF, 255, sizeof(BYTE_OF))
    for i in range(64):
        SEXTETS[digits[i]] = i
    for i in range(256):
        if 33 <= i <= 126 or (i >= 161 and i != 173):
            BYTE_OF[i] = i
        else:
            BYTE_OF[spare] = i
            spare += 1


fill_tables()


cdef Py_ssize_t decode_base64(const uint8_t* text, Py_ssize_t size, uint8_t* out) noexcept:
    """The number of bytes written, or -1 if the text is not padded base64. `out` may be `text`."""
    cdef Py_ssize_t i, written = 0, digits = size
    cdef uint32_t a, b, c, d, seen = 0
    while digits and text[digits - 1] == c"=":
        digits -= 1
    if digits % 4 == 1 or size < (digits + 3) // 4 * 4:
        return -1
    for i in range(0, digits, 4):
        a, b = SEXTETS[text[i]], SEXTETS[text[i + 1]]
        c = SEXTETS[text[i + 2]] * (i + 2 < digits)
        d = SEXTETS[text[i + 3]] * (i + 3 < digits)
        seen |= a | b | c | d
        out[written] = <uint8_t>(a << 2 | b >> 4)
        out[written + 1] = <uint8_t>(b << 4 | c >> 2)
        out[written + 2] = <uint8_t>(c << 6 | d)
        written += 3
    return -1 if seen > 63 else digits * 3 // 4


cdef inline uint64_t hash_of(const uint8_t* key, Py_ssize_t size) noexcept:
    cdef uint64_t word, hashed = SEED + size
    while size > 0:
        word = load(key)
        if size < 8:
            word <<= 64 - 8 * size
        hashed = (hashed ^ word ^ word >> 32) * 0x9E3779B97F4A7C15ULL
        hashed ^= hashed >> 32
        key += 8
        size -= 8
    return hashed


cdef inline bint same(const uint8_t* a, const uint8_t* b, Py_ssize_t size) noexcept:
    if not 0 < size <= 8:
        return memcmp(a, b, size) == 0
    return (load(a) ^ load(b)) << (64 - 8 * size) == 0


cdef inline uint32_t tag_of(uint64_t hashed) noexcept:
    return <uint32_t>(hashed >> 56) << INDEX_BITS


cdef Py_ssize_t from_alphabet(const uint8_t* text, Py_ssize_t size, uint8_t* out) noexcept:
    """Decodes valid UTF-8 from the byte-level alphabet to bytes; -1 if a character is not in that alphabet."""
    cdef Py_ssize_t i = 0, written = 0
    cdef uint32_t point
    while i < size:
        point = text[i]
        i += 1
        if point >= 0xE0:
            return -1
        if point >= 0x80:
            point = (point & 0x1F) << 6 | (text[i] & 0x3F)
            i += 1
        if point >= ALPHABET_END or BYTE_OF[point] < 0:
            return -1
        out[written] = <uint8_t>BYTE_OF[point]
        written += 1
    return written


cdef Py_ssize_t from_marked(const uint8_t* text, Py_ssize_t size, bytes mark, uint8_t* out) noexcept:
    """Writes the text with a space for each mark; -1 if it holds a real space."""
    cdef const uint8_t* wanted = mark
    cdef Py_ssize_t i = 0, written = 0, width = len(mark)
    while i < size:
        if text[i] == wanted[0] and i + width <= size and memcmp(text + i, wanted, width) == 0:
            out[written] = c" "
            i += width
        elif text[i] == c" ":
            return -1
        else:
            out[written] = text[i]
            i += 1
        written += 1
    return written


@cython.final
cdef class SpelledTokens:
    def __cinit__(self, Py_ssize_t room):
        """`room` is the size of the text to be parsed, which no decoding makes longer."""
        if not 0 <= room < 2**31:
            raise UnsupportedError("a vocabulary of 2 GiB or more is too large")
        # No entry takes under 4 bytes of a file. Faults on small pages would cost as much as the parsing.
        self.capacity = min(room // 4 + 1, LARGEST_ID + 1)
        self.token_pages = Pages(room + SLACK + self.capacity * sizeof(Entry), True)
        self.entries = <Entry*>self.token_pages.data
        self.arena = <uint8_t*>(self.entries + self.capacity)

    def __len__(self):
        return self.count

    cdef bytes token(self, Py_ssize_t index):
        return (self.arena + self.entries[index].start)[:self.entries[index].size]

    cdef int commit(self, Py_ssize_t size, int64_t token_id) except -1:
        """Adds a token, whose `size` bytes the parser has written at the end of the arena."""
        if token_id > LARGEST_ID or self.count == self.capacity:
            token = (self.arena + self.used)[:min(size, 60)]
            raise UnsupportedError(f"the id of token {token!r} is above the limit of {MAX_ID}")
        self.entries[self.count].start = <uint32_t>self.used
        self.entries[self.count].size = <uint32_t>size
        self.entries[self.count].id = <uint32_t>token_id
        self.count += 1
        self.used += size
        self.id_limit = max(self.id_limit, token_id + 1)
        return 0

    cdef uint32_t* slot_for(self, const uint8_t* key, Py_ssize_t size, uint64_t hashed) noexcept:
        """The slot that holds the key, or the empty one where it belongs."""
        cdef uint64_t at = hashed & self.mask
        cdef const Entry* entry
        while self.slots[at]:
            if (self.slots[at] ^ tag_of(hashed)) >> INDEX_BITS == 0:
                entry = &self.entries[(self.slots[at] & INDEX_MASK) - 1]
                if entry.size == size and same(self.arena + entry.start, key, size):
                    break
            at = (at + 1) & self.mask
        return &self.slots[at]

    cdef int build_index(self) except -1:
        """Builds the hash table, once all tokens are in. Refuses a token that is listed twice."""
        cdef uint64_t[AHEAD] hashes
        cdef uint32_t* slot
        cdef const Entry* entry
        cdef Py_ssize_t i
        self.mask = (1 << (2 * self.count + 1).bit_length()) - 1
        self.slot_pages = Pages((self.mask + 1) * sizeof(uint32_t), True)
        self.slots = <uint32_t*>self.slot_pages.data
        for i in range(self.count + AHEAD):
            if i >= AHEAD:
                entry = &self.entries[i - AHEAD]
                slot = self.slot_for(self.arena + entry.start, entry.size, hashes[i % AHEAD])
                if slot[0]:
                    ids = f"{self.entries[(slot[0] & INDEX_MASK) - 1].id} and {entry.id}"
                    raise VocabularyError(f"token {self.token(i - AHEAD)!r} is listed twice, as ids {ids}")
                slot[0] = tag_of(hashes[i % AHEAD]) | <uint32_t>(i - AHEAD + 1)
            if i < self.count:
                hashes[i % AHEAD] = hash_of(self.arena + self.entries[i].start, self.entries[i].size)
                prefetch(&self.slots[hashes[i % AHEAD] & self.mask])
        return 0

    cdef int64_t find(self, const uint8_t* key, Py_ssize_t size) noexcept:
        """The key's id, or -1."""
        if self.slots == NULL:
            return -1
        cdef uint32_t slot = self.slot_for(key, size, hash_of(key, size))[0]
        return <int64_t>self.entries[(slot & INDEX_MASK) - 1].id if slot else -1

    def get(self, bytes token not None):
        cdef bytes padded = token + bytes(SLACK)
        cdef int64_t found = self.find(padded, len(token))
        return None if found < 0 else found

    def lay_out(self, *, bint byte_level=False, bytes space_mark not None=b"", omit=()):
        cdef uint32_t[::1] order = np.zeros(self.id_limit + 1, np.uint32)  # by id: entry's index plus one
        cdef Pages pages = Pages(self.used, True)
        cdef uint8_t* data = pages.data
        cdef const Entry* entry
        cdef Py_ssize_t i, size, used = 0
        cdef bint marked = len(space_mark)
        cdef dict unspellable = {}
        for i in range(self.count):
            entry = &self.entries[i]
            if order[entry.id]:
                both = f"{self.token(order[entry.id] - 1)!r} and {self.token(i)!r}"
                raise VocabularyError(f"tokens {both} share id {entry.id}")
            order[entry.id] = <uint32_t>(i + 1)
        for i in omit:
            if 0 <= i < self.id_limit:
                order[i] = 0
        # `order` is reused for the result: each entry's index is overwritten with the token's offset.
        for i in range(self.id_limit + 1):
            size = 0
            if order[i]:
                entry = &self.entries[order[i] - 1]
                if byte_level:
                    size = from_alphabet(self.arena + entry.start, entry.size, &data[used])
                elif marked:
                    size = from_marked(self.arena + entry.start, entry.size, space_mark, &data[used])
                else:
                    size = entry.size
                    memcpy(&data[used], self.arena + entry.start, size)
                if size < 0:
                    unspellable[i] = self.token(order[i] - 1)
                    size = 0
            order[i] = <uint32_t>used
            used += size
        return TokenBytes(data[:used], order.base), unspellable

"""Counts distinct words, found by the encoder's own splitter.

A slot is half a cache line: a key, a count and the word's number. The key of a word of up to 15 bytes is
the word and its length; a longer one has a hash there, and is compared with its bytes.
"""

import os

import numpy as np

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from fastbpe._core.bits cimport load, lowest_bit, prefetch
from fastbpe._core.feed cimport (
    Feed, Splitter, add_marker, add_piece, free_feed, init_splitter, next_cut, split_window
)
from fastbpe._core.rules cimport Rules
from fastbpe._core.system cimport map_pages, unmap_pages
from fastbpe._core.texts cimport Span, Texts
from fastbpe._training.store cimport Store, free_store, make_room
from fastbpe._kernels.layout cimport BAD_UTF8, NO_MEMORY, OK, TOO_LONG, Marker, Status, Window


cdef extern from *:
    ctypedef unsigned long long uint128_t "__uint128_t"

cdef enum:
    GROUP = 128  # words whose slots are fetched together
    PIECE = 16384  # units of a document that enter the window at a time
    FIRST_SLOTS = 1 << 12
    MAX_WORDS = (1 << 30) - 1  # in a trail, this number marks an added token or a document's end: a break

cdef struct Slot:
    uint64_t low
    uint64_t high  # 0 if the slot is free
    uint64_t count
    uint64_t number

cdef struct Sighting:
    uint64_t low
    uint64_t high
    uint64_t hash
    uint64_t count
    const uint8_t* text  # NULL for a break
    size_t size

cdef struct Table:
    Slot* slots
    size_t mask
    size_t words
    Store text  # the words in the order of their numbers
    Store ends  # int64: 0, and where each word ends in `text`
    Store trail  # uint32: the number of each word in the order of the text, if `trails`
    bint trails

# Random hash keys, so that no text can be crafted to collide. No result depends on them.
cdef uint64_t SEED = int.from_bytes(os.urandom(8), "little")
cdef uint64_t OTHER_SEED = int.from_bytes(os.urandom(8), "little")
cdef uint64_t LONG = 1ULL << 63
cdef uint64_t MASKS[16][2]
for _size in range(16):
    memset(MASKS[_size], 0xFF, _size)


cdef inline uint64_t mix(uint64_t a, uint64_t b) noexcept nogil:
    cdef uint128_t product = <uint128_t>(a ^ SEED) * (b ^ OTHER_SEED)
    return <uint64_t>product ^ <uint64_t>(product >> 64)


cdef inline uint64_t key_hash(uint64_t low, uint64_t high) noexcept nogil:
    return mix(low, high) * 0x9E3779B97F4A7C15ULL >> 24


cdef inline void sight(const Table* table, Sighting* word, const uint8_t* text, size_t size) noexcept nogil:
    """`text` is padded, and not empty."""
    cdef size_t i = 0
    cdef uint64_t low = 0, high = size | LONG
    if size < 16:
        low, high = load(text) & MASKS[size][0], (load(text + 8) & MASKS[size][1]) | <uint64_t>size << 56
    else:
        while i + 16 < size:
            low = mix(low ^ load(text + i), load(text + i + 8))
            i += 16
        low = mix(low ^ load(text + size - 16), load(text + size - 8))
    word[0] = Sighting(low, high, key_hash(low, high), 1, text, size)
    prefetch(table.slots + (word.hash & table.mask))


cdef bint grow(Table* table, size_t size) noexcept nogil:
    cdef Slot* slots = <Slot*>map_pages(size * sizeof(Slot), True)
    cdef size_t old = table.mask + 1 if table.slots != NULL else 0, i, place
    if slots == NULL:
        return False
    for i in range(old):
        if table.slots[i].high:
            place = key_hash(table.slots[i].low, table.slots[i].high)
            while slots[place & (size - 1)].high:
                place += 1
            slots[place & (size - 1)] = table.slots[i]
    unmap_pages(table.slots, old * sizeof(Slot))
    table.slots, table.mask = slots, size - 1
    return True


cdef inline Slot* find(const Table* table, const Sighting* word) noexcept nogil:
    """The word's slot, or the free slot where it would be inserted."""
    cdef size_t place = word.hash
    cdef const int64_t* ends = <const int64_t*>table.ends.data
    cdef Slot* slot
    while True:
        slot = table.slots + (place & table.mask)
        if not (slot.low ^ word.low) | (slot.high ^ word.high):
            if word.size < 16 or not memcmp(table.text.data + ends[slot.number], word.text, word.size):
                return slot
        elif not slot.high:
            return slot
        place += 1


cdef Status tally(Table* table, const Sighting* words, size_t count) noexcept nogil:
    cdef uint32_t numbers[GROUP + 64]
    cdef const Sighting* word
    cdef Slot* slot
    cdef size_t i
    if table.words + count > MAX_WORDS:
        return TOO_LONG
    if 2 * (table.words + count) > table.mask:
        if not grow(table, (table.mask + 1) * (4 if table.mask < 1 << 19 else 2)):
            return NO_MEMORY
    for i in range(count):
        word = words + i
        if word.text == NULL:
            numbers[i] = MAX_WORDS
            continue
        slot = find(table, word)
        if not slot.high:
            if not (make_room(&table.text, word.size + 16) and make_room(&table.ends, 8)):
                return NO_MEMORY
            memcpy(table.text.data + table.text.size, word.text, word.size)
            table.text.size += word.size
            table.ends.size += 8
            slot[0] = Slot(word.low, word.high, 0, table.words)
            table.words += 1
            (<int64_t*>table.ends.data)[table.words] = table.text.size
        slot.count += word.count
        numbers[i] = slot.number
    if table.trails:
        if not make_room(&table.trail, 4 * count):
            return NO_MEMORY
        memcpy(table.trail.data + table.trail.size, numbers, 4 * count)
        table.trail.size += 4 * count
    return OK


cdef Status tally_window(Table* table, Feed* feed) noexcept nogil:
    """A barrier is a break if it is an added token or ends a document, and not if it is only a cut."""
    cdef Window* window = feed.window
    if not window.text.size:
        return OK
    cdef Status status = split_window(feed)
    cdef const Marker* marker = <const Marker*>window.markers.data
    cdef const uint8_t* text = window.text.data
    cdef Sighting words[GROUP + 64]
    cdef size_t block = 0, last = window.text.size >> 6, start = 0, end, count = 0
    cdef uint64_t bits
    while status == OK and block <= last:
        bits = window.starts[block] ^ (block == 0)  # the first word has no word before it to end
        while bits:
            end = 64 * block + lowest_bit(bits)
            bits &= bits - 1
            if start != marker.position:
                sight(table, words + count, text + start, end - start)
                count += 1
            else:
                words[count].text = NULL
                count += marker.count != 0 or marker.end != NULL
                marker += 1
            start = end
        if count >= GROUP or block == last:
            status, count = tally(table, words, count), 0
        block += 1
    window.text.size = window.markers.size = 0
    return status


cdef int check(Status status) except -1:
    if status == TOO_LONG:
        raise ValueError(f"the limits are {MAX_WORDS:,} distinct words, and 128 MiB of text with no safe cut")
    if status != OK:
        raise MemoryError("no memory left to count words")
    return 0


cdef object as_array(const Store* store, dtype):
    array = np.empty(store.size, np.uint8)
    cdef uint8_t[::1] view = array
    if store.size:
        memcpy(&view[0], store.data, store.size)
    return array.view(dtype)


class BadText(Exception):
    """The document with the index args[0] is not UTF-8."""


@cython.final
cdef class WordCounter:
    cdef Splitter splitter
    cdef object scanner
    cdef Window window
    cdef Feed feed
    cdef Table table

    def __cinit__(self, scanner, str space_mark, bint trails):
        self.scanner = scanner
        init_splitter(&self.splitter, scanner, space_mark)
        self.feed.splitter, self.feed.window, self.table.trails = &self.splitter, &self.window, trails
        if not (grow(&self.table, FIRST_SLOTS) and make_room(&self.table.ends, 8)):
            check(NO_MEMORY)
        self.table.ends.size = 8

    def __dealloc__(self):
        unmap_pages(self.table.slots, (self.table.mask + 1) * sizeof(Slot))
        free_store(&self.table.text)
        free_store(&self.table.ends)
        free_store(&self.table.trail)
        free_feed(&self.feed, 0)

    def __len__(self):
        return self.table.words

    def next_place(self, Texts texts not None, Rules rules not None, tuple start, size_t units):
        cdef const Span* spans = <const Span*>texts.spans.data
        cdef size_t document = start[0], unit = start[1], documents = len(texts), size
        while units and document < documents:
            size = spans[document].size
            if size > unit + units:
                unit = next_cut(&self.splitter, &rules.rules, spans + document, unit + units, size)
                if unit < size:
                    break
            units -= min(units, size - unit + 16)
            document, unit = document + 1, 0
        return document, unit

    def add(self, Texts texts not None, Rules rules not None, tuple start, tuple end):
        cdef const Span* spans = <const Span*>texts.spans.data
        cdef size_t document = start[0], unit = start[1], last = end[0], last_unit = end[1], size, stop
        cdef Status status = OK
        cdef int64_t unused
        self.feed.rules = &rules.rules
        self.table.trail.size = self.window.text.size = self.window.markers.size = 0
        with nogil:
            while status == OK and (document < last or unit < last_unit):
                stop = size = spans[document].size if document < last else last_unit
                if size - unit > PIECE:
                    stop = next_cut(&self.splitter, self.feed.rules, spans + document, unit + PIECE, size)
                if unit < stop:
                    status = add_piece(&self.feed, spans + document, unit, stop)
                unit = stop
                if status == OK and stop == size and document < last:
                    status = add_marker(&self.window, 0, 0, &unused)
                    document, unit = document + 1, 0
                if status == OK and self.window.text.size > PIECE // 2:
                    status = tally_window(&self.table, &self.feed)
            if status == OK:
                status = tally_window(&self.table, &self.feed)
        if status == BAD_UTF8:
            raise BadText(document)
        check(status)
        return as_array(&self.table.trail, np.uint32)

    def absorb(self, WordCounter other not None, const uint64_t[::1] counts, size_t start, size_t end):
        cdef const int64_t* ends = <const int64_t*>other.table.ends.data
        cdef const uint8_t* text = other.table.text.data
        cdef Sighting words[GROUP]
        cdef Status status = OK
        cdef size_t count, i
        end = min(end, other.table.words, <size_t>counts.shape[0])
        self.table.trail.size = 0
        with nogil:
            while status == OK and start < end:
                count = min(end - start, <size_t>GROUP)
                for i in range(start, start + count):
                    sight(&self.table, words + i - start, text + ends[i], ends[i + 1] - ends[i])
                    words[i - start].count = counts[i]
                status = tally(&self.table, words, count)
                start += count
        check(status)
        return as_array(&self.table.trail, np.uint32)

    def number_of(self, bytes word not None):
        cdef Sighting sighting
        cdef bytes padded = word + b"\0" * 16
        sight(&self.table, &sighting, padded, len(word))
        cdef const Slot* slot = find(&self.table, &sighting)
        return slot.number if slot.high else None

    def counts(self):
        array = np.empty(self.table.words, np.uint64)
        cdef uint64_t[::1] counts = array
        cdef size_t i
        with nogil:
            for i in range(self.table.mask + 1):
                if self.table.slots[i].high:
                    counts[self.table.slots[i].number] = self.table.slots[i].count
        return array

    def words(self):
        return as_array(&self.table.text, np.uint8), as_array(&self.table.ends, np.int64)

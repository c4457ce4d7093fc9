"""Builds the kernel's read-only tables from a Model.

Wherever a text's merges make a token, those inside it came in the order that they have when the token is
merged alone. So each token has one pair that can ever make it, and the pair table needs no other. That
pair is what is left when the token is merged with the shorter tokens' pairs, so the table is built
shortest first, by the kernel's own merge. A token whose bytes merge to anything else is unreachable:
merges never make it, so it appears only when a whole word equals it.
"""

import numpy as np

from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp

from fastbpe._core.dispatch cimport active_kernel
from fastbpe._core.pages cimport Pages
from fastbpe._core.sequences cimport SequenceTable, check_results, merge_words
from fastbpe._core.wholes cimport find_wholes
from fastbpe._kernels.layout cimport (
    JUNCTION_BITS, NO_ID, OK, PADDING, SPILLED, Bucket, Kernel, Scratch, Word,
    fence_scratch, pair_hash, release_scratch, reserve, unreachable_hash, token_size, token_text, utf8_point, utf8_size,
)

from fastbpe._util.errors import UnsupportedError, VocabularyError
from fastbpe._vocabulary.model import MAX_ID

cdef enum:
    GROUP = 192  # tokens merged in one call
    MAX_SPILL = 63  # full buckets in a row. Pairs with equal tags hash further apart, so a probe cannot confuse them
    CROWDED = 1  # the result of a build that needs a larger table

cdef struct Merges:
    const uint32_t* rows  # left, right, result; NULL if any two tokens merge
    uint32_t* halves  # by result: the pair that makes it, or NO_ID
    uint32_t* latest  # by result: its last row, plus one
    uint32_t* earlier  # by row: the one before with the same result, plus one


cdef class ModelTables:
    def __cinit__(self, model, bint unsplit):
        self.owners = []
        read_tokens(self, model)
        read_symbols(self, model)
        cdef Merges merges = read_merges(self, model)
        halves = np.empty(2 * self.tables.size, np.uint32)
        merges.halves = <uint32_t*>PyMemoryView_GET_BUFFER(memoryview(halves)).buf
        cdef list unreachable = []
        cdef int spare_bits = 0
        while build_pairs(self, model, &merges, unreachable, spare_bits) == CROWDED:
            spare_bits += 1
            if spare_bits > 4:
                raise UnsupportedError("the vocabulary's merges crowd into one part of the pair table")
        if not model.characters:
            wholes = <uint64_t*>self.allocate(8 << 16, False)
            find_wholes(&self.tables, merges.halves, wholes)
            self.tables.wholes = wholes
        if unreachable and model.whole_words:
            build_unreachable(self, unreachable)
        build_junctions(self, unsplit)
        self.tables.sequences = build_sequences(self, model.sequences)
        self.tables.merge_sequences = merge_words
        self.tables.joins = build_sequences(self, model.joins)

    cdef int place_symbols(self, model, first_ids) except -1:
        """Makes the tables of a model's stand-in take the words of the model itself, which has affixes."""
        cdef Tables* t = &self.tables
        t.placed_ids = <const uint32_t*>self.borrow(np.where(first_ids < 0, NO_ID, first_ids).astype(np.uint32))
        t.last_placed, t.places_characters = len(first_ids) - 1, model.characters
        t.unk, t.fuse_unk = NO_ID if model.unk is None else model.unk, model.fuse_unk
        t.junctions = NULL  # a cut would give the symbols beside it other places
        return 0

    cdef void* allocate(self, size_t size, bint huge) except NULL:
        cdef Pages pages = Pages(size, huge)
        self.owners.append(pages)
        return pages.data

    cdef const void* borrow(self, array) except? NULL:
        view = memoryview(array)
        self.owners.append(view)
        return PyMemoryView_GET_BUFFER(view).buf


cdef int read_tokens(ModelTables self, model) except -1:
    data, offsets = bytes(model.tokens.data), np.array(model.tokens.offsets, np.uint32)
    if offsets.ndim != 1 or not len(offsets) or offsets.max() > len(data) or (np.diff(offsets) > len(data)).any():
        raise VocabularyError("the tokens' offsets do not fit their bytes")
    if len(offsets) - 2 > MAX_ID:
        raise UnsupportedError(f"id {len(offsets) - 2} is above the limit of {MAX_ID}")
    self.tables.token_data = <const uint8_t*>self.borrow(data + bytes(PADDING))
    self.tables.token_offsets = <const uint32_t*>self.borrow(offsets)
    self.tables.size = len(offsets) - 1
    return 0


cdef int read_symbols(ModelTables self, model) except -1:
    cdef Tables* t = &self.tables
    cdef uint32_t* char_ids = <uint32_t*>self.allocate(4 * 0x110000, False) if model.characters else NULL
    cdef uint32_t token, size, byte
    fallback = model.byte_fallback if model.characters else None
    stand_ins = [*(fallback or ()), *([] if model.unk is None else [model.unk])]
    if not all(0 <= i <= MAX_ID for i in stand_ins):
        raise UnsupportedError(f"an unknown or fallback token's id is outside 0 to {MAX_ID}")
    t.byte_ids = self.byte_ids
    for byte in range(256):
        self.byte_ids[byte] = fallback[byte] if fallback else NO_ID
    for token in range(t.size):
        size = token_size(t, token)
        if char_ids == NULL:
            if size == 1:
                self.byte_ids[token_text(t, token)[0]] = token
        elif size and size == utf8_size(token_text(t, token)[0]) and token_text(t, token)[0] & 0xC0 != 0x80:
            char_ids[min(utf8_point(token_text(t, token)), 0x10FFFFU)] = token + 1
    real = [i for i in stand_ins if token_size(t, i)]
    if real and (model.merges is None or np.isin(np.reshape(model.merges, (-1, 3))[:, :2], real).any()):
        raise UnsupportedError("an unknown or byte-fallback token that takes part in merges is not supported")
    t.char_ids, t.fuse_unk = char_ids, model.fuse_unk
    t.unk = NO_ID if model.unk is None else model.unk
    t.id_bits = max(255, t.size, *stand_ins).bit_length()
    t.pair_mask = (1ULL << 2 * t.id_bits) - 1
    t.multiplier = 0x9E3779B97F4A7C15ULL >> (64 - 2 * t.id_bits) | 1
    return 0


cdef Merges read_merges(ModelTables self, model) except *:
    cdef const Tables* t = &self.tables
    cdef Merges merges = Merges(NULL, NULL, NULL, NULL)
    cdef uint32_t row, left, right, result
    if model.merges is None:
        return merges
    rows = np.array(model.merges, np.uint32, order="C").reshape(-1, 3)
    if len(rows) >= SPILLED:
        raise UnsupportedError(f"{len(rows)} merges are above the limit of {SPILLED - 1}")
    merges.rows = <const uint32_t*>self.borrow(rows)
    merges.latest = <uint32_t*>self.allocate(4 * (t.size + len(rows)), False)
    merges.earlier = merges.latest + t.size
    for row in range(<uint32_t>len(rows)):
        left, right, result = merges.rows[3 * row], merges.rows[3 * row + 1], merges.rows[3 * row + 2]
        if not (
            token_size(t, left)
            and token_size(t, right)
            and token_size(t, result) == token_size(t, left) + token_size(t, right)
            and not memcmp(token_text(t, result), token_text(t, left), token_size(t, left))
            and not memcmp(token_text(t, result) + token_size(t, left), token_text(t, right), token_size(t, right))
        ):
            raise VocabularyError(f"merge {row}: token {result} is not tokens {left} and {right} joined")
        merges.earlier[row], merges.latest[result] = merges.latest[result], row + 1
    return merges


cdef inline uint32_t row_of(const Merges* merges, uint32_t token, const uint32_t* pair) noexcept nogil:
    cdef uint32_t row = merges.latest[token]
    while row and (merges.rows[3 * row - 3] != pair[0] or merges.rows[3 * row - 2] != pair[1]):
        row = merges.earlier[row - 1]
    return row - 1 if row else <uint32_t>NO_ID


cdef inline bint add_pair(Tables* t, const uint32_t* pair, uint32_t token) noexcept nogil:
    """False if its bucket and too many after it are full."""
    cdef uint64_t hash = pair_hash(t, pair[0], pair[1])
    cdef Bucket* bucket = t.buckets + (hash >> t.bucket_shift)
    cdef int taken, i
    for _ in range(MAX_SPILL // 2):
        taken = 0
        for i in range(7):
            taken += bucket.values[i] != NO_ID
        if taken < 7:
            bucket.tags[taken], bucket.values[taken] = <uint32_t>hash, token
            return True
        bucket.values[7] = SPILLED
        bucket += 1
    return False


cdef size_t clear_pairs(ModelTables self, size_t tokens, int spare_bits) except 0:
    """Makes an empty table of at most 3.5 pairs a bucket. At that load one bucket in 40 overflows."""
    cdef Tables* t = &self.tables
    cdef int bits = min(max((2 * tokens // 7).bit_length(), 2 * t.id_bits - 26) + spare_bits, 2 * t.id_bits)
    cdef size_t count = (1ULL << bits) + MAX_SPILL, i, j
    t.buckets = <Bucket*>self.allocate(count * sizeof(Bucket) + (4 << 16), True)
    t.byte_pairs = <uint32_t*>(t.buckets + count)
    t.bucket_shift = 2 * t.id_bits - bits
    for i in range(count):
        for j in range(8):
            t.buckets[i].values[j] = NO_ID
    for i in range(1 << 16):
        (<uint32_t*>t.byte_pairs)[i] = NO_ID
    return count


cdef object shortest_first(const Tables* t):
    """The ids of the tokens that are not empty, by a counting sort: NumPy's sort took a tenth of the build."""
    cdef uint32_t token, longest = 0
    for token in range(t.size):
        longest = max(longest, token_size(t, token))
    places, order = np.zeros(longest + 2, np.uint32), np.empty(t.size, np.uint32)
    cdef uint32_t* place = <uint32_t*>PyMemoryView_GET_BUFFER(memoryview(places)).buf
    cdef uint32_t* ids = <uint32_t*>PyMemoryView_GET_BUFFER(memoryview(order)).buf
    for token in range(t.size):
        place[token_size(t, token) + 1] += 1
    np.cumsum(places, out=places)
    for token in range(t.size):
        ids[place[token_size(t, token)]] = token
        place[token_size(t, token)] += 1
    return order[place[0] :]


cdef int build_pairs(ModelTables self, model, const Merges* merges, list unreachable, int spare_bits) except -1:
    cdef Tables* t = &self.tables
    cdef uint32_t* ranks = NULL
    cdef size_t i, in_a_row = 0
    if model.merges is not None or model.ranks is not None:
        rank_array = np.full(t.size + 1, NO_ID, np.uint32)
        if model.merges is None:
            rank_array[: t.size] = np.unique(model.ranks, return_inverse=True)[1]
        t.ranks = ranks = <uint32_t*>self.borrow(rank_array)
    order_view = memoryview(shortest_first(t))
    cdef size_t buckets = clear_pairs(self, len(order_view), spare_bits)
    cdef Pages room = Pages(sizeof(Scratch), False)
    cdef Scratch* scratch = <Scratch*>room.data
    scratch.tables = t
    fence_scratch(scratch)
    unreachable.clear()
    for i in range(2U * t.size):
        merges.halves[i] = NO_ID
    try:
        sorted_ids = <uint32_t*>PyMemoryView_GET_BUFFER(order_view).buf
        if add_tokens(t, scratch, merges, sorted_ids, len(order_view), unreachable):
            return CROWDED
    finally:
        release_scratch(scratch, 0)
    for i in range(buckets):
        in_a_row = in_a_row + 1 if t.buckets[i].values[7] == SPILLED else 0
        if in_a_row >= MAX_SPILL:
            return CROWDED
    if ranks != NULL and (np.diff(rank_array[rank_array != NO_ID].astype(np.int64)) > 0).all():
        t.ranks = NULL
    return 0


cdef int add_tokens(
    Tables* t, Scratch* scratch, const Merges* merges, const uint32_t* order, size_t count, list unreachable
) except -1:
    cdef const Kernel* kernel = active_kernel()
    cdef size_t done = 0, group, size, i
    cdef uint32_t token, rank
    cdef Word* word
    while done < count:
        size, group = token_size(t, order[done]), 0
        if not reserve(&scratch.found, 4 * size * min(count - done, <size_t>GROUP)):
            raise MemoryError
        while group < GROUP and done + group < count and token_size(t, order[done + group]) == size:
            word = scratch.misses[group] = scratch.deferred + group
            word.text, word.size = token_text(t, order[done + group]), size
            word.ids = <uint32_t*>scratch.found.data + group * size
            group += 1
        if kernel.merge(scratch, scratch.misses, group) != OK:
            raise MemoryError
        for i in range(group):
            token, word = order[done + i], scratch.deferred + i
            rank = NO_ID
            if word.count == 2 and token_size(t, word.ids[0]) + token_size(t, word.ids[1]) == size:
                rank = 0 if merges.rows == NULL else row_of(merges, token, word.ids)
            if rank == NO_ID:
                if word.count != 1 or word.ids[0] != token:
                    unreachable.append(token)
                continue
            if not add_pair(t, word.ids, token):
                return CROWDED
            merges.halves[2 * token], merges.halves[2 * token + 1] = word.ids[0], word.ids[1]
            if merges.rows != NULL:
                (<uint32_t*>t.ranks)[token] = rank
            if size == 2:
                (<uint32_t*>t.byte_pairs)[word.text[0] | word.text[1] << 8] = token
        done += group
    return 0


cdef int build_unreachable(ModelTables self, list unreachable) except -1:
    cdef Tables* t = &self.tables
    t.unreachable_mask = (8 << len(unreachable).bit_length()) - 1
    cdef uint32_t* slots = <uint32_t*>self.borrow(np.full(t.unreachable_mask + 1, NO_ID, np.uint32))
    cdef uint32_t token, place
    for token in unreachable:
        place = unreachable_hash(token_text(t, token), token_size(t, token))
        while slots[place & t.unreachable_mask] != NO_ID:
            place += 1
        slots[place & t.unreachable_mask] = token
    t.unreachable = slots
    return 0


cdef int build_junctions(ModelTables self, bint unsplit) except -1:
    """Builds the tables that allow cuts inside words.

    A cut is judged by the bytes around it, so there are none if the model drops or fuses unknown bytes.
    """
    cdef Tables* t = &self.tables
    cdef const Kernel* kernel = active_kernel()
    cdef bint spelled = t.unk != NO_ID and not t.fuse_unk
    cdef uint32_t token, i
    cdef const uint8_t* text
    missing = [] if spelled else [byte for byte in range(0xF5) if t.byte_ids[byte] == NO_ID]
    if any(0x80 <= byte < 0xC0 or 0xE0 <= byte < 0xF0 for byte in missing):
        return 0
    t.top_lead = min([byte for byte in missing if byte >= 0xF0], default=0xF5) - 1
    cdef uint64_t* junctions = <uint64_t*>self.allocate(8 << JUNCTION_BITS, False)
    cdef uint8_t* held = NULL
    if unsplit and set(missing) <= {0xC0, 0xC1}:
        held = <uint8_t*>self.allocate(1 << 16, False)
    for token in range(t.size):
        text = token_text(t, token)
        kernel.note_junctions(junctions, text, token_size(t, token))
        if held != NULL:
            for i in range(1, token_size(t, token)):
                held[text[i - 1] | text[i] << 8] = True
    t.junctions, t.held = junctions, held
    return 0


cdef const void* build_sequences(ModelTables self, rows) except? NULL:
    cdef const Tables* t = &self.tables
    if rows is None:
        return NULL
    if t.char_ids != NULL or t.unk != NO_ID or any([t.byte_ids[byte] == NO_ID for byte in range(256)]):
        raise VocabularyError("merges of several tokens, or of words, need a token for every byte")
    cdef SequenceTable table = SequenceTable(rows)
    check_results(t, rows)
    self.owners.append(table)
    return &table.table

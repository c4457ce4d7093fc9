# Reading the word cache. All threads share it, and a hit reads one cache line, with no lock and no write.
#
#   line   | key 0 | key 1 | ids 0 | ids 1 |     16 bytes each; a key's hash picks its home line
#   key    | up to 15 bytes, zeros | length |    a word of up to four ids
#          | up to 15 bytes, zeros | IN_RING + length |    a short word of more ids
#          | hash of the word | its length | IN_RING |     a long word, compared with its bytes in the ring
#   ids    | id | id | id, heat | id, 4 * count |          or, with IN_RING:
#          | 64-bit position in the ring | count, heat | RING_FORM |
#
# A word lives in one of the four lines of its home's group, so no text can lengthen a search.
#
# Why a reader never pairs a key with another word's ids:
#   - A writer stores the key's second half last, so whoever finds the key finds its ids.
#   - Eviction only overwrites that half, with the current epoch. The slot is not reused until two epochs later,
#     and a reader that finds the epoch two further on than when its batch began reads the batch again.
#   - A table that has been outgrown stays mapped, and growing moves the epoch on by two.
#   - The ring is overwritten in order, so after copying an entry a reader can tell from the head if it was intact.

cdef enum:
    IN_RING = 0x80
    ID_MASK = 0xFFFFFF
    HEAT_BYTE = 11
    COUNT_BYTE = 15
    RING_FORM = 1  # in the count's byte, since the key may be gone by the time that the ids are read

cdef uint8_t KEY_MASKS[17][16]  # by length. The last serves all long words, and makes a key that never hits


cdef void prepare_keys() noexcept nogil:
    cdef int size
    for size in range(17):
        memset(KEY_MASKS[size], 0xFF, size & 15)
        KEY_MASKS[size][15] = size or 16  # a key of zeros would match an empty slot


cdef inline void open_view(CacheView* view) noexcept nogil:
    view.epoch = atomic_load(&view.shared.epoch, ACQUIRE)
    cdef size_t size = atomic_load(&view.shared.size, ACQUIRE)
    view.lines, view.line_mask = <Line*>(view.shared.tables + size), size - sizeof(Line)


cdef inline bint view_held(const CacheView* view) noexcept nogil:
    """Whether all that was read from the table since `open_view` is right."""
    atomic_fence(ACQUIRE)
    return atomic_load(&view.shared.epoch, RELAXED) < view.epoch + 2


cdef inline Line* home_of(const CacheView* view, uint32_t hash) noexcept nogil:
    return <Line*>(<uint8_t*>view.lines + (hash & view.line_mask))


cdef inline Line* line_in_group(const Line* home, size_t index) noexcept nogil:
    return <Line*>(<size_t>home ^ index * sizeof(Line))


cdef inline void pack_long_key(Key* key, const uint8_t* text, uint32_t size) noexcept nogil:
    cdef uint32_t even = crc(size, load64(text)), odd = crc(size, load64(text + 8)), i = 16
    while i + 16 < size:
        even, odd = crc(even, load64(text + i)), crc(odd, load64(text + i + 8))
        i += 16
    even, odd = crc(even, load64(text + size - 16)), crc(odd, load64(text + size - 8))
    key.low = <uint64_t>even << 32 | odd
    key.high = size | <uint64_t>IN_RING << 56


cdef inline bint same_long(const uint8_t* a, const uint8_t* b, uint32_t size) noexcept nogil:
    """Compares 16 bytes or more."""
    cdef uint64_t difference = 0
    cdef uint32_t i = 0
    while i + 16 < size:
        difference |= (load64(a + i) ^ load64(b + i)) | (load64(a + i + 8) ^ load64(b + i + 8))
        i += 16
    i = size - 16
    return not difference | (load64(a + i) ^ load64(b + i)) | (load64(a + i + 8) ^ load64(b + i + 8))


cdef inline void copy_wide(void* out, const void* source, size_t size) noexcept nogil:
    """Copies in steps of 32 bytes, so it runs over the end of both."""
    cdef size_t i = 32
    copy8(out, source, ~0U)
    while i < size:
        copy8(<uint8_t*>out + i, <const uint8_t*>source + i, ~0U)
        i += 32


cdef inline Key* key_of(const uint32_t* slot) noexcept nogil:
    return <Key*>slot - 2


cdef inline bint has_key(const Key* stored, uint64_t high, const Key* key) noexcept nogil:
    """Compares in either form. `high` is the stored key's second half, which must be read first."""
    return not (atomic_load(&stored.low, RELAXED) ^ key.low) | (high ^ key.high) << 1


cdef inline uint32_t* find_slot(const CacheView* view, const Key* key, uint32_t hash) noexcept nogil:
    """The ids of the slot with this key, or NULL."""
    cdef Line* home = home_of(view, hash)
    cdef Line* line
    cdef uint64_t first, second
    cdef size_t i, found
    for i in range(<size_t>GROUP_LINES):
        line = line_in_group(home, i)
        first, second = atomic_load(&line.keys[0].high, ACQUIRE), atomic_load(&line.keys[1].high, ACQUIRE)
        found = has_key(line.keys, first, key) + 2 * has_key(line.keys + 1, second, key)
        if found:
            return line.ids[found >> 1]
        if not second:  # slots fill in order, and never become empty again
            break
    return NULL


cdef inline bint in_ring(const uint32_t* slot) noexcept nogil:
    return (<const uint8_t*>slot)[COUNT_BYTE] == RING_FORM


cdef inline uint8_t* ring_entry(const Cache* cache, uint64_t position) noexcept nogil:
    return cache.ring + (position & (cache.ring_size - 1))


cdef inline bint read_slot(const Cache* cache, Word* word) noexcept nogil:
    """Copies the ids of `word.slot`. False if the ring has overwritten them, or the hash collided.

    Until `view_held` says otherwise the slot may be another word's, so its count is not trusted.
    """
    cdef uint32_t slot[4]
    cdef int i
    memcpy(slot, word.slot, 16)
    if not in_ring(slot):
        for i in range(4):
            word.ids[i] = slot[i] & ID_MASK
        word.count = min(slot[3] >> 26, word.size)
        return True
    cdef const uint8_t* entry = ring_entry(cache, load64(slot))
    if word.size > 15:
        if not same_long(entry, word.text, word.size):
            return False
        entry += word.size
    word.count = min(slot[2] & ID_MASK, word.size)
    copy_wide(word.ids, entry, 4 * word.count)
    atomic_fence(ACQUIRE)
    return atomic_load(&cache.ring_head, RELAXED) - (load64(slot) & -cache.chunk_size) <= cache.ring_size

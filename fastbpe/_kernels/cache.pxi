# The word cache. On real text its cost is memory latency, so a hit reads one cache line and nothing else.
#
#   line   | key 0 | key 1 | ids 0 | ids 1 |     16 bytes each; a key's hash picks its home line
#   key    | up to 15 bytes, zeros | length |    a word of up to four ids
#          | up to 15 bytes, zeros | IN_RING + length |    a short word of more ids
#          | hash of the word | its length | IN_RING |     a long word, compared with its bytes in the ring
#   ids    | id | id | id, heat | id, 4 * count |          or, with IN_RING:
#          | 64-bit position in the ring | count, heat | - |
#
# A word lives in its home line or in the other line of the aligned pair, so no text can lengthen a search.
# A slot's heat counts its hits. When all four slots are taken, the coldest is evicted and the others decay.
# The ring is a circular buffer: an entry that has been overwritten reads as a miss, so nothing is freed.

cdef enum:
    IN_RING = 0x80
    ID_MASK = 0xFFFFFF
    HEAT_BYTE = 11
    COUNT_BYTE = 15
    HEAT_PERIOD = 16  # only one batch in 16 counts hits, since writing to every line that is read is slow

cdef uint8_t KEY_MASKS[17][16]  # by length. The last serves all long words, and makes a key that never hits


cdef void prepare_keys() noexcept nogil:
    cdef int size
    for size in range(17):
        memset(KEY_MASKS[size], 0xFF, size & 15)
        KEY_MASKS[size][15] = size


cdef inline uint32_t key_hash(const Key* key) noexcept nogil:
    return crc(crc(0, key.low), key.high)


cdef inline Line* home_of(const Cache* cache, uint32_t hash) noexcept nogil:
    return <Line*>(<uint8_t*>cache.lines + (hash & cache.line_mask))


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


cdef inline uint8_t* heat(uint32_t* slot) noexcept nogil:
    return <uint8_t*>slot + HEAT_BYTE


cdef inline void warm(uint32_t* slot) noexcept nogil:
    heat(slot)[0] += heat(slot)[0] < 255


cdef inline Key* key_of(uint32_t* slot) noexcept nogil:
    return <Key*>slot - 2


cdef inline bint in_ring(uint32_t* slot) noexcept nogil:
    return key_of(slot).high >> 63


cdef inline Line* other_line(const Line* line) noexcept nogil:
    return <Line*>(<size_t>line ^ sizeof(Line))


cdef inline uint32_t* find_slot(const Cache* cache, const Key* key, uint32_t hash) noexcept nogil:
    """The ids of the slot with this key, in either of its forms, or NULL."""
    cdef Line* home = home_of(cache, hash)
    cdef Line* line = home
    cdef int i
    for _ in range(2):
        for i in range(2):
            if not (line.keys[i].low ^ key.low) | (line.keys[i].high ^ key.high) << 1:
                return line.ids[i]
        if not line.keys[1].high:  # slots fill in order and never empty, so nothing has moved out of here
            break
        line = other_line(home)
    return NULL


cdef inline const uint8_t* ring_entry(const Cache* cache, const uint32_t* slot) noexcept nogil:
    return cache.ring + (load64(slot) & (cache.ring_size - 1))


cdef inline bint read_slot(const Cache* cache, Word* word) noexcept nogil:
    """Copies the ids of `word.slot`. False if the ring has overwritten them, or the hash collided."""
    cdef const uint8_t* entry
    cdef int i
    if not in_ring(word.slot):
        for i in range(4):
            word.ids[i] = word.slot[i] & ID_MASK
        word.count = word.slot[3] >> 26
        return True
    if cache.ring_head + PADDING - load64(word.slot) > cache.ring_size:  # wide writes run ahead of the head
        return False
    entry = ring_entry(cache, word.slot)
    if word.size > 15:
        if not same_long(entry, word.text, word.size):
            return False
        entry += word.size
    word.count = word.slot[2] & ID_MASK
    copy_wide(word.ids, entry, 4 * word.count)
    return True


cdef inline void promote(Cache* cache, const Word* word) noexcept nogil:
    """Swaps a word into its home line, the only one that the probe reads, if it is hotter than one there."""
    cdef Line* home = home_of(cache, word.hash)
    cdef uint32_t* slot = find_slot(cache, &word.key, word.hash)
    cdef uint32_t* colder = home.ids[heat(home.ids[1])[0] < heat(home.ids[0])[0]]
    warm(slot)
    if not in_ring(slot) and heat(slot)[0] > heat(colder)[0]:
        key_of(slot)[0], key_of(colder)[0] = key_of(colder)[0], key_of(slot)[0]
        (<Key*>slot)[0], (<Key*>colder)[0] = (<Key*>colder)[0], (<Key*>slot)[0]


cdef inline uint32_t* claim_slot(Cache* cache, uint32_t hash) noexcept nogil:
    cdef Line* home = home_of(cache, hash)
    cdef Line* other = other_line(home)
    cdef Line* line = other if home.keys[1].high else home
    cdef uint32_t* slots[4]
    cdef uint32_t* slot
    cdef int i
    if likely(line.keys[1].high == 0):
        cache.used += 1
        return line.ids[line.keys[0].high != 0]
    slots[0], slots[1], slots[2], slots[3] = home.ids[0], home.ids[1], other.ids[0], other.ids[1]
    cache.evictions += 1
    cdef uint32_t* coldest = slots[cache.evictions & 3]  # rotate the choice among equally cold slots
    for i in range(4):
        if heat(slots[i])[0] < heat(coldest)[0]:
            coldest = slots[i]
    if heat(coldest)[0] or not cache.evictions & 28:
        for i in range(4):
            slot = slots[i]
            heat(slot)[0] -= (heat(slot)[0] + 7) >> 3
    return coldest


cdef inline void remember(Cache* cache, const Word* word) noexcept nogil:
    """Stores a word that missed. If `word.slot` is set, its key is there with a stale ring entry."""
    cdef uint32_t* slot = find_slot(cache, &word.key, word.hash) if word.slot != NULL else NULL
    cdef size_t kept = word.size if word.size > 15 else 0, size = kept + 4 * word.count
    cdef int i
    if slot == NULL:
        slot = claim_slot(cache, word.hash)
    key_of(slot)[0] = word.key
    if not kept and word.count <= 4:
        for i in range(3):
            slot[i] = word.ids[i] & ID_MASK
        slot[3] = (word.ids[3] & ID_MASK) | word.count << 26
        return
    if (cache.ring_head & (cache.ring_size - 1)) + size + PADDING > cache.ring_size:
        cache.ring_head = (cache.ring_head | (cache.ring_size - 1)) + 1
    key_of(slot).high |= <uint64_t>IN_RING << 56
    memcpy(slot, &cache.ring_head, 8)
    slot[2] = word.count
    cdef uint8_t* entry = <uint8_t*>ring_entry(cache, slot)
    copy_wide(entry, word.text, kept)
    copy_wide(entry + kept, word.ids, 4 * word.count)
    cache.ring_head += size


cdef void rehash(Cache* cache, const Line* lines, size_t count) noexcept nogil:
    """Fills an empty, larger cache. A pair of lines spreads over several, so nothing is evicted."""
    cdef size_t line
    cdef uint32_t* slot
    cdef Key key
    cdef int i
    for line in range(count):
        for i in range(2):
            key = lines[line].keys[i]
            if key.high:
                if key.high >> 56 != IN_RING:
                    key.high = key.high << 1 >> 1
                slot = claim_slot(cache, key_hash(&key))
                key_of(slot)[0] = lines[line].keys[i]
                memcpy(slot, lines[line].ids[i], 16)

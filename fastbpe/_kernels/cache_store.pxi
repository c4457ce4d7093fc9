# Writing to the word cache. No thread ever waits for another: one that loses a race leaves its word uncached.
#
# The second half of a slot's key is its state: 0, a word's, CLAIMED by the one thread that is changing the slot,
# or EVICTED and the epoch in which that happened. cache.pxi says why the readers are safe.
#
# A slot's heat counts its hits, up to HOT. A word that finds its group full evicts a slot of its home line if that
# is cold, and else cools the line. The word itself is stored on a later miss, so most that come once never are.
# A table that can still grow counts no heat and makes no room: the next one will have it.

cdef enum:
    CLAIMED = 0x40
    EVICTED = 0x20
    HOT = 3  # the lines of frequent words soon reach this, and are then only read
    HEAT_PERIOD = 16  # only one batch in 16 warms or cools anything


cdef inline bint is_largest(const CacheView* view) noexcept nogil:
    return view.line_mask + sizeof(Line) == view.shared.largest


cdef inline bint counts_heat(const CacheView* view) noexcept nogil:
    return view.batches % HEAT_PERIOD == 0 and is_largest(view)


cdef inline uint8_t heat(const uint32_t* slot) noexcept nogil:
    return atomic_load8(<const uint8_t*>slot + HEAT_BYTE, RELAXED)


cdef inline void set_heat(uint32_t* slot, uint8_t value) noexcept nogil:
    """It needs no claim: if the slot has changed hands, another word's heat is off, and no id."""
    atomic_store8(<uint8_t*>slot + HEAT_BYTE, value, RELAXED)


cdef inline void warm(uint32_t* slot) noexcept nogil:
    cdef uint8_t now = heat(slot)
    if now < HOT:
        set_heat(slot, now + 1)


cdef void warm_hits(Scratch* scratch, size_t words) noexcept nogil:
    cdef const uint32_t* edges = scratch.edges
    cdef Line* line
    cdef size_t i, offset
    cdef Key key
    for i in range(words):
        key_pack(&key, scratch.window.text.data + edges[i], KEY_MASKS[min(edges[i + 1] - edges[i], 16U)])
        line = home_of(&scratch.cache, key_hash(key.low, key.high))
        offset = key_match(line.keys, &key)
        if offset:
            warm(<uint32_t*>(<uint8_t*>line + offset))


cdef inline bint holds_word(uint64_t state) noexcept nogil:
    return state and not state >> 56 & (CLAIMED | EVICTED)


cdef inline bint is_free(const CacheView* view, uint64_t state) noexcept nogil:
    return not state or (state >> 56 == EVICTED and (state << 8 >> 8) + 2 <= view.epoch)


cdef inline bint claim(uint32_t* slot, uint64_t state) noexcept nogil:
    return compare_and_swap(&key_of(slot).high, state, <uint64_t>CLAIMED << 56)


cdef inline bint evict(CacheView* view, uint32_t* slot) noexcept nogil:
    cdef uint64_t state = atomic_load(&key_of(slot).high, RELAXED)
    if not (holds_word(state) and claim(slot, state)):
        return False
    # The epoch is read after the claim, so it is no earlier than that of any reader that saw the key.
    atomic_store(&key_of(slot).high, <uint64_t>EVICTED << 56 | atomic_load(&view.shared.epoch, SEQ_CST), RELAXED)
    return True


cdef inline void make_room(CacheView* view, Line* home) noexcept nogil:
    cdef uint8_t first = heat(home.ids[0]), second = heat(home.ids[1])
    cdef int i
    for i in range(2):
        if not holds_word(atomic_load(&home.keys[i].high, RELAXED)):
            return  # that slot will soon be free
    if not (first and second):
        view.evictions += evict(view, home.ids[first > second if first != second else view.evictions & 1])
    elif counts_heat(view):
        set_heat(home.ids[0], first - 1)
        set_heat(home.ids[1], second - 1)


cdef bint take_chunk(CacheView* view) noexcept nogil:
    """Gives up the worker's chunk of the ring for the oldest one that no other worker is filling."""
    cdef Cache* cache = view.shared
    cdef uint64_t* filling
    cdef uint64_t start
    if view.chunk_end:
        atomic_store(cache.filling + (view.chunk_end - 1) % cache.ring_size // cache.chunk_size, 0, RELEASE)
    view.chunk_head = view.chunk_end = 0
    for _ in range(4 if cache.ring_size else 0):
        start = atomic_add(&cache.ring_head, cache.chunk_size, SEQ_CST) - cache.chunk_size
        filling = cache.filling + start % cache.ring_size // cache.chunk_size
        if compare_and_swap(filling, 0, 1):
            # If this thread slept while the ring went round, the chunk holds newer entries.
            if atomic_load(&cache.ring_head, SEQ_CST) - start <= cache.ring_size:
                view.chunk_head, view.chunk_end = start, start + cache.chunk_size
                return True
            atomic_store(filling, 0, RELEASE)
    return False


cdef inline bint write_entry(CacheView* view, const Word* word, uint32_t* ids) noexcept nogil:
    """Puts a word in the ring, and fills in the `ids` of a slot that points to it."""
    cdef size_t kept = word.size if word.size > 15 else 0, size = kept + 4 * word.count
    cdef uint64_t age = atomic_load(&view.shared.ring_head, RELAXED) - view.chunk_head
    if (view.chunk_head + size + 32 > view.chunk_end or age > view.shared.ring_size // 2) and not take_chunk(view):
        return False
    cdef uint8_t* entry = ring_entry(view.shared, view.chunk_head)
    copy_wide(entry, word.text, kept)
    copy_wide(entry + kept, word.ids, 4 * word.count)
    memcpy(ids, &view.chunk_head, 8)
    ids[2], ids[3] = word.count, RING_FORM << 24
    view.chunk_head += size
    return True


cdef inline void copy_slot_ids(uint32_t* out, const uint32_t* ids) noexcept nogil:
    """Atomically, since any thread may touch the heat among them."""
    cdef int i
    for i in range(4):
        atomic_store32(out + i, atomic_load32(ids + i, RELAXED), RELAXED)


cdef inline bint fill_slot(CacheView* view, uint32_t* slot, uint64_t state, const Word* word) noexcept nogil:
    cdef uint32_t ids[4]
    cdef uint64_t high = word.key.high
    cdef int i
    if word.size < 16 and word.count <= 4:
        for i in range(4):
            ids[i] = word.ids[i] & ID_MASK
        ids[3] |= word.count << 26
    elif write_entry(view, word, ids):
        high |= <uint64_t>IN_RING << 56
    else:
        return False
    if not claim(slot, state):
        return False
    copy_slot_ids(slot, ids)
    atomic_store(&key_of(slot).low, word.key.low, RELAXED)
    atomic_store(&key_of(slot).high, high, RELEASE)
    view.filled += state == 0
    return True


cdef inline bint store(CacheView* view, const Word* word, size_t lines) noexcept nogil:
    """Stores a word in the first free slot of so many lines from its home."""
    cdef Line* home = home_of(view, word.hash)
    cdef Line* line
    cdef uint64_t state
    cdef size_t i, j
    for i in range(lines):
        line = line_in_group(home, i)
        state = atomic_load(&line.keys[0].high, ACQUIRE)
        j = not is_free(view, state)
        if has_key(line.keys, state, &word.key):  # another thread was quicker
            return False
        state = atomic_load(&line.keys[j].high, ACQUIRE)
        if is_free(view, state):
            return fill_slot(view, line.ids[j], state, word)
        if has_key(line.keys + j, state, &word.key):
            return False
    if is_largest(view):
        make_room(view, home)
    return False


cdef inline void remember(CacheView* view, const Word* word) noexcept nogil:
    """Stores a word that missed. If `word.slot` is set, its key is there with a ring entry that did not serve."""
    if unlikely(word.slot != NULL):
        view.evictions += evict(view, word.slot)
    store(view, word, GROUP_LINES)


cdef inline void promote(CacheView* view, const Word* word) noexcept nogil:
    """Counts the hit of a deferred word. A hot one tries for its home line, the only one that the probe reads."""
    if heat(word.slot) < HOT:
        warm(word.slot)
    elif word.size < 16 and word.count <= 4 and <size_t>word.slot & ~63ULL != <size_t>home_of(view, word.hash):
        if store(view, word, 1):
            evict(view, word.slot)


cdef inline void copy_slot(Line* home, Key key, const uint32_t* ids) noexcept nogil:
    cdef Line* line
    cdef size_t i, j
    for i in range(<size_t>GROUP_LINES):
        line = line_in_group(home, i)
        if not line.keys[1].high:
            j = line.keys[0].high != 0
            copy_slot_ids(line.ids[j], ids)
            line.keys[j].low = key.low
            atomic_store(&line.keys[j].high, key.high, RELEASE)  # last, as another thread may fork at any time
            return


cdef size_t rehash(Line* lines, size_t size, const Line* old, size_t old_size) noexcept nogil:
    """Fills an empty, larger table that no other thread can see yet, and returns the count of words.

    The epoch stands still meanwhile, so a slot that is evicted while it is read is not reused.
    """
    cdef size_t slots = 2 * old_size // sizeof(Line), used = 0, first = 0, count, i
    cdef uint64_t taken, high
    cdef uint32_t hashes[64]
    cdef const uint32_t* ids[64]
    cdef Key keys[64]
    while first < slots:
        taken = count = 0  # a bit for each of the next 64 slots, since a branch on each would be mispredicted
        for i in range(min(slots - first, 64U)):
            taken |= <uint64_t>(atomic_load(&old[(first + i) // 2].keys[i % 2].high, RELAXED) != 0) << i
        while taken:
            i = first + lowest_bit(taken)
            taken &= taken - 1
            ids[count] = old[i // 2].ids[i % 2]
            high = atomic_load(&key_of(ids[count]).high, ACQUIRE)
            keys[count] = Key(atomic_load(&key_of(ids[count]).low, RELAXED), high)
            hashes[count] = key_hash(keys[count].low, high if high >> 56 == IN_RING else high << 1 >> 1) & (size - 1)
            prefetch(lines + hashes[count] // sizeof(Line))
            count += holds_word(high)
        for i in range(count):
            copy_slot(lines + hashes[i] // sizeof(Line), keys[i], ids[i])
        used += count
        first += 64
    return used

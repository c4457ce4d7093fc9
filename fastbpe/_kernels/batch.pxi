# Stage 6: a batch's deferred words are resolved together, and spliced in among the hits.
#
# Each step is a loop of its own over all of them, and prefetches what the next one reads.

cdef enum:
    TWIN_TAG = 0x7FFFF000  # the bits of its hash that an entry of `Scratch.twins` has beside the index


cdef inline bint cacheable(const Word* word) noexcept nogil:
    """A word that starts like a barrier is never stored, so a barrier never hits."""
    return word.size <= MAX_CACHED and word.text[0] != BARRIER


cdef void locate(const CacheView* cache, Word* words, size_t count) noexcept nogil:
    cdef size_t i
    cdef Word* word
    cdef const Line* home
    for i in range(count):
        word = words + i
        if 15 < word.size <= MAX_CACHED:
            pack_long_key(&word.key, word.text, word.size)
        word.hash = key_hash(word.key.low, word.key.high)
        prefetch(home_of(cache, word.hash))
    for i in range(count):  # a search only goes on past a full line
        home = home_of(cache, words[i].hash)
        prefetch(line_in_group(home, atomic_load(&home.keys[1].high, RELAXED) != 0))
    for i in range(count):
        word = words + i
        word.source = word
        word.slot = find_slot(cache, &word.key, word.hash)
        if word.slot != NULL and in_ring(word.slot):
            prefetch(ring_entry(cache.shared, load64(word.slot)))
            prefetch(ring_entry(cache.shared, load64(word.slot)) + 48)


cdef inline uint32_t unreachable_token(const Tables* tables, const Word* word) noexcept nogil:
    cdef uint32_t place = unreachable_hash(word.text, word.size), token
    while True:
        token = tables.unreachable[place & tables.unreachable_mask]
        if token == NO_ID:
            return token
        if token_size(tables, token) == word.size and not memcmp(token_text(tables, token), word.text, word.size):
            return token
        place += 1


cdef size_t collect_misses(Scratch* scratch, size_t count) noexcept nogil:
    """Resolves the deferred words that need no merge. Lists the others in `scratch.misses`, and counts them."""
    cdef Window* window = &scratch.window
    cdef const Marker* marker = window.next_marker
    cdef uint32_t* room = <uint32_t*>scratch.found.data
    cdef uint32_t* twin
    cdef Word* word
    cdef Word* earlier
    cdef size_t i, index, position, misses = 0, repeated = 0
    for i in range(count):
        word = scratch.deferred + i
        word.ids = room
        if word.slot != NULL and read_slot(scratch.cache.shared, word):
            room += word.count
            continue
        word.count = 0
        position = word.text - window.text.data
        if position == marker.position:
            room[0], word.count = marker.id, marker.count
            room += 1
            marker += 1
            continue
        if window.run_ids != NULL and word.text[0] == BARRIER:
            room[0], word.count = window.run_ids[word.size], 1
            room += 1
            continue
        if scratch.tables.unreachable != NULL:
            # These bytes are one unreachable token as a whole word, but several tokens as a part cut out
            # of a longer word. Both would have the same cache key, so neither is cached.
            room[0] = unreachable_token(scratch.tables, word)
            if room[0] != NO_ID:
                word.key.high = 0
                if bit_at(window.starts, position) and bit_at(window.starts, position + word.size):
                    word.count = 1
                    room += 1
                    continue
        twin = scratch.twins + (word.hash & 1023)
        index = twin[0] ^ (word.hash & TWIN_TAG)
        if index < misses:
            earlier = scratch.misses[index]
            if earlier.key.low == word.key.low and earlier.key.high == word.key.high and earlier.size == word.size:
                if word.size < 16 and word.key.high or not memcmp(earlier.text, word.text, word.size):
                    word.source = earlier
                    if index >= repeated:  # these go first, so that a full cache takes them before the others
                        scratch.misses[index], scratch.misses[repeated] = scratch.misses[repeated], earlier
                        twin[0], repeated = repeated | (word.hash & TWIN_TAG), repeated + 1
                    continue
        twin[0] = misses | (word.hash & TWIN_TAG)
        scratch.misses[misses] = word
        misses += 1
        room += word.size
    return misses


cdef inline uint32_t* unstage(uint32_t* out, const uint32_t* staged, size_t count) noexcept nogil:
    """Copies ids, masking off the slots' spare bytes. It writes past the end, into the padding."""
    cdef size_t i = 0, j
    while True:
        for j in range(4):
            copy8(out + i + 8 * j, staged + i + 8 * j, ID_MASK)
        i += 32
        if i >= count:
            return out + count


cdef size_t splice(Scratch* scratch, size_t count, size_t staged) noexcept nogil:
    """Appends the batch to the output, and returns the count of barriers in it."""
    cdef uint32_t* first = <uint32_t*>scratch.output.data
    cdef uint32_t* out = first + scratch.output.size // 4
    cdef Marker* marker = scratch.window.next_marker
    cdef const uint8_t* text = scratch.window.text.data
    cdef const Word* word
    cdef size_t i, done = 0, barriers
    for i in range(count):
        word = scratch.deferred + i
        out = unstage(out, scratch.staged + done, word.place - done)
        done = word.place
        copy_wide(out, word.source.ids, 4ULL * word.source.count)
        out += word.source.count
        if word.text == text + marker.position:
            if marker.end != NULL:
                marker.end[0] = out - first
            marker += 1
    scratch.output.size = 4 * (unstage(out, scratch.staged + done, staged - done) - first)
    barriers = marker - scratch.window.next_marker
    scratch.window.next_marker = marker
    return barriers


cdef Status encode_batch(Scratch* scratch) noexcept nogil:
    """Encodes the next words of a window that has been split and cut."""
    cdef CacheView* cache = &scratch.cache
    cdef size_t words = read_edges(&scratch.window, scratch.edges), staged, deferred, misses, i
    cdef size_t most = 4ULL * (scratch.edges[words] - scratch.edges[0])
    cdef const Word* word
    if not (reserve(&scratch.output, most) and reserve(&scratch.found, most)):
        return NO_MEMORY
    while True:
        open_view(cache)
        begin_racy_reads()
        deferred = probe(scratch, words, &staged)
        locate(cache, scratch.deferred, deferred)
        misses = collect_misses(scratch, deferred)
        end_racy_reads()
        if likely(view_held(cache)):
            break
    cache.batches += 1
    if counts_heat(cache):
        for i in range(deferred):
            word = scratch.deferred + i
            if word.slot != NULL and word.count and word.key.high:
                promote(cache, word)
    cdef Status status = merge(scratch, scratch.misses, misses) if misses else OK
    if status != OK:
        return status
    for i in range(misses if cache.shared.largest else 0):
        if cacheable(scratch.misses[i]) and scratch.misses[i].key.high:
            open_view(cache)  # a write to a table that has been outgrown would bring its pages back
            remember(cache, scratch.misses[i])
    if counts_heat(cache):
        begin_racy_reads()
        warm_hits(scratch, words)
        end_racy_reads()
    cache.words += words - splice(scratch, deferred, staged)
    cache.misses += misses
    return OK

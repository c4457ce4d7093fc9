# Stage 5: a batch of words is looked up in the cache. Whatever is not a plain hit is deferred.

cdef enum:
    AHEAD = 32  # words between a line's prefetch and its use; a power of two

cdef uint8_t BIT_PLACES[256][8]  # the positions of a byte's set bits


cdef void prepare_edges() noexcept nogil:
    cdef int byte, place
    for byte in range(256):
        for place in range(8):
            if byte >> place & 1:
                BIT_PLACES[byte][count_bits(byte & ((1 << place) - 1))] = place


cdef inline size_t read_edges(Window* window, uint32_t* edges) noexcept nogil:
    """Lists the edges of the next batch's words, and returns the count of words."""
    cdef size_t block = window.next_block, last = window.text.size >> 6
    cdef uint32_t* out = edges + (block != 0)  # the first block has the first edge as a bit
    cdef uint64_t bits
    cdef int i
    edges[0] = window.position
    while block <= last and out - edges <= BATCH_WORDS:
        bits = window.starts[block] | window.cuts[block]
        for i in range(8):
            widen8(out, BIT_PLACES[bits & 255], 64 * block + 8 * i)
            out += count_bits(bits & 255)
            bits >>= 8
        block += 1
    window.next_block, window.position = block, (out - 1)[0]
    return out - edges - 1


cdef inline Line* aim(const Cache* cache, const uint8_t* text, const uint32_t* edge, Key* key) noexcept nogil:
    key_pack(key, text + edge[0], KEY_MASKS[min(edge[1] - edge[0], 16U)])
    cdef Line* line = cache.lines + (key_hash(key) & cache.line_mask)
    prefetch(line)
    return line


cdef inline size_t probe(Scratch* scratch, size_t count, bint heating, size_t* staged) noexcept nogil:
    """Writes the hits' ids to `scratch.staged`, and returns the count of deferred words."""
    cdef Key keys[AHEAD]
    cdef Line* lines[AHEAD]
    cdef Cache cache = scratch.cache
    cdef const uint8_t* text = scratch.window.text.data
    cdef const uint32_t* edges = scratch.edges
    cdef uint8_t* out = <uint8_t*>scratch.staged
    cdef Word* deferred = scratch.deferred
    cdef uint32_t* slot
    cdef size_t i, turn
    cdef unsigned match
    for i in range(min(count, <size_t>AHEAD)):
        lines[i] = aim(&cache, text, edges + i, keys + i)
    for i in range(count):
        turn = i & (AHEAD - 1)
        match = key_match(lines[turn].keys, keys + turn)
        if likely(match != 0):
            slot = lines[turn].ids[0] + (match & 4)
            memcpy(out, slot, 16)
            out += (<const uint8_t*>slot)[COUNT_BYTE]
            if heating:
                warm(slot)
        else:
            prefetch(other_line(lines[turn]))
            deferred.key, deferred.text, deferred.size = keys[turn], text + edges[i], edges[i + 1] - edges[i]
            deferred.place = <uint32_t*>out - scratch.staged
            deferred += 1
        if likely(i + AHEAD < count):
            lines[turn] = aim(&cache, text, edges + i + AHEAD, keys + turn)
    staged[0] = <uint32_t*>out - scratch.staged
    return deferred - scratch.deferred

# Stage 5: a batch of words is looked up in the cache. Whatever is not a plain hit is deferred.

cdef enum:
    ROUND = 256  # words whose cache lines are prefetched together; few enough that they stay in L1
    STEP = 4  # the unroll factor

cdef struct Skip:
    size_t index
    uint8_t* place

cdef uint8_t BIT_PLACES[256][8]  # the positions of a byte's set bits


cdef void prepare_edges() noexcept nogil:
    cdef int byte, place
    for byte in range(256):
        for place in range(8):
            if byte >> place & 1:
                BIT_PLACES[byte][count_bits(byte & ((1 << place) - 1))] = place


cdef size_t read_edges(Window* window, uint32_t* edges) noexcept nogil:
    """Lists the edges of the next batch's words, and returns the count of words."""
    cdef size_t block = window.next_block, last = window.text.size >> 6
    cdef uint32_t* out = edges + (block != 0)  # the first block has the first edge as a bit
    cdef uint64_t bits
    cdef int i
    edges[0] = window.position
    while block <= last and out - edges <= BATCH_WORDS:
        bits = window.starts[block] | window.cuts[block]
        for i in range(8):
            widen8(out, BIT_PLACES[bits & 255], 64 * block, 8 * i)
            out += count_bits(bits & 255)
            bits >>= 8
        block += 1
    window.next_block, window.position = block, (out - 1)[0]
    return out - edges - 1


cdef void pack_keys(Key* keys, const uint8_t* text, const uint32_t* edges, size_t count) noexcept nogil:
    cdef uint32_t masks[ROUND]
    cdef const uint8_t* by_size = <const uint8_t*>KEY_MASKS
    cdef size_t i, j
    for i in range((count + 7) & ~7ULL):
        masks[i] = 16 * min(edges[i + 1] - edges[i], 16U)
    for i in range((count + STEP - 1) // STEP):
        for j in range(<size_t>STEP):
            key_pack(keys + STEP * i + j, text + edges[STEP * i + j], by_size + masks[STEP * i + j])


cdef void fetch_lines(Line** lines, const Cache* shared, const Key* keys, size_t count) noexcept nogil:
    cdef Cache cache = shared[0]
    cdef Line* line
    cdef size_t i, j
    for i in range((count + STEP - 1) // STEP):
        for j in range(<size_t>STEP):
            line = lines[STEP * i + j] = home_of(&cache, key_hash(keys + STEP * i + j))
            prefetch(line)


cdef inline uint8_t* emit(Line** lines, const Key* keys, size_t i, uint8_t* out, Skip** skips) noexcept nogil:
    cdef size_t offset = key_match(lines[i].keys, keys + i)
    cdef const uint8_t* slot = <const uint8_t*>lines[i] + offset
    if unlikely(offset == 0):
        skips[0][0] = Skip(i, out)
        skips[0] += 1
        return out
    offset = slot[COUNT_BYTE]
    memcpy(out, slot, 16)
    return out + offset


cdef Skip* emit_hits(Line** lines, const Key* keys, size_t count, uint8_t** staged, Skip* skips) noexcept nogil:
    cdef uint8_t* out = staged[0]
    cdef size_t i = 0, j
    while i + STEP <= count:
        for j in range(<size_t>STEP):
            out = emit(lines, keys, i + j, out, &skips)
        i += STEP
    for j in range(i, count):
        out = emit(lines, keys, j, out, &skips)
    staged[0] = out
    return skips


cdef void warm_hits(Line** lines, const Key* keys, size_t count) noexcept nogil:
    cdef size_t i, offset
    for i in range(count):
        offset = key_match(lines[i].keys, keys + i)
        if offset:
            warm(<uint32_t*>(<uint8_t*>lines[i] + offset))


cdef size_t probe(Scratch* scratch, size_t words, bint heating, size_t* staged) noexcept nogil:
    """Writes the hits' ids to `scratch.staged`, and returns the count of deferred words.

    Three short loops are faster than one, whose long dependency chain from text to ids would stall the CPU.
    """
    cdef Key keys[ROUND]
    cdef Line* lines[ROUND]
    cdef Skip skips[ROUND]
    cdef const uint8_t* text = scratch.window.text.data
    cdef uint32_t* edges = scratch.edges
    cdef uint8_t* out = <uint8_t*>scratch.staged
    cdef Word* word = scratch.deferred
    cdef size_t count, i
    cdef Skip skipped
    for i in range(8):  # empty words fill the last step
        edges[words + 1 + i] = edges[words]
    while words:
        count = min(words, <size_t>ROUND)
        pack_keys(keys, text, edges, count)
        fetch_lines(lines, &scratch.cache, keys, count)
        for skipped in skips[: emit_hits(lines, keys, count, &out, skips) - skips]:
            i = skipped.index
            word.key, word.text, word.size = keys[i], text + edges[i], edges[i + 1] - edges[i]
            word.place = <uint32_t*>skipped.place - scratch.staged
            word += 1
        if heating:
            warm_hits(lines, keys, count)
        edges += count
        words -= count
    staged[0] = <uint32_t*>out - scratch.staged
    return word - scratch.deferred

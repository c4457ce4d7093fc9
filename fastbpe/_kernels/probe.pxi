# Stage 5: a batch of words is looked up in the cache. Whatever is not a plain hit is deferred.

cdef enum:
    STEP = 8  # words that move through the pipeline together
    AHEAD = 64  # words between the prefetch of a line and its use: enough to cover a read from memory
    BEHIND = 32  # words between the reading of a line and the staging of its ids
    IN_FLIGHT = 2 * AHEAD

# The words in flight, each at its index modulo IN_FLIGHT.
cdef struct Pipeline:
    LineStart start
    Key keys[IN_FLIGHT]
    uint8_t found[IN_FLIGHT][16]  # a slot's ids, or zeros
    uint32_t homes[IN_FLIGHT]  # offsets in the table
    uint16_t places[BATCH_ROOM]  # for every word of the batch: the bytes staged before it

cdef uint8_t BIT_PLACES[256][8]  # the positions of a byte's set bits


cdef void prepare_probe() noexcept nogil:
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


cdef inline void pack_keys(Pipeline* pipeline, size_t first, const uint8_t* text, const uint32_t* edges) noexcept nogil:
    key_pack8(pipeline.keys + first % IN_FLIGHT, text, edges + first, <const uint8_t*>KEY_MASKS)


cdef inline uint32_t fetch_line(const Key* key, const CacheView* view) noexcept nogil:
    cdef uint32_t home = key_hash(key.low, key.high) & view.line_mask
    prefetch(<const uint8_t*>view.lines + home)
    return home


cdef inline void read_lines(Pipeline* pipeline, size_t first, const CacheView* view, bint fetch) noexcept nogil:
    """With `fetch`, it also prefetches for the words that are AHEAD."""
    cdef size_t now = first % IN_FLIGHT, later = (first + AHEAD) % IN_FLIGHT, i
    cdef const Key* keys = pipeline.keys + now
    cdef const Key* later_keys = pipeline.keys + later
    cdef uint8_t* found = pipeline.found[now]
    for i in range(<size_t>STEP):
        if fetch:
            pipeline.homes[later + i] = fetch_line(later_keys + i, view)
        copy_hit(found + 16 * i, <const uint8_t*>view.lines + pipeline.homes[now + i], keys + i)


cdef inline size_t stage_hits(Pipeline* pipeline, size_t first, uint8_t* staged, size_t size) noexcept nogil:
    """Adds a step's ids to `size` staged bytes."""
    cdef const uint8_t* found = pipeline.found[first % IN_FLIGHT]
    cdef size_t i, more
    for i in range(<size_t>STEP):
        pipeline.places[first + i], more = size, found[16 * i + COUNT_BYTE]
        memcpy(staged + size, found + 16 * i, 16)
        size += more
    return size


cdef inline size_t defer_rest(Scratch* scratch, const uint16_t* places, size_t words) noexcept nogil:
    """Lists the words that staged no ids."""
    cdef const uint32_t* edges = scratch.edges
    cdef Word* word = scratch.deferred
    cdef uint8_t sizes[64]
    cdef uint64_t missing
    cdef size_t first = 0, i
    while first < words:
        for i in range(64):
            sizes[i] = places[first + i + 1] - places[first + i]
        missing = mask_equal(sizes, 0) & (~0ULL >> (64 - min(words - first, 64U)))
        while missing:
            i = first + lowest_bit(missing)
            missing &= missing - 1
            word.text, word.size = scratch.window.text.data + edges[i], edges[i + 1] - edges[i]
            word.place = places[i] // 4
            key_pack(&word.key, word.text, KEY_MASKS[min(word.size, 16U)])
            word += 1
        first += 64
    return word - scratch.deferred


cdef size_t probe(Scratch* scratch, size_t words, size_t* staged) noexcept nogil:
    """Writes the hits' ids to `scratch.staged`, and returns the count of deferred words.

    Packing, fetching, reading and staging work on different words in each turn of the loop. So no instruction
    waits for the one before it, and the prefetches are spread evenly. Staging lags because a store whose address
    is still unknown holds up later loads. No branch depends on whether a word hits.
    """
    cdef Pipeline pipeline
    cdef CacheView view = scratch.cache  # a copy that no store can alias stays in registers
    cdef const uint8_t* text = scratch.window.text.data
    cdef uint32_t* edges = scratch.edges
    cdef uint8_t* out = <uint8_t*>scratch.staged
    cdef size_t fetched = 0, read = 0, done = 0, size = 0, i
    for i in range(<size_t>(2 * STEP)):  # empty words fill the last step
        edges[words + 1 + i] = edges[words]
    pack_keys(&pipeline, 0, text, edges)
    while fetched < min(words, <size_t>AHEAD):
        pack_keys(&pipeline, fetched + STEP, text, edges)
        for i in range(<size_t>STEP):
            pipeline.homes[fetched + i] = fetch_line(pipeline.keys + fetched + i, &view)
        fetched += STEP
    while read + AHEAD < words:
        pack_keys(&pipeline, read + AHEAD + STEP, text, edges)
        read_lines(&pipeline, read, &view, True)
        read += STEP
        if read > BEHIND:
            size = stage_hits(&pipeline, done, out, size)
            done += STEP
    while read < words:
        read_lines(&pipeline, read, &view, False)
        read += STEP
    while done < words:
        size = stage_hits(&pipeline, done, out, size)
        done += STEP
    pipeline.places[done] = size
    staged[0] = pipeline.places[words] // 4
    return defer_rest(scratch, pipeline.places, words)

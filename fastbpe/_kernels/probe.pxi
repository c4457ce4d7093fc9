# Stage 5: a batch of words is looked up in the cache. Whatever is not a plain hit is deferred.

cdef enum:
    STEP = 8  # words that move through the pipeline together
    AHEAD = 64  # words between the prefetch of a line and its use: enough to cover a read from memory
    IN_FLIGHT = 2 * AHEAD

# The words in flight, each at its index modulo IN_FLIGHT.
cdef struct Pipeline:
    Key keys[IN_FLIGHT]
    Line* lines[IN_FLIGHT]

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
    cdef Key* keys = pipeline.keys + first % IN_FLIGHT
    cdef uint32_t masks[STEP]
    cdef size_t i
    edges += first
    for i in range(<size_t>STEP):
        masks[i] = 16 * min(edges[i + 1] - edges[i], 16U)
    for i in range(<size_t>STEP):
        key_pack(keys + i, text + edges[i], <const uint8_t*>KEY_MASKS + masks[i])


cdef inline void fetch_lines(Pipeline* pipeline, size_t first, const CacheView* view) noexcept nogil:
    cdef const Key* keys = pipeline.keys + first % IN_FLIGHT
    cdef Line** lines = pipeline.lines + first % IN_FLIGHT
    cdef Line* line
    cdef size_t i
    for i in range(<size_t>STEP):
        line = lines[i] = home_of(view, key_hash(keys[i].low, keys[i].high))
        prefetch(line)


cdef inline uint8_t* emit_hits(const Pipeline* pipeline, size_t first, uint8_t* out, Word** deferred) noexcept nogil:
    cdef const Key* keys = pipeline.keys + first % IN_FLIGHT
    cdef Line** lines = <Line**>pipeline.lines + first % IN_FLIGHT
    cdef const uint8_t* slot
    cdef size_t i, offset
    for i in range(<size_t>STEP):
        offset = key_match(lines[i].keys, keys + i)
        slot = <const uint8_t*>lines[i] + offset
        if unlikely(offset == 0):
            deferred[0].key, deferred[0].size, deferred[0].ids = keys[i], first + i, <uint32_t*>out
            deferred[0] += 1
        else:
            offset = slot[COUNT_BYTE]
            memcpy(out, slot, 16)
            out += offset
    return out


cdef size_t probe(Scratch* scratch, size_t words, size_t* staged) noexcept nogil:
    """Writes the hits' ids to `scratch.staged`, and returns the count of deferred words.

    The three stages work on different words in each turn of the loop. So no instruction waits for the one
    before it, and the prefetches are spread evenly.
    """
    cdef Pipeline pipeline
    cdef CacheView view = scratch.cache  # a copy that no store can alias stays in registers
    cdef const uint8_t* text = scratch.window.text.data
    cdef uint32_t* edges = scratch.edges
    cdef uint8_t* out = <uint8_t*>scratch.staged
    cdef Word* word = scratch.deferred
    cdef size_t end = (words + STEP - 1) & -STEP, fetched = 0, emitted = 0, i
    for i in range(<size_t>(2 * STEP)):  # empty words fill the last step
        edges[words + 1 + i] = edges[words]
    pack_keys(&pipeline, 0, text, edges)
    while fetched < min(end, <size_t>AHEAD):
        pack_keys(&pipeline, fetched + STEP, text, edges)
        fetch_lines(&pipeline, fetched, &view)
        fetched += STEP
    while emitted < end:
        if fetched < end:
            pack_keys(&pipeline, fetched + STEP, text, edges)
            fetch_lines(&pipeline, fetched, &view)
            fetched += STEP
        out = emit_hits(&pipeline, emitted, out, &word)
        emitted += STEP
    staged[0] = <uint32_t*>out - scratch.staged
    cdef size_t count = word - scratch.deferred - (end - words)
    for i in range(count):
        word = scratch.deferred + i
        word.text, word.size = text + edges[word.size], edges[word.size + 1] - edges[word.size]
        word.place = word.ids - scratch.staged
    return count

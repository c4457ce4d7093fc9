# Stage 5 for AVX-512: as probe.pxi, but 16 words at a time, and with no branch that depends on the text.
#
# The look-ups only note which ids they found, in four bits a word. The deferred words are listed from those bits:
#
#   words     " the"   " zyx"   " dogs"  " a"
#   found     1 0 0 0  0 0 0 0  1 1 0 0  1 0 0 0     one id, a miss, two ids, one id
#   missing   0 . . .  1 . . .  0 . . .  0 . . .     its place among the staged ids is the count of bits before it

from fastbpe._kernels.simd_wide cimport copy_hits16, key_pack16, list_bits

cdef enum:
    STEP = 16
    AHEAD = 64  # words between the prefetch of a line and its use: enough to cover a read from memory
    IN_FLIGHT = 2 * AHEAD
    STEPS = BATCH_ROOM // STEP

# The words in flight, each at its index modulo IN_FLIGHT.
cdef struct Pipeline:
    Key keys[IN_FLIGHT]
    uint32_t homes[IN_FLIGHT]  # offsets in the table

# What each step found.
cdef struct Findings:
    uint64_t found[STEPS]
    uint32_t places[STEPS]  # the count of ids before the step


cdef void prepare_probe() noexcept nogil:
    """This probe needs no tables."""


cdef size_t read_edges(Window* window, uint32_t* edges) noexcept nogil:
    """Lists the edges of the next batch's words, and returns the count of words."""
    cdef size_t block = window.next_block, last = window.text.size >> 6
    cdef uint32_t* out = edges + (block != 0)  # the first block has the first edge as a bit
    cdef uint64_t bits
    edges[0] = window.position
    while block <= last and out - edges <= BATCH_WORDS:
        bits = window.starts[block] | window.cuts[block]
        if likely(count_bits(bits) <= 32):
            list_bits(out, bits, 64 * block, 32)
        else:
            list_bits(out, bits, 64 * block, 64)
        out += count_bits(bits)
        block += 1
    window.next_block, window.position = block, (out - 1)[0]
    return out - edges - 1


cdef inline void pack_keys(
    Pipeline* pipeline, size_t first, const uint8_t* text, const uint32_t* edges, const CacheView* view
) noexcept nogil:
    cdef size_t at = first % IN_FLIGHT
    key_pack16(pipeline.keys + at, pipeline.homes + at, text, edges + first, view.line_mask)


cdef inline void fetch_lines(const Pipeline* pipeline, size_t first, const CacheView* view) noexcept nogil:
    cdef const uint32_t* homes = pipeline.homes + first % IN_FLIGHT
    cdef size_t i
    for i in range(<size_t>STEP):
        prefetch(<const uint8_t*>view.lines + homes[i])


cdef inline size_t defer_rest(Scratch* scratch, const Findings* findings, size_t words) noexcept nogil:
    cdef uint32_t bits[BATCH_ROOM]  # of each word that has no ids, the position of its first bit
    cdef const uint32_t* edges = scratch.edges
    cdef size_t steps = (words + STEP - 1) // STEP, count = 0, step, index, i
    cdef uint64_t missing
    cdef Word* word
    for step in range(steps):
        missing = ~findings.found[step] & 0x1111111111111111ULL
        list_bits(bits + count, missing, 64 * step, 16)
        count += count_bits(missing)
    count -= steps * STEP - words
    for i in range(count):
        word, step, index = scratch.deferred + i, bits[i] // 64, bits[i] // 4
        word.text, word.size = scratch.window.text.data + edges[index], edges[index + 1] - edges[index]
        word.place = findings.places[step] + count_bits(findings.found[step] & (bit(bits[i]) - 1))
        key_pack(&word.key, word.text, KEY_MASKS[min(word.size, 16U)])
    return count


cdef size_t probe(Scratch* scratch, size_t words, size_t* staged) noexcept nogil:
    """Writes the hits' ids to `scratch.staged`, and returns the count of deferred words."""
    cdef Pipeline pipeline
    cdef Findings findings
    cdef CacheView view = scratch.cache  # a copy that no store can alias stays in registers
    cdef const uint8_t* text = scratch.window.text.data
    cdef uint32_t* edges = scratch.edges
    cdef size_t fetched = 0, emitted = 0, count = 0, at, i
    cdef uint64_t found
    for i in range(<size_t>(2 * STEP)):  # empty words fill the last step
        edges[words + 1 + i] = edges[words]
    pack_keys(&pipeline, 0, text, edges, &view)
    while fetched < min(words, <size_t>AHEAD):
        pack_keys(&pipeline, fetched + STEP, text, edges, &view)
        fetch_lines(&pipeline, fetched, &view)
        fetched += STEP
    while emitted < words:
        if fetched < words:
            pack_keys(&pipeline, fetched + STEP, text, edges, &view)
            fetch_lines(&pipeline, fetched, &view)
            fetched += STEP
        at = emitted % IN_FLIGHT
        found = copy_hits16(scratch.staged + count, pipeline.keys + at, view.lines, pipeline.homes + at)
        findings.found[emitted // STEP], findings.places[emitted // STEP] = found, count
        count += count_bits(found)
        emitted += STEP
    staged[0] = count
    return defer_rest(scratch, &findings, words)

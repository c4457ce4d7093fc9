# The merge of many short words side by side.
#
# Each merge in a word depends on the table look-ups of the one before, so a single word would wait on memory.
# Instead each word has a lane. Every lane does one merge and prefetches its next look-ups; then all look-ups
# are done together, and their cache misses overlap.

cdef struct Lane:
    LineStart start
    uint32_t ranks[LANE_WIDTH + 16]  # rank << 6 | position, so the minimum is the best pair, leftmost on ties
    uint32_t symbols[LANE_WIDTH]
    uint64_t alive  # a bit for each position that still starts a symbol
    size_t width  # ranks that are in use
    Word* word

cdef struct Lookup:
    const Bucket* bucket
    uint32_t* rank  # where to store the result
    uint32_t tag
    uint32_t position


cdef inline void queue_lookup(
    const Tables* tables, Lookup* lookup, Lane* lane, size_t position, uint32_t left, uint32_t right
) noexcept nogil:
    cdef uint64_t hash = pair_hash(tables, left, right)
    lookup[0] = Lookup(bucket_of(tables, hash), &lane.ranks[position], <uint32_t>hash, position)
    prefetch(lookup.bucket)


cdef inline Lookup* open_lane(const Tables* tables, Lane* lane, Lookup* queued) noexcept nogil:
    cdef const uint8_t* text = lane.word.text
    cdef size_t count = lane.word.size, i
    cdef uint32_t symbol, seen = NO_ID  # the union of the symbols' bits
    # Whole characters spare merges, but pairs of bytes have a direct table. That wins if most of a word is ASCII.
    cdef size_t wide = count_bits(mask_flag(text, 0x80) << (64 - count))
    if tables.char_ids == NULL and (tables.wholes == NULL or 2 * wide <= count):
        seen = lane.symbols[count - 1] = tables.byte_ids[text[count - 1]]
        for i in range(count - 1):
            symbol = lane.symbols[i] = tables.byte_ids[text[i]]
            seen |= symbol
            lane.ranks[i] = rank_of(tables, tables.byte_pairs[<uint16_t>load64(text + i)]) << 6 | i
    if seen == NO_ID:
        count = first_symbols(tables, text, count, lane.symbols)
        for i in range(1, count):
            queue_lookup(tables, queued, lane, i - 1, lane.symbols[i - 1], lane.symbols[i])
            queued += 1
    lane.width = count - (count != 0)
    memset(lane.ranks + lane.width, 0xFF, 64)
    lane.alive = 2 * bit(lane.width) - 1 if count else 0
    return queued


cdef inline void close_lane(const Lane* lane) noexcept nogil:
    cdef uint32_t* out = lane.word.ids
    cdef uint64_t alive = lane.alive
    lane.word.count = count_bits(alive)
    while alive:
        out[0] = lane.symbols[lowest_bit(alive)]
        out += 1
        alive &= alive - 1


cdef inline Lookup* merge_best(const Tables* tables, Lane* lane, uint32_t best, Lookup* queued) noexcept nogil:
    cdef uint32_t token = best >> 6
    cdef size_t here = best & 63
    cdef uint64_t later = lane.alive & (~1ULL << here), earlier = lane.alive & (bit(here) - 1)
    cdef size_t right = <unsigned>lowest_bit(later), before = 63 ^ <unsigned>leading_zeros(earlier | 1)
    if tables.ranks != NULL:
        token = merged(tables, lane.symbols[here], lane.symbols[right])
    lane.symbols[here] = token
    lane.ranks[here] = lane.ranks[right] = ~0U
    lane.alive ^= later & -later
    later &= later - 1
    # To avoid a branch at the ends of the word, a look-up of the pair (0, 0) is written there but not counted.
    cdef uint32_t real = -<uint32_t>(earlier != 0)
    queue_lookup(tables, queued, lane, before, lane.symbols[before] & real, token & real)
    queued += earlier != 0
    real = -<uint32_t>(later != 0)
    queue_lookup(tables, queued, lane, here, token & real, lane.symbols[lowest_bit(later | 1ULL << 63)] & real)
    return queued + (later != 0)


cdef inline void merge_lanes(const Tables* shared, Word** words, size_t count, bint has_ranks) noexcept nogil:
    cdef Tables copy = shared[0]  # one that no store can alias stays in registers
    cdef const Tables* tables = &copy
    if not has_ranks:  # a constant, so the compiler drops every test of `ranks`
        copy.ranks = NULL
    cdef Lane lanes[LANES]
    cdef Lane* running[LANES]
    cdef uint32_t best[LANES]
    cdef Lookup lookups[LANES * LANE_WIDTH]
    cdef Lookup* queued
    cdef Lookup* lookup
    cdef size_t taken = 0, opened, left, kept, i
    while taken < count:
        queued = lookups
        opened = 0
        while taken < count and opened < LANES:
            if words[taken].size <= LANE_WIDTH:
                running[opened], lanes[opened].word = lanes + opened, words[taken]
                queued = open_lane(tables, lanes + opened, queued)
                opened += 1
            taken += 1
        left = opened
        while left:
            lookup = lookups
            while lookup < queued:
                lookup.rank[0] = rank_of(tables, find_tag(lookup.bucket, lookup.tag)) << 6 | lookup.position
                lookup += 1
            kept = 0
            for i in range(left):
                running[kept] = running[i]
                best[kept] = least(running[i].ranks, running[i].width)
                kept += best[kept] >> 6 != NO_ID
            queued = lookups
            left = kept
            for i in range(left):
                queued = merge_best(tables, running[i], best[i], queued)
        for i in range(opened):
            close_lane(lanes + i)


cdef Status merge(Scratch* scratch, Word** words, size_t count) noexcept nogil:
    """Fills in the ids of words that are not empty."""
    cdef const Tables* tables = scratch.tables
    cdef Status status
    cdef size_t i
    if unlikely(tables.sequences != NULL):
        return tables.merge_sequences(scratch, words, count)
    if tables.ranks == NULL:
        merge_lanes(tables, words, count, False)
    else:
        merge_lanes(tables, words, count, True)
    for i in range(count):
        if unlikely(words[i].size > LANE_WIDTH):
            status = merge_long(scratch, words[i])
            if status != OK:
                return status
    return OK

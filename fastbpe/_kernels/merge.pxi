# The merge of many short words side by side.
#
# One word's merges are a chain: each waits for the table look-ups of the one before. So every word takes
# one step in turn and asks for its look-ups, and these are answered together, their cache misses overlapping.

cdef struct Lane:
    uint64_t alive  # a bit for each position that still starts a symbol
    uint32_t* ranks  # rank << 6 | position of the pair that starts there, so the least is the leftmost best
    size_t width  # of `ranks`, a multiple of 16; the symbols follow them
    Word* word

cdef struct Question:
    const Bucket* bucket
    uint32_t tag
    uint32_t index  # of the rank that the answer becomes, << 6 | its position

cdef struct Lanes:
    uint32_t numbers[LANES * 2 * LANE_WIDTH + 16]
    Lane lanes[LANES]
    Question questions[LANES * LANE_WIDTH]


cdef inline void ask(
    const Tables* tables, Question* question, uint32_t left, uint32_t right, uint32_t index
) noexcept nogil:
    cdef uint64_t hash = pair_hash(tables, left, right)
    question.bucket, question.tag, question.index = bucket_of(tables, hash), <uint32_t>hash, index
    prefetch(question.bucket)


cdef inline void clear_ranks(Lane* lane) noexcept nogil:
    cdef size_t i
    for i in range(<size_t>LANE_WIDTH // 16):
        if i == 0 or 16 * i < lane.width:
            memset(lane.ranks + 16 * i, 0xFF, 64)


cdef inline Question* open_lane(
    const Tables* tables, Lane* lane, uint32_t base, Question* question
) noexcept nogil:
    cdef const uint8_t* text = lane.word.text
    cdef size_t count = lane.word.size, i
    cdef uint32_t* ranks = lane.ranks
    cdef uint32_t* symbols = ranks + lane.width
    cdef uint32_t seen = NO_ID  # the union of the symbols' bits
    clear_ranks(lane)
    if tables.char_ids == NULL:
        seen = symbols[count - 1] = tables.byte_ids[text[count - 1]]
        for i in range(count - 1):
            symbols[i] = tables.byte_ids[text[i]]
            seen |= symbols[i]
            ranks[i] = rank_of(tables, tables.byte_pairs[text[i] | text[i + 1] << 8]) << 6 | i
    if seen == NO_ID:
        clear_ranks(lane)
        count = first_symbols(tables, text, count, symbols)
        for i in range(1, count):
            ask(tables, question, symbols[i - 1], symbols[i], (base + i - 1) << 6 | (i - 1))
            question += 1
    lane.alive = 2 * bit(count - 1) - 1 if count else 0
    return question


cdef inline void close_lane(const Lane* lane) noexcept nogil:
    cdef const uint32_t* symbols = lane.ranks + lane.width
    cdef uint32_t* out = lane.word.ids
    cdef uint64_t alive = lane.alive
    lane.word.count = count_bits(alive)
    while alive:
        out[0] = symbols[lowest_bit(alive)]
        out += 1
        alive &= alive - 1


cdef inline void run_lanes(const Tables* tables, Lanes* all, size_t count, Question* asked) noexcept nogil:
    cdef Question* question
    cdef Lane lane
    cdef size_t i, kept
    cdef uint32_t best, token, here, base, before, beyond
    cdef uint64_t later, earlier
    cdef uint32_t* symbols
    while count:
        question = all.questions
        while question < asked:
            token = find_tag(question.bucket, question.tag)
            all.numbers[question.index >> 6] = rank_of(tables, token) << 6 | (question.index & 63)
            question += 1
        asked = all.questions
        kept = 0
        for i in range(count):
            lane = all.lanes[i]
            best = least(lane.ranks, lane.width)
            token, here = best >> 6, best & 63
            if token == NO_ID:
                close_lane(&lane)
                continue
            symbols = lane.ranks + lane.width
            later = lane.alive & (~1ULL << here)
            earlier = lane.alive & (bit(here) - 1)
            if tables.ranks != NULL:
                token = merged(tables, symbols[here], symbols[lowest_bit(later)])
            symbols[here] = token
            lane.ranks[here] = lane.ranks[lowest_bit(later)] = ~0U
            lane.alive ^= later & -later
            later &= later - 1
            all.lanes[kept] = lane
            kept += 1
            # At an end of the word, the question is written all the same, but not kept.
            base = lane.ranks - all.numbers
            before = 63 - leading_zeros(earlier | 1)
            ask(tables, asked, symbols[before], token, (base + before) << 6 | before)
            asked += earlier != 0
            beyond = lowest_bit(later) if later else 0
            ask(tables, asked, token, symbols[beyond], (base + here) << 6 | here)
            asked += later != 0
        count = kept


cdef inline void merge_lanes(const Tables* tables, Word** words, size_t count) noexcept nogil:
    cdef Lanes all
    cdef Question* asked
    cdef Lane* lane
    cdef size_t i = 0, used, base
    while i < count:
        asked, used, base = all.questions, 0, 0
        while i < count and used < LANES:
            if words[i].size <= LANE_WIDTH:
                lane = all.lanes + used
                lane.word, lane.ranks, lane.width = words[i], all.numbers + base, (words[i].size + 15) & ~15
                asked = open_lane(tables, lane, base, asked)
                base += 2 * lane.width
                used += 1
            i += 1
        run_lanes(tables, &all, used, asked)


cdef Status merge(Scratch* scratch, Word** words, size_t count) noexcept nogil:
    """Fills in the ids of words that are not empty."""
    cdef Tables tables = scratch.tables[0]  # a copy that no store can alias stays in registers
    cdef Status status
    cdef size_t i
    if tables.ranks == NULL:  # the same call twice: each is compiled for its case
        merge_lanes(&tables, words, count)
    else:
        merge_lanes(&tables, words, count)
    for i in range(count):
        if unlikely(words[i].size > LANE_WIDTH):
            status = merge_long(scratch, words[i])
            if status != OK:
                return status
    return OK

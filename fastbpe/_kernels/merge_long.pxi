# The merge of a word of any length, in time near to linear.
#
# A sequence of tokens is the right encoding if and only if every adjacent pair, encoded alone, gives that
# pair again. (Until a merge first crosses the boundary between two tokens, each side merges as it would
# alone, so the same merge would also happen to the pair alone.) So a word can be merged in chunks. Each chunk
# starts at a token of the previous one, the anchor. If the new chunk begins with the anchor again, every
# adjacent pair comes from one chunk, and is right. If not, the merge backs up and doubles the chunk.

cdef enum:
    WATCHED = 1 << 16  # symbols between two checks for Ctrl-C

cdef struct Chunk:
    uint64_t* tree  # a tournament over rank << 32 | position; the leaves start at `leaves`
    uint32_t* symbols
    uint32_t* nexts
    uint32_t* previous
    size_t leaves


cdef inline void set_leaf(Chunk* chunk, size_t position, uint32_t rank) noexcept nogil:
    cdef uint64_t winner = <uint64_t>rank << 32 | position
    cdef size_t node = chunk.leaves + position
    while node:
        chunk.tree[node] = winner
        winner = min(winner, chunk.tree[node ^ 1])
        node >>= 1


cdef bint merge_chunk(Scratch* scratch, Chunk* chunk, const uint32_t* symbols, size_t count) noexcept nogil:
    """Leaves the tokens as a linked list from position 0. False if memory ran out."""
    cdef const Tables* tables = scratch.tables
    cdef size_t i, left, right, beyond
    cdef uint32_t token, rank_before, rank_after
    chunk.leaves = 2ULL << (63 - leading_zeros(count | 1)) if count & (count - 1) else count
    if not reserve(&scratch.chunk, 28 * chunk.leaves):
        return False
    chunk.tree = <uint64_t*>scratch.chunk.data
    chunk.symbols = <uint32_t*>(chunk.tree + 2 * chunk.leaves)
    chunk.nexts, chunk.previous = chunk.symbols + count, chunk.symbols + 2 * count
    memcpy(chunk.symbols, symbols, 4 * count)
    for i in range(count):
        chunk.nexts[i], chunk.previous[i] = i + 1, i - 1
    for i in range(chunk.leaves):
        token = merged(tables, symbols[i], symbols[i + 1]) if i + 1 < count else <uint32_t>NO_ID
        chunk.tree[chunk.leaves + i] = <uint64_t>rank_of(tables, token) << 32 | i
    for i in range(chunk.leaves - 1, 0, -1):
        chunk.tree[i] = min(chunk.tree[2 * i], chunk.tree[2 * i + 1])
    chunk.tree[0] = 0

    while chunk.tree[1] >> 32 != NO_ID:
        left = <uint32_t>chunk.tree[1]
        right = chunk.nexts[left]
        beyond = chunk.nexts[right]
        token = chunk.tree[1] >> 32
        if tables.ranks != NULL:
            token = merged(tables, chunk.symbols[left], chunk.symbols[right])
        chunk.symbols[left], chunk.nexts[left] = token, beyond
        rank_after = NO_ID
        if beyond < count:
            chunk.previous[beyond] = left
            rank_after = rank_of(tables, merged(tables, token, chunk.symbols[beyond]))
        set_leaf(chunk, right, NO_ID)
        if left:
            rank_before = rank_of(tables, merged(tables, chunk.symbols[chunk.previous[left]], token))
            set_leaf(chunk, chunk.previous[left], rank_before)
        set_leaf(chunk, left, rank_after)
    return True


cdef Status merge_long(Scratch* scratch, Word* word) noexcept nogil:
    if not (reserve(&scratch.symbols, 4ULL * word.size) and reserve(&scratch.origins, 4ULL * word.size)):
        return NO_MEMORY
    cdef uint32_t* symbols = <uint32_t*>scratch.symbols.data
    cdef uint32_t* origins = <uint32_t*>scratch.origins.data  # of each token, its first symbol
    cdef size_t span = 256, start = 0, count = 0, size, known_start = 0, known_size = 0, i, goal, unwatched = 0
    cdef size_t steps = word.size // WATCHED if word.size >> 24 else 0
    for i in range(steps):  # a giant word's page faults take seconds, so they are taken here
        memset(symbols + i * WATCHED, 0, 4 * WATCHED)
        if is_interrupted(scratch):
            return INTERRUPTED
    cdef size_t total = first_symbols(scratch.tables, word.text, word.size, symbols)
    cdef Chunk chunk
    memset(&chunk, 0, sizeof(chunk))
    while start < total:
        unwatched += span
        if unwatched >= WATCHED:
            unwatched = 0
            if is_interrupted(scratch):
                return INTERRUPTED
        size = min(span, total - start)
        # A long run of one character is the same chunk over and over.
        if size != known_size or memcmp(symbols + start, symbols + known_start, 4 * size):
            if not merge_chunk(scratch, &chunk, symbols + start, size):
                return NO_MEMORY
            known_start, known_size = start, size
        if start and chunk.symbols[0] != word.ids[count]:
            # The span never shrinks, so all the steps back together cost less than the word again.
            goal = start - min(start, span // 2)
            span *= 2
        else:
            i = 0
            while i < size:
                word.ids[count], origins[count] = chunk.symbols[i], start + i
                count += 1
                i = chunk.nexts[i]
            if start + size == total:
                break
            count -= 1
            goal = start + size - size // 8
        while origins[count] > goal:
            count -= 1
        if start <= origins[count] < start + size // 2:  # tokens too long for this span
            span *= 2
        start = origins[count]
    word.count = count
    return OK

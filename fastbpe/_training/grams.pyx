"""The queue of candidates: the highest score first, and on ties the smallest ids."""

from fastbpe._training.checks cimport need, tick


cdef size_t spell(const Gram* grams, uint32_t gram, uint32_t* tokens) noexcept nogil:
    """Writes the tokens of a gram that is no root, and returns their count."""
    cdef size_t length = grams[gram].length, i
    for i in range(length - 1, 0, -1):
        tokens[i], gram = grams[gram].last, grams[gram].parent
    tokens[0] = gram
    return length


cdef inline uint64_t score_of(const Queue* queue, const Gram* gram) noexcept nogil:
    return gram.count * (gram.length - 1) if gram.places and gram.count >= queue.least_count else 0


cdef bint has_smaller_ids(const Gram* grams, uint32_t one, uint32_t other) noexcept nogil:
    cdef uint32_t left[MAX_WIDTH]
    cdef uint32_t right[MAX_WIDTH]
    cdef size_t left_length = spell(grams, one, left), right_length = spell(grams, other, right), i
    for i in range(min(left_length, right_length)):
        if left[i] != right[i]:
            return left[i] < right[i]
    return left_length < right_length


cdef inline bint precedes(const Gram* grams, const Entry* one, const Entry* other) noexcept nogil:
    if one.score != other.score:
        return one.score > other.score
    if one.lead != other.lead:
        return one.lead < other.lead
    return has_smaller_ids(grams, one.gram, other.gram)


cdef int offer(Queue* queue, const Gram* grams, uint32_t gram) except -1 nogil:
    """Queues a gram if it scores enough."""
    cdef uint32_t tokens[MAX_WIDTH]
    cdef Entry entry = Entry(score_of(queue, grams + gram), 0, gram)
    if entry.score < queue.floor:
        return 0
    need(&queue.entries, sizeof(Entry))
    spell(grams, gram, tokens)
    entry.lead = <uint64_t>tokens[0] << 32 | tokens[1]
    cdef Entry* heap = <Entry*>queue.entries.data
    cdef size_t place = queue.entries.size // sizeof(Entry)
    queue.entries.size += sizeof(Entry)
    while place and precedes(grams, &entry, heap + (place - 1) // 2):
        heap[place] = heap[(place - 1) // 2]
        place = (place - 1) // 2
    heap[place] = entry
    return 0


cdef inline void replace_top(Queue* queue, const Gram* grams, Entry entry) noexcept nogil:
    cdef Entry* heap = <Entry*>queue.entries.data
    cdef size_t count = queue.entries.size // sizeof(Entry), place = 0, child = 1
    while child < count:
        child += child + 1 < count and precedes(grams, heap + child + 1, heap + child)
        if not precedes(grams, heap + child, &entry):
            break
        heap[place] = heap[child]
        place, child = child, 2 * child + 1
    heap[place] = entry


cdef int refill(Queue* queue, const Gram* grams, size_t first, size_t end) except -1 nogil:
    cdef uint64_t best = 0
    cdef size_t gram
    for gram in range(first, end):
        tick(gram)
        best = max(best, score_of(queue, grams + gram))
    if not best:
        return 0
    queue.floor = best // 16 + 1
    for gram in range(first, end):
        tick(gram)
        if score_of(queue, grams + gram) >= queue.floor:
            offer(queue, grams, gram)
    return 1


cdef int settle(Queue* queue, const Gram* grams, size_t first, size_t end) except -1 nogil:
    """Brings the best of grams[first:end] to the top. 0 if none is left."""
    cdef Entry top
    cdef uint64_t score
    cdef size_t turns = 0
    while queue.entries.size:
        tick(turns)
        turns += 1
        top = (<Entry*>queue.entries.data)[0]
        score = score_of(queue, grams + top.gram)
        if score == top.score:
            return 1
        top.score = score
        if score < queue.floor:
            queue.entries.size -= sizeof(Entry)
            top = (<Entry*>(queue.entries.data + queue.entries.size))[0]
        replace_top(queue, grams, top)
    return refill(queue, grams, first, end)

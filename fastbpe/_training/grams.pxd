"""The corpus as the learner keeps it, and the queue of its candidates.

A gram is an n-gram of up to `width` tokens, and its places are the positions at which it occurs. Grams form a
trie whose roots are the tokens. Each cell (a position of the corpus) names the longest gram that starts there,
so a merge finds the counts that it lowers without a look-up. Every gram that a merge creates contains the new
token, so all its places are found in that one step, and can be stored contiguously.
"""

from libc.stdint cimport uint32_t, uint64_t

from fastbpe._training.store cimport Store

cdef enum:
    MAX_WIDTH = 16  # _vocabulary.MAX_PARTS

cdef struct Gram:
    uint64_t count
    uint64_t start  # of its places
    uint32_t places  # their count, stale ones included; 0 once the gram is merged or rejected
    uint32_t parent  # the gram without its last token; always a smaller number
    uint32_t last
    uint32_t length

cdef struct Entry:
    uint64_t score  # when it was queued; scores only fall
    uint64_t lead  # the first two tokens
    uint32_t gram

# A heap of the grams that score at least `floor`. The many rare ones wait outside until it runs empty.
cdef struct Queue:
    Store entries
    uint64_t floor
    uint64_t least_count


cdef size_t spell(const Gram* grams, uint32_t gram, uint32_t* tokens) noexcept nogil
cdef int offer(Queue* queue, const Gram* grams, uint32_t gram) except -1 nogil
cdef int settle(Queue* queue, const Gram* grams, size_t first, size_t end) except -1 nogil

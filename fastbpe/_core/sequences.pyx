"""Merges that join two or more tokens: the lowest rank first, and the leftmost on ties.

Where each merge makes a new token out of earlier ones, that is the same as applying them in turn, each from
left to right without overlaps: what a merge makes possible has a higher rank than it.
"""

import numpy as np

cimport cython
from libc.string cimport memcmp

from fastbpe._core.pages cimport Pages
from fastbpe._kernels.layout cimport INTERRUPTED, NO_MEMORY, OK, TOO_LONG, is_interrupted, reserve

from fastbpe._util.errors import UnsupportedError, VocabularyError
from fastbpe._vocabulary.model import MAX_ID, MAX_PARTS

cdef enum:
    TICK = (1 << 18) - 1  # a mask: check for Ctrl-C once in this many steps
    SHORT = 24  # up to this many tokens, a linear scan finds the best merge faster than a tournament tree

cdef uint32_t NO_RANK = 0xFFFFFFFFU

cdef struct Run:
    uint32_t* tokens
    uint32_t* nexts
    uint32_t* previous
    uint64_t* keys  # rank << 32 | position, of the best merge that starts at each position
    uint64_t* tree  # a tournament whose leaves are `keys`; NULL in a short run
    size_t count


cdef inline Edge* find_edge(const Sequences* table, uint32_t node, uint32_t token) noexcept nogil:
    """The edge, or the free entry where it would be inserted."""
    cdef size_t place = edge_hash(table, node, token) >> 3
    while table.edges[place].rank and (table.edges[place].node ^ node) | (table.edges[place].token ^ token):
        place = (place + 1) & ((1ULL << table.bits) - 1)
    return table.edges + place


cdef inline uint64_t key_at(const Sequences* table, const Run* run, size_t start) noexcept nogil:
    cdef uint32_t node = run.tokens[start], best = NO_RANK - 1
    cdef size_t position = run.nexts[start]
    cdef const Edge* edge
    while position < run.count:
        edge = find_edge(table, node, run.tokens[position])
        best = min(best, edge.rank - 1)
        if not edge.child:
            break
        node, position = edge.child, run.nexts[position]
    return <uint64_t>(best + 1) << 32 | start


cdef inline void set_key(Run* run, size_t position, uint64_t key) noexcept nogil:
    cdef size_t node = run.count + position
    run.keys[position] = key
    while run.tree != NULL and node > 1:
        node >>= 1
        run.tree[node] = min(run.tree[2 * node], run.tree[2 * node + 1])


cdef inline uint64_t best_key(const Run* run) noexcept nogil:
    if run.tree != NULL:
        return run.tree[1]
    cdef uint64_t best = run.keys[0]
    cdef size_t i
    for i in range(1, run.count):
        best = min(best, run.keys[i])
    return best


cdef inline bint stopped(const Scratch* scratch, size_t step) noexcept nogil:
    return step & TICK == TICK and is_interrupted(scratch)


cdef Status merge_run(Scratch* scratch, const Sequences* table, uint32_t* tokens, size_t* n) noexcept nogil:
    """Merges n > 0 tokens in place, and updates n."""
    cdef size_t size = n[0], i, start, end, steps = 0
    cdef uint64_t best
    cdef Outcome outcome
    cdef Run run
    if size >= NO_RANK:
        return TOO_LONG
    if not reserve(&scratch.chunk, 24 * size):
        return NO_MEMORY
    run.tokens, run.count, run.keys = tokens, size, <uint64_t*>scratch.chunk.data + size
    run.tree = <uint64_t*>scratch.chunk.data if size > SHORT else NULL
    run.nexts = <uint32_t*>(run.keys + size)
    run.previous = run.nexts + size
    for i in range(size, 0, -1):
        if stopped(scratch, i):
            return INTERRUPTED
        run.nexts[i - 1], run.previous[i - 1] = i, i - 2
        run.keys[i - 1] = key_at(table, &run, i - 1)
    if run.tree != NULL:
        for i in range(size - 1, 0, -1):
            if stopped(scratch, i):
                return INTERRUPTED
            run.tree[i] = min(run.tree[2 * i], run.tree[2 * i + 1])
    best = best_key(&run)
    while best >> 32 != NO_RANK:
        steps += 1
        if stopped(scratch, steps):
            return INTERRUPTED
        start, outcome = <uint32_t>best, table.outcomes[best >> 32]
        end = run.nexts[start]
        for _ in range(outcome.length - 1):
            set_key(&run, end, ~0ULL)
            end = run.nexts[end]
        tokens[start], run.nexts[start] = outcome.token, end
        if end < size:
            run.previous[end] = start
        for _ in range(table.width):
            set_key(&run, start, key_at(table, &run, start))
            if not start:
                break
            start = run.previous[start]
        best = best_key(&run)
    i = n[0] = 0
    while i < size:
        tokens[n[0]] = tokens[i]
        n[0] += 1
        i = run.nexts[i]
    return OK


cdef Status merge_words(Scratch* scratch, Word** words, size_t count) noexcept nogil:
    """Takes the place of the kernel's `merge`, for a model that has a token for every byte."""
    cdef const Sequences* table = <const Sequences*>scratch.tables.sequences
    cdef Status status
    cdef size_t i, j, size
    for i in range(count):
        size = words[i].size
        for j in range(size):
            words[i].ids[j] = scratch.tables.byte_ids[words[i].text[j]]
        status = merge_run(scratch, table, words[i].ids, &size)
        if status != OK:
            return status
        words[i].count = size
    return OK


@cython.final
cdef class SequenceTable:
    def __cinit__(self, merges):
        rows = np.array(merges, np.uint32, order="C")
        if rows.ndim != 2 or not 3 <= rows.shape[1] <= MAX_PARTS + 1 or len(rows) > MAX_ID:
            raise UnsupportedError(f"the limits are {MAX_ID} merges, each of 2 to {MAX_PARTS} tokens")
        lengths = (rows[:, :-1] <= MAX_ID).cumprod(axis=1).sum(axis=1)
        if (lengths < 2).any() or (rows[:, -1] > MAX_ID).any():
            raise VocabularyError("a merge needs two tokens and a result")
        cdef Sequences* table = &self.table
        table.width = lengths.max(initial=2)
        table.bits = (3 * int(lengths.sum() - len(rows)) + 255).bit_length()
        self.owners = [Pages(sizeof(Edge) << table.bits, True), Pages(8 << table.bits, True)]
        self.owners.append(Pages(sizeof(Outcome) * (len(rows) + 1), False))
        table.edges, table.seams = <Edge*>(<Pages>self.owners[0]).data, (<Pages>self.owners[1]).data
        table.outcomes = <Outcome*>(<Pages>self.owners[2]).data
        add_merges(table, rows, lengths.astype(np.uint32))


cdef int add_merges(Sequences* table, const uint32_t[:, ::1] rows, const uint32_t[::1] lengths) except -1:
    # By id, plus one: the symbols that a token made here starts and ends with.
    cdef Pages room = Pages(8 * (MAX_ID + 1), False)
    cdef uint32_t* firsts = <uint32_t*>room.data
    cdef uint32_t* lasts = firsts + <size_t>MAX_ID + 1
    cdef uint32_t nodes = MAX_ID, node, result, left, right
    cdef const uint32_t* parts
    cdef Edge* edge = NULL
    cdef Py_ssize_t row, i
    for row in range(rows.shape[0]):
        parts, result = &rows[row, 0], rows[row, rows.shape[1] - 1]
        node = parts[0]
        for i in range(1, lengths[row]):
            if i > 1:
                nodes += 1
                node = edge.child = edge.child or nodes
            edge = find_edge(table, node, parts[i])
            edge.node, edge.token, edge.rank = node, parts[i], edge.rank or NO_RANK
            left, right = lasts[parts[i - 1]] or parts[i - 1] + 1, firsts[parts[i]] or parts[i] + 1
            table.seams[edge_hash(table, left - 1, right - 1)] = True
        edge.rank = min(edge.rank, <uint32_t>row + 1)
        table.outcomes[row + 1] = Outcome(result, lengths[row])
        right = parts[lengths[row] - 1]
        firsts[result], lasts[result] = firsts[parts[0]] or parts[0] + 1, lasts[right] or right + 1
    return 0


cdef int check_results(const Tables* tables, merges) except -1:
    """Refuses a merge whose result is not its tokens joined: positions in a window are computed from token lengths."""
    cdef const uint32_t[:, ::1] rows = np.ascontiguousarray(merges, np.uint32)
    cdef const uint32_t* offsets = tables.token_offsets
    cdef Py_ssize_t last = rows.shape[1] - 1, row, i
    cdef uint32_t token, place, end, size
    cdef bint sound
    for row in range(rows.shape[0]):
        token = rows[row, last]
        sound = token < tables.size
        place, end = offsets[token * sound], offsets[(token + 1) * sound]
        for i in range(last):
            token = rows[row, i]
            if token > <uint32_t>MAX_ID:
                break
            size = offsets[token + 1] - offsets[token] if token < tables.size else 0
            if not 0 < size <= end - place or memcmp(
                tables.token_data + place, tables.token_data + offsets[token], size
            ):
                sound = False
                break
            place += size
        if not sound or place != end:
            raise VocabularyError(f"merge {row}: token {rows[row, last]} is not its parts joined")
    return 0

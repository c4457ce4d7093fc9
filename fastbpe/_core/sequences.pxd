from libc.stdint cimport uint8_t, uint32_t, uint64_t

from fastbpe._kernels.layout cimport Scratch, Status, Tables, Word


# An edge of the trie of merges. A token is its own first node; deeper nodes are numbered above all ids.
cdef struct Edge:
    uint32_t node
    uint32_t token
    uint32_t child  # 0 if no longer merge goes on from here
    uint32_t rank  # of the merge that ends here, plus one; 0 in an unused edge, NO_RANK if none does

cdef struct Outcome:
    uint32_t token
    uint32_t length

cdef struct Sequences:
    Edge* edges  # open-addressed
    int bits
    uint32_t width  # the tokens of the longest merge
    Outcome* outcomes  # by rank, plus one
    uint8_t* seams  # by the hash of two first symbols: some merge may cross between them


cdef class SequenceTable:
    cdef Sequences table
    cdef list owners


cdef int check_results(const Tables* tables, merges) except -1
cdef Status merge_run(Scratch* scratch, const Sequences* table, uint32_t* tokens, size_t* n) noexcept nogil
cdef Status merge_words(Scratch* scratch, Word** words, size_t count) noexcept nogil


cdef inline size_t edge_hash(const Sequences* table, uint32_t node, uint32_t token) noexcept nogil:
    return (<uint64_t>node << 32 | token) * 0x9E3779B97F4A7C15ULL >> (61 - table.bits)


cdef inline bint may_cross(const Sequences* table, uint32_t left, uint32_t right) noexcept nogil:
    """For tokens that no merge of the table makes. A wrong "yes" only leaves a run longer."""
    return table.seams[edge_hash(table, left, right)]

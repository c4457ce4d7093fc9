from libc.stdint cimport int32_t, uint8_t, uint32_t

from fastbpe._kernels.layout cimport Buffer, Kernel


cdef enum:
    MAX_RUN = 64

cdef enum Prefix:
    NEVER
    ALWAYS
    MISSING
    FIRST

# A trie in depth-first order, so a node's first child is the node after it.
cdef struct Node:
    int32_t sibling  # 0 for none
    uint32_t size  # of the longest token that ends here or above; 0 for none
    uint32_t id  # that token's
    uint8_t flags  # that token's
    uint8_t line  # the length of the chain of first children below this node, up to LINE

cdef struct Finder:
    Node* nodes  # NULL if there is nothing to find
    uint8_t* bytes  # each node's byte, padded, so that a whole chain is compared with the text at once
    int32_t roots[256]  # by first byte; 0 for none
    uint8_t sets[64]  # the tokens' first and second bytes, as the kernel's `find_pair` takes them

cdef struct Match:
    size_t start
    size_t end
    uint32_t id

cdef struct RuleSet:
    Finder refused
    Finder early  # tokens that are matched in the raw text
    Finder late  # `normalized` tokens, matched in what the early ones leave
    Finder besides_runs  # `late` without the runs of spaces, if the kernel can find those (see space_runs.pxi)
    size_t longest_run  # 0 if it cannot
    uint32_t run_ids[MAX_RUN + 1]  # by count of spaces
    bint searches  # one of the three has something to find
    bint words  # each text is already one word
    Prefix prefix
    const Kernel* kernel
    const uint8_t* classes
    uint8_t uncuttable[256][32]  # a bit for each two bytes between which a cut could change what is found


cdef class Rules:
    cdef RuleSet rules
    cdef tuple refused


cdef int first_refused(const RuleSet* rules, const uint8_t* text, size_t size) noexcept nogil
cdef bint find_besides_runs(const RuleSet* rules, const uint8_t* text, size_t size, Buffer* matches) noexcept nogil
cdef bint find_tokens(const RuleSet* rules, const uint8_t* text, size_t size, Buffer* matches) noexcept nogil

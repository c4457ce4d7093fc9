from libc.stdint cimport int64_t, uint8_t, uint64_t

from fastbpe._core.feed cimport Feed, Splitter
from fastbpe._core.pages cimport Pages
from fastbpe._core.rules cimport RuleSet
from fastbpe._core.texts cimport Span
from fastbpe._kernels.layout cimport Line, Scratch, Status
from fastbpe._kernels.sanitizer cimport Fence

cdef enum:
    LEAST_RING = 2048  # holds the largest entry

# The bytes that an engine's caches share.
cdef struct Budget:
    int64_t total
    int64_t spare  # taken and given back atomically
    int64_t workers

# The private memory of one thread of one call.
cdef struct Worker:
    Line least_lines[2]  # with `least_ring`, a minimal cache outside the budget. It must be page-aligned
    Fence after_lines
    uint8_t least_ring[LEAST_RING]
    Fence after_ring
    Scratch scratch
    Feed feed
    Budget* budget
    bint counting  # the output is counted, not kept
    uint64_t counted
    size_t document  # the one being read, for errors


cdef class Lease:
    cdef Pages pages
    cdef Worker* worker
    cdef Lease next  # while it is idle
    cdef uint64_t forks  # the process's fork count when it was leased; a lease from before a fork is dropped

cdef class Pool:
    cdef Budget budget
    cdef const Splitter* splitter
    cdef Lease idle  # the top of a stack, or None
    cdef list everyone
    cdef uint64_t forks

    cdef Lease take(self, const RuleSet* rules)
    cdef int give_back(self, Lease lease) except -1
    cdef tuple totals(self)


cdef void presize_cache(Worker* worker, size_t units) noexcept nogil
cdef Status encode_span(Worker* worker, const Span* span, size_t start, size_t end) noexcept nogil
cdef Status flush(Worker* worker, size_t above) noexcept nogil

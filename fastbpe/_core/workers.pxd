from libc.stdint cimport uint64_t

from fastbpe._core.cache cimport Tending, WordCache
from fastbpe._core.feed cimport Feed, Splitter
from fastbpe._core.pages cimport Pages
from fastbpe._core.rules cimport RuleSet
from fastbpe._core.texts cimport Span
from fastbpe._kernels.layout cimport Scratch, Status


# The private memory of one thread of one call.
cdef struct Worker:
    Scratch scratch
    Feed feed
    Tending tending
    bint counting  # the output is counted, not kept
    uint64_t counted
    size_t document  # the one being read, for errors


cdef class Lease:
    cdef Pages pages
    cdef Worker* worker
    cdef Lease next  # while it is idle

cdef class Pool:
    cdef WordCache cache
    cdef const Splitter* splitter
    cdef Lease idle  # the top of a stack, or None
    cdef list everyone
    cdef uint64_t nearby[64][8]  # without a GIL: by a hash of the thread, an idle lease, alone in its cache line
    cdef uint64_t forks

    cdef Lease take(self, const RuleSet* rules)
    cdef int give_back(self, Lease lease) except -1
    cdef tuple totals(self)


cdef Status encode_span(Worker* worker, const Span* span, size_t start, size_t end) noexcept nogil
cdef Status flush(Worker* worker, size_t above) noexcept nogil

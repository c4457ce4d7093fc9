from libc.stdint cimport uint64_t

from fastbpe._core.pages cimport Pages
from fastbpe._kernels.layout cimport Cache, CacheView, Kernel


cdef class WordCache:
    cdef Pages header
    cdef Pages tables
    cdef Pages ring
    cdef Cache* cache

    cdef size_t size(self) noexcept
    cdef void forget_threads(self) noexcept


# When a worker last tended the cache.
cdef struct Tending:
    uint64_t words
    uint64_t epoch


cdef void expect_text(Cache* cache, const Kernel* kernel, size_t units) noexcept nogil
cdef void tend_cache(CacheView* view, Tending* last, const Kernel* kernel) noexcept nogil

"""The memory of the word cache: its share of `cache_bytes`, its growth and its epochs.

The largest table gets half of the budget and the ring a quarter, which leaves a quarter for the table before the
largest while that is copied. Address space for all is reserved at the start, and costs nothing until it is touched.
Nothing is unmapped while the engine lives, so a thread that is late to see a change still reads valid memory.
"""

from fastbpe._core.system cimport HUGE_PAGE, discard_pages
from fastbpe._kernels.atomics cimport (
    ACQUIRE, RELAXED, RELEASE, SEQ_CST, atomic_add, atomic_load, atomic_store, compare_and_swap
)
from fastbpe._kernels.layout cimport GROUP_LINES, MAX_ENTRY, RING_CHUNKS, Line

cdef enum:
    SLOT = 32
    EPOCH_WORDS = 1 << 17  # about a millisecond: long beside a batch, so that few are read again
    UNITS_A_BYTE = 2  # of text, for each byte of a table that is sized in advance


cdef size_t floor_power(size_t size) noexcept:
    while size & (size - 1):
        size &= size - 1
    return size


cdef class WordCache:
    def __cinit__(self, size_t budget):
        self.header = Pages(sizeof(Cache), False)
        cdef Cache* cache = <Cache*>self.header.data
        cdef size_t least = GROUP_LINES * sizeof(Line)
        cdef size_t largest = min(floor_power(budget // 2), <size_t>1 << 32)  # a hash has 32 bits
        while self.ring is None:
            try:
                self.tables = Pages(2 * max(largest, least), largest >= HUGE_PAGE)
                self.ring = Pages(largest // 2 + MAX_ENTRY, largest > HUGE_PAGE)
            except MemoryError:  # under a limit such as `ulimit -v`
                if largest <= HUGE_PAGE:
                    raise
                largest //= 4
        cache.tables, cache.largest = self.tables.data, largest if largest >= least else 0
        cache.size = max(least, min(largest, <size_t>HUGE_PAGE))
        cache.ring, cache.ring_size = self.ring.data, largest // 2 if largest // 2 >= MAX_ENTRY else 0
        cache.chunk_size = max(cache.ring_size // RING_CHUNKS, <size_t>MAX_ENTRY)
        self.cache = cache

    cdef size_t size(self) noexcept:
        """The bytes in use."""
        if not self.cache.largest:
            return 0
        cdef size_t ring = min(atomic_load(&self.cache.ring_head, RELAXED), self.cache.ring_size)
        return atomic_load(&self.cache.size, RELAXED) + ring

    cdef void forget_threads(self) noexcept:
        """For the child of a fork. A table that was part made holds only sound entries, so it can be gone on with."""
        self.cache.growing = 0


cdef void grow(Cache* cache, const Kernel* kernel, size_t size) noexcept nogil:
    """Moves to a table of this size, unless another thread is at it. The others use the old one meanwhile."""
    if not compare_and_swap(&cache.growing, 0, 1):
        return
    cdef size_t old_size = cache.size, used
    if size > old_size:
        used = kernel.rehash(<Line*>(cache.tables + size), size, <Line*>(cache.tables + old_size), old_size)
        atomic_store(&cache.used, used, RELAXED)
        atomic_store(&cache.size, size, RELEASE)
        atomic_add(&cache.epoch, 2, SEQ_CST)
        discard_pages(cache.tables, size)
    atomic_store(&cache.growing, 0, RELEASE)


cdef void expect_text(Cache* cache, const Kernel* kernel, size_t units) noexcept nogil:
    """Sizes the table for a call on this much text, which saves copying it at each doubling."""
    cdef size_t size = atomic_load(&cache.size, RELAXED), now = size
    while 2 * size <= min(cache.largest, units // UNITS_A_BYTE):
        size *= 2
    if size > now:
        grow(cache, kernel, size)


cdef void tend_cache(CacheView* view, Tending* last, const Kernel* kernel) noexcept nogil:
    """Follows each batch: grows a table that is 5/8 full, and moves the epoch on if no other worker has."""
    cdef Cache* cache = view.shared
    cdef size_t size = <size_t>view.line_mask + sizeof(Line)
    if view.filled:
        if 8 * SLOT * atomic_add(&cache.used, view.filled, RELAXED) > 5 * size and size < cache.largest:
            grow(cache, kernel, min(4 * size if size == HUGE_PAGE else 2 * size, cache.largest))
        view.filled = 0
    if view.words - last.words >= min(<size_t>EPOCH_WORDS, size // SLOT // 8):
        if atomic_load(&cache.epoch, ACQUIRE) == last.epoch and compare_and_swap(&cache.growing, 0, 1):
            atomic_add(&cache.epoch, 1, SEQ_CST)
            atomic_store(&cache.growing, 0, RELEASE)
        last[0] = Tending(view.words, atomic_load(&cache.epoch, RELAXED))

"""Workers: each has a cache and scratch of its own, so the hot path takes no lock.

The GIL guards the pool. A cache starts small and doubles as it fills, up to an equal share of the budget.
"""

cimport cython
from libc.string cimport memcpy, memset

from fastbpe._core.feed cimport add_piece, free_feed, next_cut, split_window
from fastbpe._core.joins cimport join_words
from fastbpe._core.system cimport HUGE_PAGE, RELAXED, atomic_add, atomic_load, map_pages, pthread_atfork, unmap_pages
from fastbpe._kernels.layout cimport INTERRUPTED, OK, Cache, Window, fence_scratch, is_interrupted, release_scratch
from fastbpe._kernels.sanitizer cimport forbid

cdef enum:
    PIECE = 8192  # code units of a document that enter the window at a time
    WINDOW = 6144  # the window is encoded once it holds more bytes than this
    KEPT = 1 << 20  # buffers above this size are freed at the end of a call
    FIRST_CACHE = 1 << 17
    MOST_EXPECTED = 1 << 24  # the largest table that is allocated up front; beyond that it grows as it fills

cdef uint64_t forks = 0


cdef void note_fork() noexcept nogil:
    global forks
    forks += 1


pthread_atfork(NULL, NULL, note_fork)


cdef inline size_t table_size(const Cache* cache) noexcept nogil:
    return <size_t>cache.line_mask + sizeof(Line)


cdef inline size_t cache_size(const Worker* worker) noexcept nogil:
    cdef const Cache* cache = &worker.scratch.cache
    return (
        (table_size(cache) if cache.lines != worker.least_lines else 0)
        + (cache.ring_size if cache.ring != worker.least_ring else 0)
    )


cdef inline size_t share(const Worker* worker) noexcept nogil:
    return worker.budget.total // atomic_load(&worker.budget.workers, RELAXED)


cdef void* take_from_budget(Worker* worker, size_t size) noexcept nogil:
    """Maps memory and charges it to the budget. NULL is no error: the cache keeps its size."""
    cdef void* data = NULL
    if atomic_add(&worker.budget.spare, -<int64_t>size, RELAXED) >= 0:
        data = map_pages(size, True)
    if data == NULL:
        atomic_add(&worker.budget.spare, size, RELAXED)
    return data


cdef void return_to_budget(Worker* worker, void* data, size_t size) noexcept nogil:
    if data != <void*>worker.least_lines and data != <void*>worker.least_ring:
        unmap_pages(data, size)
        if data != NULL and worker.budget != NULL:
            atomic_add(&worker.budget.spare, size, RELAXED)


cdef void drop_cache(Worker* worker) noexcept nogil:
    cdef Cache* cache = &worker.scratch.cache
    return_to_budget(worker, cache.lines, table_size(cache))
    return_to_budget(worker, cache.ring, cache.ring_size)
    memset(worker.least_lines, 0, sizeof(worker.least_lines))
    cache.lines, cache.line_mask, cache.used = worker.least_lines, sizeof(Line), 0
    cache.ring, cache.ring_size, cache.ring_head = worker.least_ring, LEAST_RING, 0


cdef void grow_table(Worker* worker, size_t wanted) noexcept nogil:
    """Grows the table to a power of two of at most `wanted` bytes, and at most half the worker's share."""
    cdef Cache* cache = &worker.scratch.cache
    cdef size_t old_size = table_size(cache), size = old_size
    cdef Line* old = cache.lines
    wanted = min(wanted, share(worker) // 2, <size_t>1 << 32)  # a hash has 32 bits
    while 2 * size <= wanted:
        size *= 2
    cdef Line* lines = <Line*>take_from_budget(worker, size) if size > old_size else NULL
    if lines != NULL:
        cache.lines, cache.line_mask, cache.used = lines, size - sizeof(Line), 0
        worker.feed.splitter.kernel.rehash(cache, old, old_size // sizeof(Line))
        return_to_budget(worker, old, old_size)


cdef void grow_ring(Worker* worker, size_t wanted) noexcept nogil:
    """Grows the ring to at most `wanted` bytes, and at most a quarter of the worker's share."""
    cdef Cache* cache = &worker.scratch.cache
    cdef size_t size = cache.ring_size
    wanted = min(wanted, share(worker) // 4)
    while 2 * size <= wanted:
        size *= 2
    cdef uint8_t* ring = <uint8_t*>take_from_budget(worker, size) if size > cache.ring_size else NULL
    if ring == NULL:
        return
    if cache.ring_head < cache.ring_size:
        memcpy(ring, cache.ring, cache.ring_head)
    else:
        cache.ring_head += size  # a wrapped ring cannot be copied, so mark all its entries as overwritten
    return_to_budget(worker, cache.ring, cache.ring_size)
    cache.ring, cache.ring_size = ring, size


cdef inline size_t next_size(size_t size) noexcept nogil:
    """Jumps to a whole huge page early, since small pages cost more page faults and TLB misses."""
    return FIRST_CACHE if size < FIRST_CACHE else max(<size_t>HUGE_PAGE, 2 * size)


cdef inline void fit_cache(Worker* worker) noexcept nogil:
    cdef Cache* cache = &worker.scratch.cache
    cdef size_t size = table_size(cache)
    if cache_size(worker) * atomic_load(&worker.budget.workers, RELAXED) > <size_t>worker.budget.total:
        drop_cache(worker)  # the pool has grown, so each worker's share has shrunk
    elif 8 * cache.used > 5 * (size // 32) or size < FIRST_CACHE:
        grow_table(worker, 4 * size if size == HUGE_PAGE else next_size(size))
    if 4 * cache.ring_head > 3 * cache.ring_size or cache.ring_size < FIRST_CACHE:
        grow_ring(worker, next_size(cache.ring_size))


cdef void presize_cache(Worker* worker, size_t units) noexcept nogil:
    """Sizes the cache for this much text, which saves rehashing it at each doubling."""
    grow_table(worker, min(units, <size_t>MOST_EXPECTED))
    grow_ring(worker, min(units // 2, <size_t>HUGE_PAGE))


cdef Status flush(Worker* worker, size_t above) noexcept nogil:
    """Encodes the window if it holds more than `above` bytes."""
    cdef Scratch* scratch = &worker.scratch
    cdef Window* window = &scratch.window
    if window.text.size <= above:
        return OK
    cdef bint giant = window.text.size > KEPT  # each pass over it is slow, so check for Ctrl-C in between
    if giant and is_interrupted(scratch):
        return INTERRUPTED
    cdef Status status = split_window(&worker.feed)
    if giant and is_interrupted(scratch):
        return INTERRUPTED
    cdef size_t start = scratch.output.size
    cdef bint joins = scratch.tables.joins != NULL
    while status == OK and window.position < window.text.size:
        fit_cache(worker)
        status = worker.feed.splitter.kernel.encode_batch(scratch)
        if joins and status == OK and window.position == window.text.size:
            status, joins = join_words(scratch, start), False
        if worker.counting and not joins:
            worker.counted += scratch.output.size // 4
            scratch.output.size = 0
        if is_interrupted(scratch):
            status = INTERRUPTED
    window.text.size = window.markers.size = 0
    return status


cdef Status encode_span(Worker* worker, const Span* span, size_t start, size_t end) noexcept nogil:
    """Encodes the part of a document between two safe cuts. Its tail stays in the window until `flush`."""
    if start == 0:
        worker.scratch.window.upcoming = <const uint8_t*>span.data
    cdef Status status = flush(worker, WINDOW)
    cdef size_t stop
    while status == OK and start < end:
        stop = end
        if end - start > PIECE:
            stop = next_cut(worker.feed.splitter, worker.feed.rules, span, start + PIECE, end)
        status = add_piece(&worker.feed, span, start, stop)
        start = stop
        if status == OK and start < end:
            status = flush(worker, WINDOW)
    return status


@cython.no_gc
cdef class Lease:
    """Owns a worker."""

    def __cinit__(self):
        self.pages = Pages(sizeof(Worker), False)
        self.worker = <Worker*>self.pages.data
        self.worker.feed.window = &self.worker.scratch.window
        forbid(&self.worker.after_lines, sizeof(Fence))
        forbid(&self.worker.after_ring, sizeof(Fence))
        fence_scratch(&self.worker.scratch)
        drop_cache(self.worker)

    def __dealloc__(self):
        if self.worker != NULL:
            self.worker.budget = NULL  # the pool may have been freed first
            drop_cache(self.worker)
            release_scratch(&self.worker.scratch, 0)
            free_feed(&self.worker.feed, 0)


cdef class Pool:
    def __cinit__(self, int64_t cache_bytes):
        self.budget = Budget(cache_bytes, cache_bytes, 0)
        self.everyone, self.forks = [], forks

    cdef Lease take(self, const RuleSet* rules):
        cdef Lease lease
        if self.forks != forks:
            # After a fork, keep only the idle workers: the busy ones belonged to threads that are gone.
            self.forks, self.everyone, lease = forks, [], self.idle
            while lease is not None:
                self.everyone.append(lease)
                lease = lease.next
            self.budget.workers = len(self.everyone)
            self.budget.spare = self.budget.total - self.totals()[3]
        lease = self.idle
        if lease is not None:
            self.idle, lease.next = lease.next, None
        else:
            lease = Lease()
            lease.worker.budget, lease.worker.feed.splitter = &self.budget, self.splitter
            lease.worker.scratch.tables = self.splitter.tables
            self.everyone.append(lease)
            atomic_add(&self.budget.workers, 1, RELAXED)
        lease.forks, lease.worker.feed.rules = forks, rules
        return lease

    cdef int give_back(self, Lease lease) except -1:
        cdef Worker* worker = lease.worker
        release_scratch(&worker.scratch, KEPT)
        free_feed(&worker.feed, KEPT)
        worker.counting, worker.counted, worker.scratch.interrupted = False, 0, NULL
        if lease.forks == forks:
            lease.next, self.idle = self.idle, lease
        return 0

    cdef tuple totals(self):
        cdef uint64_t words = 0, misses = 0, evictions = 0, size = 0
        cdef Lease lease
        for lease in self.everyone:
            words += lease.worker.scratch.cache.words
            misses += lease.worker.scratch.cache.misses
            evictions += lease.worker.scratch.cache.evictions
            size += cache_size(lease.worker)
        return max(words, misses) - misses, misses, evictions, size

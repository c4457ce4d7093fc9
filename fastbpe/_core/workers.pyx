"""Workers: each has scratch memory of its own, and all of an engine's share its word cache."""

cimport cython
from libc.stdint cimport uint8_t

from fastbpe._core.cache cimport tend_cache
from fastbpe._core.feed cimport add_piece, free_feed, next_cut, split_window
from fastbpe._core.gil cimport FREE_THREADED, thread_id
from fastbpe._core.joins cimport join_words
from fastbpe._core.system cimport pthread_atfork
from fastbpe._kernels.atomics cimport RELAXED, atomic_load, compare_and_swap
from fastbpe._kernels.layout cimport INTERRUPTED, OK, Window, fence_scratch, is_interrupted, release_scratch

cdef enum:
    PIECE = 8192  # code units of a document that enter the window at a time
    WINDOW = 6144  # the window is encoded once it holds more bytes than this
    KEPT = 1 << 20  # buffers above this size are freed at the end of a call

cdef uint64_t forks = 0


cdef void note_fork() noexcept nogil:
    global forks
    forks += 1


pthread_atfork(NULL, NULL, note_fork)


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
        status = worker.feed.splitter.kernel.encode_batch(scratch)
        tend_cache(&scratch.cache, &worker.tending, worker.feed.splitter.kernel)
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
        fence_scratch(&self.worker.scratch)

    def __dealloc__(self):
        if self.worker != NULL:
            release_scratch(&self.worker.scratch, 0)
            free_feed(&self.worker.feed, 0)


cdef inline uint64_t* nearby_place(Pool pool) noexcept:
    return pool.nearby[thread_id() * 0x9E3779B97F4A7C15ULL >> 58]


cdef class Pool:
    """The idle workers of an engine. The GIL guards it, or a critical section where there is no GIL.

    There a thread first tries for the worker that it had last, so that short calls share no lock and no scratch.
    """

    def __cinit__(self, size_t cache_bytes):
        self.cache, self.everyone, self.forks = WordCache(cache_bytes), [], forks

    cdef Lease take(self, const RuleSet* rules):
        cdef Lease lease
        cdef uint64_t last
        if FREE_THREADED and self.forks == forks:
            last = atomic_load(nearby_place(self), RELAXED)
            if last and compare_and_swap(nearby_place(self), last, 0):
                lease = <Lease><void*>last
                lease.worker.feed.rules = rules
                return lease
        with cython.critical_section(self):
            if self.forks != forks:
                self.forks = forks
                self.cache.forget_threads()
            lease = self.idle
            if lease is not None:
                self.idle, lease.next = lease.next, None
        if lease is None:
            lease = Lease()
            lease.worker.scratch.cache.shared, lease.worker.feed.splitter = self.cache.cache, self.splitter
            lease.worker.scratch.tables = self.splitter.tables
            self.everyone.append(lease)
        lease.worker.feed.rules = rules
        return lease

    cdef int give_back(self, Lease lease) except -1:
        cdef Worker* worker = lease.worker
        release_scratch(&worker.scratch, KEPT)
        free_feed(&worker.feed, KEPT)
        worker.counting, worker.counted, worker.scratch.interrupted = False, 0, NULL
        if FREE_THREADED and compare_and_swap(nearby_place(self), 0, <uint64_t><void*>lease):
            return 0  # `everyone` keeps it alive
        with cython.critical_section(self):
            lease.next, self.idle = self.idle, lease
        return 0

    cdef tuple totals(self):
        cdef uint64_t words = 0, misses = 0, evictions = 0
        cdef Lease lease
        for lease in self.everyone.copy():
            words += lease.worker.scratch.cache.words
            misses += lease.worker.scratch.cache.misses
            evictions += lease.worker.scratch.cache.evictions
        return max(words, misses) - misses, misses, evictions, self.cache.size()

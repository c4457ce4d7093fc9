"""Runs one stage of the kernel at a time, for the benchmarks."""

from fastbpe._core.cache cimport expect_text
from fastbpe._core.feed cimport Splitter, add_piece, init_splitter, split_window
from fastbpe._core.rules cimport Rules
from fastbpe._core.tables cimport ModelTables
from fastbpe._core.texts cimport Span, view_text
from fastbpe._core.workers cimport Lease, Pool
from fastbpe._kernels.layout cimport BATCH_WORDS, OK, Marker, Scratch, Status, Word, reserve
from libc.stdint cimport uint32_t


cdef int check(Status status) except -1:
    if status != OK:
        raise MemoryError
    return 0


cdef class KernelStages:
    """Holds a whole text in one window."""

    cdef Splitter splitter
    cdef ModelTables model
    cdef Rules rules
    cdef Pool pool
    cdef Lease lease

    def __cinit__(self, model, str scanner, str text not None):
        cdef Span span
        view_text(text, &span)
        init_splitter(&self.splitter, scanner, model.space_mark)
        self.model, self.rules, self.pool = ModelTables(model, scanner == "none"), Rules(), Pool(1 << 27)
        self.splitter.tables, self.pool.splitter = &self.model.tables, &self.splitter
        self.lease = self.pool.take(&self.rules.rules)
        expect_text(self.pool.cache.cache, self.splitter.kernel, span.size)
        check(add_piece(&self.lease.worker.feed, &span, 0, span.size))
        self.split()

    def split(self):
        """Finds the words and the cuts inside them."""
        check(split_window(&self.lease.worker.feed))

    def probe(self):
        """Encodes the words, which all hit from the second time on. Returns the count of ids."""
        cdef Scratch* scratch = &self.lease.worker.scratch
        cdef size_t count = 0
        scratch.window.position = scratch.window.next_block = 0
        scratch.window.next_marker = <Marker*>scratch.window.markers.data
        while scratch.window.position < scratch.window.text.size:
            scratch.output.size = 0
            check(self.splitter.kernel.encode_batch(scratch))
            count += scratch.output.size // 4
        return count

    def merge(self):
        """Merges every word, as if none hit. Returns the count of ids."""
        cdef Scratch* scratch = &self.lease.worker.scratch
        cdef size_t start = 0, end, words = 0, count = 0, size = scratch.window.text.size - 1
        cdef Word* word
        if not reserve(&scratch.found, 4 * size):
            raise MemoryError
        for end in range(1, size + 1):
            if (scratch.window.starts[end >> 6] | scratch.window.cuts[end >> 6]) >> (end & 63) & 1:
                word = scratch.misses[words] = scratch.deferred + words
                word.text, word.size = scratch.window.text.data + start, end - start
                word.ids = <uint32_t*>scratch.found.data + start
                words, start = words + 1, end
                if words == BATCH_WORDS or end == size:
                    check(self.splitter.kernel.merge(scratch, scratch.misses, words))
                    while words:
                        words -= 1
                        count += scratch.deferred[words].count
        return count

"""Chooses the source of each next document, so that every source keeps its share of the tokens.

This is worst-case fair weighted queueing (WF2Q), as network switches use it for packets. Time is the count
of all tokens. A source is due once its share of the time has reached the tokens that it has given. Of those
that are due, the one whose share would soonest cover its next document goes first. So no source is ever
ahead or behind by more than the longest document, however many sources there are.
"""

from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t

import numpy as np


cdef struct Source:
    const int64_t* lengths  # of the documents that wait
    Py_ssize_t waiting, drawn
    int64_t tokens  # given so far
    double share, credit  # at time t it should have given credit + share * t
    double start, finish  # when that reaches `tokens`, and when it covers the next document too


cdef inline void schedule(Source* source) noexcept nogil:
    if source.share == 0:
        source.start = source.finish = INFINITY
        return
    # An empty queue counts as an empty document. It then comes up no later than its next document would,
    # so the order does not depend on how many documents are offered at a time.
    cdef int64_t length = source.lengths[0] if source.waiting else 0
    source.start = (source.tokens - source.credit) / source.share
    source.finish = (source.tokens + length - source.credit) / source.share


cdef class FairQueue:
    cdef Source* sources
    cdef Py_ssize_t count
    cdef list buffers  # keeps the sources' lengths alive
    cdef readonly int64_t time
    cdef readonly Py_ssize_t first

    def __cinit__(self, tokens, int64_t time, Py_ssize_t first):
        cdef Py_ssize_t i
        self.count, self.time, self.first = len(tokens), time, first
        if self.count < 1 or not -1 <= first < self.count:
            raise ValueError("there is no such source")
        self.sources = <Source*>PyMem_Calloc(self.count, sizeof(Source))
        if not self.sources:
            raise MemoryError
        self.buffers = [None] * self.count
        for i in range(self.count):
            self.sources[i].tokens = tokens[i]

    def __dealloc__(self):
        PyMem_Free(self.sources)

    cdef Source* source(self, Py_ssize_t number) except NULL:
        if not 0 <= number < self.count:
            raise ValueError("there is no such source")
        return &self.sources[number]

    def set_share(self, Py_ssize_t number, double share, double credit):
        cdef Source* source = self.source(number)
        source.share, source.credit = share, credit

    def offer(self, Py_ssize_t number, const int64_t[::1] lengths not None):
        cdef Source* source = self.source(number)
        self.buffers[number] = lengths
        source.waiting = lengths.shape[0]
        source.lengths = &lengths[0] if source.waiting else NULL

    def take_drawn(self, Py_ssize_t number):
        cdef Source* source = self.source(number)
        drawn, source.drawn = source.drawn, 0
        return drawn

    cdef Py_ssize_t choose(self) noexcept nogil:
        cdef Py_ssize_t i, earliest = 0, best = -1
        cdef double finish = INFINITY
        for i in range(self.count):
            if self.sources[i].start <= self.time and self.sources[i].finish < finish:
                best, finish = i, self.sources[i].finish
            if self.sources[i].start < self.sources[earliest].start:
                earliest = i
        return earliest if best < 0 else best  # rounding or a change of shares can leave none due

    def draw(self, int64_t until):
        cdef Py_ssize_t i, waiting = 0, count = 0, empty = -1
        cdef Source* source
        for i in range(self.count):
            schedule(&self.sources[i])
            waiting += self.sources[i].waiting
        chosen = np.empty(waiting, np.int32)
        cdef int32_t[::1] out = chosen
        while self.time < until:
            i = self.choose() if self.first < 0 else self.first
            source = &self.sources[i]
            if not source.waiting:
                empty = i
                break
            if source.lengths[0]:
                self.first = -1
            self.time += source.lengths[0]
            source.tokens += source.lengths[0]
            source.lengths += 1
            source.waiting -= 1
            source.drawn += 1
            schedule(source)
            out[count] = i
            count += 1
        return chosen[:count].copy(), empty

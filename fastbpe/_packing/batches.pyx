"""Copies pieces of documents into batches, and fits pieces into rows.

A piece is a row of three int64: where its ids start (or PADDING), how many positions it has, and the
position of its first one within its document.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

import numpy as np

cdef enum:
    PADDING = -1
    IGNORED = -100
    PAIR_TRIES = 256  # sizes tried for the last two pieces of a row


cdef inline void widen(int64_t* out, const uint32_t* ids, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = ids[i]


cdef inline void ramp(int64_t* out, int64_t first, int64_t step, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = first
        first += step


cdef class Filler:
    cdef Py_ssize_t size, row, max_pieces, shift
    cdef int64_t pad
    cdef bint with_positions
    cdef const uint32_t[::1] ids
    cdef const uint8_t[::1] mask
    cdef const int64_t[:, ::1] pieces
    cdef readonly Py_ssize_t piece, offset  # the next position to copy

    # The batch under way
    cdef object arrays
    cdef int64_t[::1] inputs, labels, positions
    cdef int32_t[::1] ends  # of its pieces, after a zero
    cdef Py_ssize_t count
    cdef readonly Py_ssize_t filled, padding
    cdef Py_ssize_t documents
    cdef bint copying  # False while batches are only counted

    def __cinit__(
        self, Py_ssize_t size, Py_ssize_t row, bint shifted, bint with_positions, uint32_t pad,
        Py_ssize_t max_pieces,
    ):
        if not 0 < row <= size < 1LL << 31:
            raise ValueError("a batch holds 1 to 2**31 - 1 positions, and at least one row")
        self.size, self.row, self.shift, self.with_positions = size, row, shifted, with_positions
        self.pad, self.max_pieces = pad, max_pieces
        self.ends = np.zeros(size + 1, np.int32)
        self.load(np.zeros(0, np.uint32), None, np.zeros((0, 3), np.int64), 0, 0)

    def load(
        self, const uint32_t[::1] ids not None, const uint8_t[::1] mask, pieces, Py_ssize_t piece,
        Py_ssize_t offset,
    ):
        cdef const int64_t[:, ::1] table = np.array(pieces, np.int64).reshape(-1, 3)  # nobody else's
        cdef Py_ssize_t i, count = table.shape[0], room = ids.shape[0] - self.shift
        if mask is not None and mask.shape[0] != ids.shape[0]:
            raise ValueError("the mask and the ids differ in length")
        for i in range(count):
            if table[i, 1] < 1 or table[i, 0] != PADDING and not 0 <= table[i, 0] <= room - table[i, 1]:
                raise ValueError("a piece lies outside its ids")
        if not (0 <= piece <= count and 0 <= offset < (table[piece, 1] if piece < count else 1)):
            raise ValueError("the saved place lies outside its documents")
        self.ids, self.mask, self.pieces, self.piece, self.offset = ids, mask, table, piece, offset

    cdef inline Py_ssize_t room(self) noexcept nogil:
        """How long the next piece may be."""
        return min(self.size - self.filled, self.row - self.filled % self.row)

    cdef void copy(self, int64_t start, Py_ssize_t length, int64_t position) noexcept nogil:
        cdef int64_t* labels = &self.labels[self.filled]
        cdef const uint8_t* mask
        cdef Py_ssize_t i
        if start == PADDING:
            ramp(&self.inputs[self.filled], self.pad, 0, length)
            ramp(labels, IGNORED, 0, length)
        else:
            widen(&self.inputs[self.filled], &self.ids[start], length)
            widen(labels, &self.ids[start + self.shift], length)
            if self.mask is not None:
                mask = &self.mask[start + self.shift]
                for i in range(length):
                    labels[i] = labels[i] if mask[i] else IGNORED
            if not self.shift:
                labels[0] = IGNORED
        if self.with_positions:
            ramp(&self.positions[self.filled], position if self.shift else 0, 1, length)

    cdef void put(self, int64_t start, Py_ssize_t length, int64_t position) noexcept nogil:
        if self.copying:
            self.copy(start, length, position)
        if start == PADDING:
            self.padding += length
        else:
            self.documents += position == 0
        self.filled += length
        self.count += 1
        self.ends[self.count] = self.filled

    cdef void put_padding(self) noexcept nogil:
        while self.filled < self.size:
            self.put(PADDING, self.room(), 0)

    cdef inline bint leaves_room(self, Py_ssize_t length) noexcept nogil:
        """Whether the batch could be padded within max_pieces after one more piece."""
        cdef Py_ssize_t end = self.filled + length
        cdef Py_ssize_t pads = (self.size - 1) // self.row - end // self.row + 1 if end < self.size else 0
        return self.count + 1 + pads <= self.max_pieces

    cdef bint advance(self) noexcept nogil:
        """Puts pieces until they run out, or until the batch is full, which gives True."""
        cdef const int64_t* piece
        cdef Py_ssize_t start, length
        while self.filled < self.size and self.piece < self.pieces.shape[0]:
            piece = &self.pieces[self.piece, 0]
            length = min(piece[1] - self.offset, self.room())
            if self.max_pieces and not self.leaves_room(length):
                self.put_padding()
                break
            start = PADDING if piece[0] == PADDING else piece[0] + self.offset
            self.put(start, length, piece[2] + self.offset)
            self.offset += length
            if self.offset == piece[1]:
                self.piece += 1
                self.offset = 0
        return self.filled == self.size

    def fill(self):
        if self.arrays is None:
            if self.filled:
                raise ValueError("a batch is being skipped")
            self.arrays = [np.empty(self.size, np.int64) for _ in range(2 + self.with_positions)]
            self.inputs, self.labels = self.arrays[:2]
            self.positions = self.arrays[2] if self.with_positions else None
            self.copying = True
        with nogil:
            self.advance()
        return self.filled == self.size

    def skip(self, Py_ssize_t batches):
        if self.arrays is not None:
            raise ValueError("a batch is being filled")
        while batches > 0 and self.advance():
            self.filled = self.count = 0
            batches -= 1
        return batches

    def take(self):
        if self.arrays is None:
            raise ValueError("no batch has been started")
        self.put_padding()
        taken = self.arrays, np.array(self.ends[: self.count + 1]), *self.take_counts()
        self.arrays = None
        self.filled = self.count = 0
        self.copying = False
        return taken

    def take_counts(self):
        counts = self.padding, self.documents
        self.padding = self.documents = 0
        return counts


cdef struct Pool:
    const int64_t* sizes  # falling, then a zero that is never taken
    int64_t* unused  # leads from an index to the first one from there on that is not taken
    Py_ssize_t count


cdef inline Py_ssize_t first_unused(Pool* pool, Py_ssize_t i) noexcept nogil:
    while pool.unused[i] != i:
        pool.unused[i] = pool.unused[pool.unused[i]]
        i = pool.unused[i]
    return i


cdef inline Py_ssize_t largest(Pool* pool, int64_t most, Py_ssize_t low) noexcept nogil:
    """The largest piece from index `low` on that has at most this size; `count` if there is none."""
    cdef Py_ssize_t middle, high = pool.count
    while low < high:
        middle = (low + high) >> 1
        if pool.sizes[middle] > most:
            low = middle + 1
        else:
            high = middle
    return first_unused(pool, low)


cdef Py_ssize_t choose(Pool* pool, int64_t gap) noexcept nogil:
    """The largest piece that fits; but near the row's end, the larger of the two that fill it best."""
    cdef Py_ssize_t i = largest(pool, gap, 0), best = i
    cdef int64_t total, best_total = 0
    cdef int _
    for _ in range(PAIR_TRIES):
        if 2 * pool.sizes[i] <= best_total or best_total == gap:
            break
        total = pool.sizes[i] + pool.sizes[largest(pool, gap - pool.sizes[i], i + 1)]
        if total > best_total:
            best, best_total = i, total
        i = largest(pool, pool.sizes[i] - 1, i + 1)
    return best


def fit_rows(lengths, int64_t row, Py_ssize_t most):
    if len(lengths) and not 0 < lengths.min() <= lengths.max() <= row or most < 1:
        raise ValueError("a piece does not fit a row")
    order = np.argsort(-lengths, kind="stable")
    cdef const int64_t[::1] sizes = np.append(lengths[order], 0)
    cdef int64_t[::1] unused = np.arange(len(order) + 1)
    cdef int64_t[::1] owners = np.empty(len(order), np.int64)
    cdef Pool pool = Pool(&sizes[0], &unused[0], len(order))
    cdef Py_ssize_t i, opener = 0, taken
    cdef int64_t gap
    with nogil:
        while opener < pool.count:
            i, gap, taken = opener, row, 0
            while i < pool.count and taken < most:
                owners[i] = opener
                unused[i] = i + 1
                gap -= sizes[i]
                taken += 1
                i = choose(&pool, gap)
            opener = first_unused(&pool, opener)
    rows = np.empty_like(order)
    rows[order] = order[np.asarray(owners)]
    return rows

"""Walks two sequences of ids side by side, by the offsets of their tokens in the text that they spell."""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t

# Kinds of id, by what may replace what:
# - A splice may cut only a plain token in two.
# - The model may have spelt an added or special token out in plain ids, and those are kept. But where it
#   emitted a special id, the new prompt must have that id too, and not text that looks like it.
# - An opaque id (a control piece, or the unknown token) has no text of its own, so it matches only itself.
cdef enum:
    K_PLAIN
    K_ADDED
    K_SPECIAL
    K_OPAQUE
    K_NO_ID

PLAIN, ADDED, SPECIAL, OPAQUE, NO_ID = K_PLAIN, K_ADDED, K_SPECIAL, K_OPAQUE, K_NO_ID


@cython.final
cdef class Aligner:
    cdef const int64_t[::1] lengths
    cdef const uint8_t[::1] kinds

    def __cinit__(self, const int64_t[::1] lengths not None, const uint8_t[::1] kinds not None):
        if lengths.shape[0] != kinds.shape[0]:
            raise ValueError("expected a length and a kind for each id")
        self.lengths, self.kinds = lengths, kinds

    cdef inline uint8_t kind(self, uint32_t id) noexcept:
        return self.kinds[id] if id < self.kinds.shape[0] else K_NO_ID

    cdef inline int64_t length(self, uint32_t id) noexcept:
        return self.lengths[id] if id < self.lengths.shape[0] else 0

    def first_unknown(self, const uint32_t[::1] ids not None):
        cdef Py_ssize_t i
        for i in range(ids.shape[0]):
            if self.kind(ids[i]) == K_NO_ID:
                return i
        return None

    def last_cut(
        self,
        const uint32_t[::1] own not None,
        Py_ssize_t prompt,
        const uint32_t[::1] fresh not None,
        bytes text not None,
        int64_t limit,
    ):
        cdef const uint8_t* data = text
        cdef Py_ssize_t count = 0, place = 0, cut_count = 0, cut_place = 0
        cdef int64_t at = 0, fresh_at = 0, cut_at = 0, cut_skip = 0  # where own[count] and fresh[place] start
        cdef int64_t prompt_end = 0
        cdef uint8_t kind
        cdef bint more, paired = False  # whether fresh[place] is the same id, at the same offset, as one of own
        limit = min(limit, len(text))
        while at <= limit:
            more = place < fresh.shape[0]
            kind = self.kind(fresh[place]) if more else K_PLAIN
            if more and fresh_at + self.length(fresh[place]) <= at:
                if not paired and (kind == K_OPAQUE or (kind == K_SPECIAL and fresh_at < prompt_end)):
                    break
                fresh_at, place, paired = fresh_at + self.length(fresh[place]), place + 1, False
                continue
            if (at == fresh_at or kind == K_PLAIN) and (at == len(text) or data[at] & 0xC0 != 0x80):
                cut_count, cut_place, cut_at, cut_skip = count, place, at, at - fresh_at
            if count == own.shape[0]:
                break
            if more and at == fresh_at and own[count] == fresh[place]:
                paired = True
            elif self.kind(own[count]) >= K_SPECIAL:
                break
            at, count = at + self.length(own[count]), count + 1
            if count <= prompt:
                prompt_end = at
        return (cut_count, cut_place, cut_at, cut_skip) if cut_count > prompt else None

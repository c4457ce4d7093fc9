"""Applies a list of merges to pieces of text that are already tokens, in one pass."""

import numpy as np

from cpython.ref cimport Py_DECREF
from libc.stdint cimport int64_t, uint32_t

from fastbpe._core.jobs cimport SignalWatch, start_signal_watch
from fastbpe._core.sequences cimport SequenceTable, Sequences, may_cross, merge_run
from fastbpe._core.workers cimport Lease
from fastbpe._kernels.layout cimport INTERRUPTED, OK, TOO_LONG, Scratch, Status

cdef enum:
    TICK = (1 << 16) - 1  # a mask: check for Ctrl-C once in this many tokens


cdef Status replay_piece(
    Scratch* scratch, const Sequences* table, const uint32_t* ids, size_t start, size_t end, uint32_t** out
) noexcept nogil:
    """Cuts the piece wherever no merge can cross, and merges the runs between."""
    cdef size_t run = 0, i
    cdef Status status
    for i in range(start, end):
        if i & TICK == TICK and scratch.interrupted(scratch.context):
            return INTERRUPTED
        out[0][run] = ids[i]
        run += 1
        if i + 1 == end or not may_cross(table, ids[i], ids[i + 1]):
            if run > 1:
                status = merge_run(scratch, table, out[0], &run)
                if status != OK:
                    return status
            out[0] += run
            run = 0
    return OK


def replay(SequenceTable merges not None, const uint32_t[::1] ids, const int64_t[::1] offsets):
    merged, ends = np.empty(len(ids) + 1, np.uint32), np.zeros(len(offsets), np.int64)
    cdef uint32_t[::1] merged_view = merged
    cdef int64_t[::1] ends_view = ends
    cdef uint32_t* out = &merged_view[0]
    cdef Lease lease = Lease()
    cdef Scratch* scratch = &lease.worker.scratch
    cdef SignalWatch watch = SignalWatch(0, NULL, 0)
    cdef Status status = OK
    cdef Py_ssize_t i = 1
    start_signal_watch(&watch, lease.worker)
    with nogil:
        while status == OK and i < offsets.shape[0]:
            status = replay_piece(scratch, &merges.table, &ids[0], offsets[i - 1], offsets[i], &out)
            ends_view[i] = out - &merged_view[0]
            i += 1
    if status == INTERRUPTED:
        error = <object>watch.error
        Py_DECREF(error)
        raise error
    if status == TOO_LONG:
        raise ValueError("a piece of the corpus is longer than the limit of 4 billion tokens")
    if status != OK:
        raise MemoryError("no memory left to replay merges")
    return merged[: out - &merged_view[0]], ends

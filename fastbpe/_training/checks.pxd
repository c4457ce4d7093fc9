"""The exceptions that the learner's loops raise while they do not hold the GIL."""

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport uint8_t

from fastbpe._training.store cimport Store, make_room

cdef enum:
    STEP = 1 << 26  # bytes that are touched between two checks for Ctrl-C


cdef inline int no_memory() except -1 with gil:
    raise MemoryError("no memory left for the corpus's pairs")


cdef inline int check_signals() except -1 with gil:
    return PyErr_CheckSignals()


cdef inline int need(Store* store, size_t more) except -1 nogil:
    return 0 if make_room(store, more) else no_memory()


cdef inline int need_touched(Store* store, size_t more) except -1 nogil:
    """Takes the page faults of a randomly filled array now, in steps that Ctrl-C can interrupt."""
    cdef size_t done
    need(store, more)
    for done in range(0, more if more > STEP else 0, 4096):
        (<volatile uint8_t*>store.data)[store.size + done] |= 0
        if done % STEP == 0:
            check_signals()
    return 0


cdef inline int tick(size_t turn) except -1 nogil:
    """Checks for Ctrl-C once in 2^19 iterations, each of which takes under a microsecond."""
    return check_signals() if (turn + 1) & 0x7FFFF == 0 else 0

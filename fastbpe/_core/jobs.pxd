from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t

from fastbpe._core.feed cimport Splitter
from fastbpe._core.rules cimport RuleSet
from fastbpe._core.system cimport pthread_cond_t, pthread_mutex_t
from fastbpe._core.texts cimport Span
from fastbpe._core.workers cimport Worker
from fastbpe._kernels.layout cimport Status

cdef enum:
    TASK = 1 << 17  # units of text that a thread takes at a time: its ids stay in L2 until they are copied
    MAX_THREADS = 256

# Lets the main thread run Python's signal handlers now and then, during a call without the GIL.
cdef struct Watch:
    double due  # 0 in any other thread
    PyObject* error  # what a handler raised
    int64_t stop  # read by every thread of the call

cdef struct TextPosition:
    size_t document
    size_t unit

cdef struct Task:
    TextPosition start
    TextPosition end
    size_t number
    uint32_t* ids  # NULL until they are ready
    size_t count

cdef struct Job:
    const Splitter* splitter
    const RuleSet* rules
    const Span* spans
    size_t documents
    const uint32_t* frame  # the ids before each document, then those after it
    size_t before
    size_t after
    int64_t* offsets
    uint32_t* ids
    size_t room  # of `ids`
    bint roomy  # that is enough for the worst case, and for wide stores beyond it
    Watch* watch
    # The lock guards the rest.
    pthread_mutex_t lock
    pthread_cond_t changed
    TextPosition next
    size_t claimed  # tasks
    size_t placed  # tasks that know where their ids go
    size_t total  # ids in those
    size_t running  # threads, besides the caller's
    Task* parked  # by task number, round and round: those that finished before their turn
    size_t slots
    Status status
    size_t failed_document
    int refused


cdef int start_watch(Watch* watch, Worker* worker) except -1
cdef Status encode_task(Job* job, Worker* worker, const Task* task) noexcept nogil
cdef void run_job(Job* job, Worker** workers, size_t threads, size_t units) noexcept nogil

from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t, uint64_t

from fastbpe._core.feed cimport Splitter
from fastbpe._core.rules cimport RuleSet
from fastbpe._core.system cimport pthread_cond_t, pthread_mutex_t
from fastbpe._core.texts cimport Span
from fastbpe._core.workers cimport Worker
from fastbpe._kernels.layout cimport Status

cdef enum:
    TASK = 1 << 17  # code units that a thread takes at a time; their ids stay in L2 until they are copied
    MAX_THREADS = 256

# Lets the main thread run Python's signal handlers now and then, during a call without the GIL.
cdef struct SignalWatch:
    double due  # the time of the next check; 0 if the caller is not the main thread
    PyObject* error  # what a handler raised
    uint64_t stop  # read by every thread of the call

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
    bint fits_worst_case  # `room` cannot overflow, even by a wide store, so a task may write in place
    SignalWatch* watch
    # The lock guards the rest.
    pthread_mutex_t lock
    pthread_cond_t changed
    TextPosition next
    size_t claimed  # the number of tasks handed out
    size_t placed  # of those, the number whose offset in `ids` is known
    size_t total  # the ids of the placed tasks
    size_t running  # threads, besides the caller's
    Task* parked  # a ring, by task number, of the tasks that finished before an earlier one
    size_t slots
    Status status
    size_t failed_document
    int refused


cdef int start_signal_watch(SignalWatch* watch, Worker* worker) except -1
cdef Status encode_task(Job* job, Worker* worker, const Task* task) noexcept nogil
cdef void run_job(Job* job, Worker** workers, size_t threads, size_t units) noexcept nogil

"""Runs one large call on several threads, with the ids in order in one array.

Threads take tasks from the front of the text, cut at documents or at safe cuts. A task's offset in the array
is known only once all earlier tasks are done. A task that finishes early is parked, and its thread takes
another. The thread that finishes the oldest task then copies the parked ones that follow it, outside the lock.
"""

import sys

from cpython.exc cimport PyErr_CheckSignals
from cpython.ref cimport Py_INCREF
from libc.stdint cimport uint8_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy
from posix.time cimport CLOCK_MONOTONIC, CLOCK_REALTIME, clock_gettime, timespec

from fastbpe._core.cache cimport expect_text
from fastbpe._core.feed cimport add_marker, next_cut
from fastbpe._core.system cimport *  # no-cython-lint
from fastbpe._core.workers cimport encode_span, flush
from fastbpe._kernels.atomics cimport RELAXED, atomic_add, atomic_load
from fastbpe._kernels.layout cimport INTERRUPTED, NO_MEMORY, OK, Buffer

cdef double WATCH_PERIOD = 0.2  # seconds; taking the GIL from a busy thread can cost 5 ms

cdef struct Helper:
    pthread_t thread
    Job* job
    Worker* worker


cdef inline double now() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec + 1e-9 * time.tv_nsec


cdef bint stopped(void* watch) noexcept nogil:
    return atomic_load(&(<SignalWatch*>watch).stop, RELAXED) != 0


cdef void run_handlers(SignalWatch* watch) noexcept with gil:
    try:
        PyErr_CheckSignals()
    except BaseException as error:
        Py_INCREF(error)
        watch.error = <PyObject*>error
        atomic_add(&watch.stop, 1, RELAXED)


cdef bint check_signals(void* context) noexcept nogil:
    cdef SignalWatch* watch = <SignalWatch*>context
    if watch.due and watch.error == NULL and now() > watch.due:
        run_handlers(watch)
        watch.due = now() + WATCH_PERIOD
    return stopped(watch)


cdef int start_signal_watch(SignalWatch* watch, Worker* worker) except -1:
    threading = sys.modules.get("threading")  # a program that has not imported it has only its main thread
    if threading is None or threading.get_ident() == threading.main_thread().ident:
        watch.due = now() + WATCH_PERIOD
    worker.scratch.interrupted, worker.scratch.context = check_signals, watch
    return 0


cdef void wait(Job* job, Worker* worker) noexcept nogil:
    """Waits for a change, with the lock held, but not so long that Ctrl-C goes unseen."""
    cdef timespec until
    clock_gettime(CLOCK_REALTIME, &until)
    until.tv_nsec += 100_000_000
    until.tv_sec, until.tv_nsec = until.tv_sec + until.tv_nsec // 1_000_000_000, until.tv_nsec % 1_000_000_000
    pthread_cond_timedwait(&job.changed, &job.lock, &until)
    pthread_mutex_unlock(&job.lock)
    worker.scratch.interrupted(worker.scratch.context)
    pthread_mutex_lock(&job.lock)


cdef void fail(Job* job, Status status, size_t document, const Worker* worker) noexcept nogil:
    """Keeps the failure that is first in the text, so that the error does not depend on timing."""
    pthread_mutex_lock(&job.lock)
    if job.status == OK or document < job.failed_document:
        job.status, job.failed_document, job.refused = status, document, worker.feed.refused
    pthread_cond_broadcast(&job.changed)
    pthread_mutex_unlock(&job.lock)


cdef bint claim(Job* job, Worker* worker, Task* task) noexcept nogil:
    cdef size_t wanted = TASK, left
    cdef const Span* span
    pthread_mutex_lock(&job.lock)
    while job.status == OK and job.claimed - job.placed >= job.slots:
        wait(job, worker)
    cdef bint found = job.status == OK and job.next.document < job.documents
    if found:
        task.start, task.number = job.next, job.claimed
        # If all earlier tasks are done, this one can write straight into the result.
        task.ids = job.ids + job.total if job.claimed == job.placed and job.fits_worst_case else NULL
        job.claimed += 1
        while wanted and job.next.document < job.documents:
            span = job.spans + job.next.document
            left = span.size - job.next.unit
            if left > wanted:
                job.next.unit = next_cut(job.splitter, job.rules, span, job.next.unit + wanted, span.size)
                if job.next.unit < span.size:
                    break
            wanted -= min(wanted, left + 16)  # 16 stands for the fixed cost of a document
            job.next = TextPosition(job.next.document + 1, 0)
        task.end = job.next
    pthread_mutex_unlock(&job.lock)
    return found


cdef inline Status add_ids(Worker* worker, const uint32_t* ids, size_t count) noexcept nogil:
    cdef Status status = OK
    cdef size_t i
    for i in range(count):
        if status == OK:
            status = add_marker(worker.feed.window, ids[i], 1, NULL)
    return status


cdef Status encode_task(Job* job, Worker* worker, const Task* task) noexcept nogil:
    """Leaves the ids in the worker's output, and offsets from the task's start in the job's."""
    cdef TextPosition at = task.start
    cdef Status status = OK
    cdef bint whole
    while status == OK and (at.document < task.end.document or at.unit < task.end.unit):
        whole = at.document < task.end.document
        worker.document = at.document
        if at.unit == 0:
            status = add_ids(worker, job.frame, job.before)
        if status == OK:
            status = encode_span(
                worker, job.spans + at.document, at.unit, job.spans[at.document].size if whole else task.end.unit
            )
        if not whole:
            break
        if status == OK:
            status = add_ids(worker, job.frame + job.before, job.after)
        if status == OK:
            status = add_marker(worker.feed.window, 0, 0, job.offsets + at.document + 1)
        at = TextPosition(at.document + 1, 0)
    return flush(worker, 0) if status == OK else status


cdef Status deliver(Job* job, Task task) noexcept nogil:
    cdef Task* slot = job.parked + task.number % job.slots
    cdef uint32_t* copy = NULL
    cdef size_t base, document
    pthread_mutex_lock(&job.lock)
    if task.number != job.placed:
        pthread_mutex_unlock(&job.lock)
        copy = <uint32_t*>malloc(4 * task.count + 1)
        if copy == NULL:
            return NO_MEMORY
        task.ids = <uint32_t*>memcpy(copy, task.ids, 4 * task.count)
        pthread_mutex_lock(&job.lock)
        slot[0], task.ids, copy = task, NULL, NULL
    while True:
        if task.ids == NULL:
            slot = job.parked + job.placed % job.slots
            task, copy, slot.ids = slot[0], slot.ids, NULL
            if copy == NULL:
                pthread_mutex_unlock(&job.lock)
                return OK
        base = job.total
        job.total += task.count
        job.placed += 1
        pthread_cond_broadcast(&job.changed)
        pthread_mutex_unlock(&job.lock)
        if base + task.count > job.room:
            free(copy)
            return NO_MEMORY
        if task.ids != job.ids + base:
            memcpy(job.ids + base, task.ids, 4 * task.count)
        for document in range(task.start.document, task.end.document):
            job.offsets[document + 1] += base
        free(copy)
        task.ids = NULL
        pthread_mutex_lock(&job.lock)


cdef void work(Job* job, Worker* worker) noexcept nogil:
    cdef Buffer* output = &worker.scratch.output
    cdef Buffer own
    cdef Status status = OK
    cdef Task task
    cdef bint in_place
    while status == OK and claim(job, worker, &task):
        output.size, in_place = 0, task.ids != NULL
        if in_place:
            own, output[0] = output[0], Buffer(<uint8_t*>task.ids, 0, <size_t>-1)
        status = encode_task(job, worker, &task)
        task.ids, task.count = <uint32_t*>output.data, output.size // 4
        if in_place:
            output[0] = own
        if status == OK:
            status = deliver(job, task)
    if status != OK:
        fail(job, status, worker.document, worker)


cdef void* help(void* argument) noexcept nogil:
    cdef Helper* helper = <Helper*>argument
    work(helper.job, helper.worker)
    pthread_mutex_lock(&helper.job.lock)
    helper.job.running -= 1
    pthread_cond_broadcast(&helper.job.changed)
    pthread_mutex_unlock(&helper.job.lock)
    return NULL


cdef void run_job(Job* job, Worker** workers, size_t threads, size_t units) noexcept nogil:
    """The caller runs the first worker. All threads are joined here, so there is no pool for a fork to break."""
    cdef Helper helpers[MAX_THREADS]
    cdef pthread_attr_t attributes
    cdef size_t started = 0, i
    job.slots = 8 * threads
    job.parked = <Task*>calloc(job.slots, sizeof(Task))
    if job.parked == NULL:
        job.status = NO_MEMORY
        return
    expect_text(workers[0].scratch.cache.shared, job.splitter.kernel, units)
    pthread_mutex_init(&job.lock, NULL)
    pthread_cond_init(&job.changed, NULL)
    pthread_attr_init(&attributes)
    pthread_attr_setstacksize(&attributes, 1 << 20)
    pthread_mutex_lock(&job.lock)
    for i in range(1, threads):
        workers[i].scratch.interrupted, workers[i].scratch.context = stopped, job.watch
        helpers[started].job, helpers[started].worker = job, workers[i]
        if pthread_create(&helpers[started].thread, &attributes, help, helpers + started) == 0:
            started += 1  # if the system has no more threads, fewer do the work
    job.running = started
    pthread_mutex_unlock(&job.lock)
    work(job, workers[0])
    pthread_mutex_lock(&job.lock)
    while job.running:
        wait(job, workers[0])
    pthread_mutex_unlock(&job.lock)
    for i in range(started):
        pthread_join(helpers[i].thread, NULL)
    for i in range(job.slots):
        free(job.parked[i].ids)
    free(job.parked)
    pthread_attr_destroy(&attributes)
    pthread_cond_destroy(&job.changed)
    pthread_mutex_destroy(&job.lock)
    if job.watch.error != NULL:
        job.status = INTERRUPTED

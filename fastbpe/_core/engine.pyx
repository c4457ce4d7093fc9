"""The encoder as Python calls it: picks a route by the text's size, and turns statuses into exceptions."""

from codecs import utf_8_decode

import numpy as np

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from cpython.ref cimport Py_DECREF
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from fastbpe._core.feed cimport Splitter, add_piece, init_splitter, is_safe_cut, next_cut, split_window
from fastbpe._core.jobs cimport (
    MAX_THREADS, TASK, Job, SignalWatch, Task, TextPosition, encode_task, run_job, start_signal_watch
)
from fastbpe._core.lists cimport new_list
from fastbpe._core.pages cimport Pages
from fastbpe._core.rules cimport Rules
from fastbpe._core.tables cimport ModelTables
from fastbpe._core.texts cimport Span, Texts, most_bytes, view_text
from fastbpe._core.workers cimport Lease, Pool, Worker, encode_span, flush
from fastbpe._kernels.layout cimport (
    BAD_UTF8, INTERRUPTED, OK, PADDING, REFUSED, SUPERBPE, TOO_LONG, UNSPLIT, Buffer, Status
)

from fastbpe._core.rules import RefusedToken
from fastbpe._util.threads import default_threads

cdef enum:
    BRIEF = 2048  # a shorter text keeps the GIL: encoding it takes less time than getting the GIL back may
    LARGE = 2 * TASK
    SPARE_ROOM = 1 << 24  # ids that surely fit are copied out of a kept buffer, which beats zeroing new huge pages


cdef inline void* address(array) except? NULL:
    """The address of an array's data, valid while the caller holds the array."""
    return PyMemoryView_GET_BUFFER(memoryview(array)).buf


cdef object copy_ids(const Buffer* output):
    ids = np.empty(output.size // 4, np.uint32)
    if output.size:
        memcpy(address(ids), output.data, output.size)
    return ids


cdef str utf8_fault(const Span* span):
    """Describes the first invalid byte. It decodes in steps, as a str of the whole could be four times as large."""
    cdef size_t start = 0, stop
    while start < span.size:
        PyErr_CheckSignals()
        stop = min(start + TASK, span.size)
        try:
            start += utf_8_decode((<const char*>span.data)[start:stop], "strict", stop == span.size)[1]
        except UnicodeDecodeError as error:
            return f"is not valid UTF-8 at byte offset {start + error.start}: {error.reason}"
    return "changed while it was being encoded"


cdef object error_for(Status status, const Span* span, index, Rules rules, int refused, SignalWatch* watch):
    """`index` is the document's, or None where there is only one."""
    where = "the text" if index is None else f"document {index}"
    if status == INTERRUPTED:
        error = <object>watch.error
        Py_DECREF(error)
        return error
    if status == REFUSED:
        return RefusedToken(rules.refused[refused])
    if status == TOO_LONG:
        return ValueError(f"{where} has no place where it can be cut in over 128 MiB, which is the limit")
    if status == BAD_UTF8:
        return ValueError(f"{where} {utf8_fault(span)}")
    return MemoryError(f"no memory left to encode {where}")


cdef Pages room_for_ids(size_t most):
    """Reserves address space for `most` ids, or less under a limit such as `ulimit -v`. Untouched pages are free."""
    while True:
        try:
            return Pages(4 * most, True)
        except MemoryError:
            if most < LARGE:
                raise
            most //= 2


cdef inline Status encode_whole(Worker* worker, const Span* span) noexcept nogil:
    cdef Status status = encode_span(worker, span, 0, span.size)
    return flush(worker, 0) if status == OK else status


@cython.final
cdef class Engine:
    cdef Splitter splitter
    cdef object scanner
    cdef ModelTables model
    cdef Pool pool
    cdef Pages spare_room  # None while a call has it

    def __cinit__(self, model, scanner, cache_bytes, affixes=None):
        if cache_bytes < 0:
            raise ValueError(f"cache_bytes must not be negative, but is {cache_bytes}")
        init_splitter(&self.splitter, scanner, model.space_mark)
        self.scanner = scanner
        if affixes is None:
            self.model = ModelTables(model, self.splitter.scanner in (UNSPLIT, SUPERBPE) or model.joins is not None)
        else:
            self.model = ModelTables(affixes.inner, False)
            self.model.place_symbols(model, affixes.first_ids)
        self.splitter.tables = &self.model.tables
        self.pool = Pool(min(cache_bytes, 1 << 48))
        self.pool.splitter = &self.splitter

    cdef Pages swap_spare_room(self, Pages new):
        with cython.critical_section(self):
            old, self.spare_room = self.spare_room, new
        return old

    cdef Lease encode_small(self, text, const Span* span, Rules rules):
        """Encodes into a leased worker's output buffer. The caller returns the lease to the pool."""
        cdef Lease lease = self.pool.take(&rules.rules)
        cdef Worker* worker = lease.worker
        cdef Status status
        if span.size < BRIEF:
            status = encode_whole(worker, span)
        else:
            with nogil:
                status = encode_whole(worker, span)
        if status != OK:
            self.pool.give_back(lease)
            raise error_for(status, span, None, rules, worker.feed.refused, NULL)
        return lease

    @cython.binding(False)  # CPython calls a builtin method faster than a Cython function object
    def encode_list(self, text, Rules rules not None):
        cdef Span span
        text = view_text(text, &span)
        if span.size >= LARGE:
            ids = self.encode_array(text, rules)
            return new_list(<uint32_t*>address(ids), len(ids))
        cdef Lease lease = self.encode_small(text, &span, rules)
        cdef const Buffer* output = &lease.worker.scratch.output
        try:
            return new_list(<uint32_t*>output.data, output.size // 4)
        finally:
            self.pool.give_back(lease)

    def encode_array(self, text, Rules rules not None, size_t threads=0):
        cdef Span span
        text = view_text(text, &span)
        if span.size >= LARGE:
            return self.encode_many(Texts([text]), rules, threads, (), (), True, None)[0]
        cdef Lease lease = self.encode_small(text, &span, rules)
        try:
            return copy_ids(&lease.worker.scratch.output)
        finally:
            self.pool.give_back(lease)

    def encode_flat(self, Texts texts not None, Rules rules not None, threads=0, before=(), after=(), Pages room=None):
        return self.encode_many(texts, rules, min(threads, MAX_THREADS), before, after, False, room)

    cdef tuple encode_many(self, Texts texts, Rules rules, size_t threads, before, after, bint alone, Pages room):
        cdef SignalWatch watch = SignalWatch(0, NULL, 0)
        cdef Job job
        cdef Worker* workers[MAX_THREADS]
        cdef Lease lease
        cdef Task task
        cdef Pages pages, spare = None
        cdef size_t most = PADDING, i
        frame, offsets = np.array([*before, *after], np.uint32), np.zeros(len(texts) + 1, np.int64)
        memset(&job, 0, sizeof(job))
        job.splitter, job.rules, job.watch = &self.splitter, &rules.rules, &watch
        job.spans, job.documents = <const Span*>texts.spans.data, len(texts)
        job.frame, job.before, job.after = <uint32_t*>address(frame), len(before), len(after)
        job.offsets = <int64_t*>address(offsets)
        cdef size_t units = texts.units + job.documents
        threads = min(threads or default_threads(), units // TASK, <size_t>MAX_THREADS) if units >= LARGE else 1
        leases = []
        try:
            for i in range(threads):
                lease = self.pool.take(job.rules)
                leases.append(lease)
                workers[i] = lease.worker
            if units < LARGE:
                task.start, task.end = TextPosition(0, 0), TextPosition(job.documents, 0)
                with nogil:
                    job.status = encode_task(&job, workers[0], &task)
                job.failed_document, job.refused = workers[0].document, workers[0].feed.refused
                ids = copy_ids(&workers[0].scratch.output)
            else:
                for i in range(job.documents):  # worst case: an id for each byte, and a prefix space with each
                    most += 2 * most_bytes(job.spans[i].form, job.spans[i].size) + job.before + job.after
                if room is not None and <size_t>room.size >= 4 * most:
                    pages = room
                elif 4 * most <= SPARE_ROOM:
                    spare = self.swap_spare_room(None)
                    pages = spare = room_for_ids(SPARE_ROOM // 4) if spare is None else spare
                else:
                    pages = room_for_ids(most)
                job.ids, job.room = <uint32_t*>pages.data, pages.size // 4
                job.fits_worst_case = job.room >= most
                start_signal_watch(&watch, workers[0])
                with nogil:
                    run_job(&job, workers, threads, units)
                if pages is not room and pages is not spare:
                    pages.keep(4 * min(job.total, job.room))
                ids = np.frombuffer(pages, np.uint32, min(job.total, job.room))
                if pages is spare:
                    ids = ids.copy()
                    self.swap_spare_room(spare)
        finally:
            for lease in reversed(leases):  # so the next call takes them in the same order
                self.pool.give_back(lease)
        if job.status != OK:
            index = None if alone else job.failed_document
            raise error_for(job.status, job.spans + job.failed_document, index, rules, job.refused, &watch)
        return ids, offsets

    def count(self, text, Rules rules not None, int64_t limit=-1):
        cdef Span span
        text = view_text(text, &span)
        cdef SignalWatch watch = SignalWatch(0, NULL, 0)
        cdef Lease lease = self.pool.take(&rules.rules)
        cdef Worker* worker = lease.worker
        cdef Status status = OK
        cdef size_t start = 0, stop
        worker.counting = True
        try:
            if span.size >= LARGE:
                start_signal_watch(&watch, worker)
            if span.size < BRIEF:
                status = encode_whole(worker, &span)
            else:
                with nogil:
                    while status == OK and start < span.size and worker.counted <= <uint64_t>limit:
                        # Encode about as much text as should reach the limit, at four characters an id.
                        stop = start + 4 * min(<uint64_t>limit - worker.counted, span.size) + 64
                        stop = next_cut(&self.splitter, &rules.rules, &span, stop, span.size)
                        status = encode_span(worker, &span, start, stop)
                        status, start = flush(worker, 0) if status == OK else status, stop
            if status != OK:
                raise error_for(status, &span, None, rules, worker.feed.refused, &watch)
            return worker.counted if worker.counted <= <uint64_t>limit else limit + 1
        finally:
            self.pool.give_back(lease)

    def split(self, text):
        cdef Span span
        text = view_text(text, &span)
        cdef Rules rules = Rules()
        cdef Splitter splitter = self.splitter
        cdef Lease lease = self.pool.take(&rules.rules)
        cdef Worker* worker = lease.worker
        splitter.tables, splitter.mark_size, worker.feed.splitter = NULL, 0, &splitter
        try:
            status = add_piece(&worker.feed, &span, 0, span.size) or split_window(&worker.feed)
            if status != OK:
                raise error_for(status, &span, None, rules, 0, NULL)
            size = worker.feed.window.text.size
            bitmap = np.frombuffer((<char*>worker.feed.window.starts)[: size // 8 + 1], np.uint8)
            return np.flatnonzero(np.unpackbits(bitmap, count=size, bitorder="little").view(bool))
        finally:
            worker.feed.splitter = &self.splitter
            self.pool.give_back(lease)

    def cut_before(self, text, size_t position, Rules rules not None):
        cdef Span span
        text = view_text(text, &span)
        position = min(position, span.size - 1) if span.size else 0
        while position and not is_safe_cut(&self.splitter, &rules.rules, &span, position):
            position -= 1
        return position

    def cache_info(self):
        return self.pool.totals()

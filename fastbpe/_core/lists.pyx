"""Lists of ids, built from int objects that are made on first use and shared by all vocabularies.

Allocating an int for every id would take longer than encoding it. A table keeps one reference to each
object, as CPython does for its own small ints. Without a GIL each thread has its own table, since threads
that count references to one object slow each other down.
"""

from _thread import _local

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.list cimport PyList_New
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF

from fastbpe._core.bits cimport prefetch
from fastbpe._core.gil cimport FREE_THREADED


cdef extern from "Python.h":
    PyObject* new_int "PyLong_FromUnsignedLong"(unsigned long value) except NULL
    void add_reference "Py_INCREF"(PyObject* item)
    PyObject** PySequence_Fast_ITEMS(list items)

cdef enum:
    SHARED_INTS = 1 << 18  # enough for Gemma's vocabulary; a larger id gets an object of its own
    STEP = 128  # ids whose objects are prefetched together
    SIGNAL_PERIOD = 1 << 22


@cython.final
cdef class Ints:
    cdef PyObject** table  # by value, or NULL. The last entry stands for all larger ids, and stays NULL

    def __cinit__(self):
        self.table = <PyObject**>PyMem_Calloc(SHARED_INTS + 1, sizeof(PyObject*))
        if self.table == NULL:
            raise MemoryError

    def __dealloc__(self):
        cdef size_t value
        for value in range(<size_t>SHARED_INTS if self.table != NULL else 0):
            Py_XDECREF(self.table[value])
        PyMem_Free(self.table)


cdef Ints of_process = None if FREE_THREADED else Ints()
cdef object per_thread = _local()


cdef Ints of_thread():
    try:
        return per_thread.ints
    except AttributeError:
        per_thread.ints = Ints()
        return per_thread.ints


cdef PyObject* first_use(PyObject** table, uint32_t value) except NULL:
    """A new reference to an int that the table does not have."""
    cdef PyObject* item = table[value] if value < SHARED_INTS else NULL  # an earlier id of this step may have made it
    if item == NULL:
        item = new_int(value)
        if value >= SHARED_INTS:
            return item
        table[value] = item
    add_reference(item)
    return item


cdef list new_list(const uint32_t* ids, size_t count):
    cdef Ints ints = of_thread() if FREE_THREADED else of_process
    cdef PyObject** table = ints.table
    cdef list result = PyList_New(count)
    cdef PyObject** items = PySequence_Fast_ITEMS(result)
    cdef PyObject* found[STEP]
    cdef size_t start = 0, size, i
    while start < count:
        size = min(<size_t>STEP, count - start)
        # Two loops, so that the cache misses of a whole step overlap.
        for i in range(size):
            found[i] = table[min(ids[start + i], <uint32_t>SHARED_INTS)]
            prefetch(found[i])
        for i in range(size):
            if found[i] == NULL:
                items[start + i] = first_use(table, ids[start + i])
            else:
                add_reference(found[i])
                items[start + i] = found[i]
        start += size
        if start % SIGNAL_PERIOD == 0:
            PyErr_CheckSignals()
    return result

"""Lists of ids, built from int objects that are made once and shared by all vocabularies.

The objects lie in one table in the order of their values, so an id gives the address of its int with no look-up.
Each is a copy of a new int, whose one reference stays with the table. So, like CPython's own small ints, it is
never freed; and the table is never unmapped, as a list can outlive this module.
"""

from cpython.exc cimport PyErr_CheckSignals
from cpython.list cimport PyList_New
from cpython.object cimport PyObject
from libc.string cimport memcpy

from fastbpe._core.bits cimport prefetch
from fastbpe._core.system cimport map_pages


cdef extern from "Python.h":
    """
    #define KEPT_INTS (1U << (PyLong_SHIFT < 18 ? PyLong_SHIFT : 18))
    """
    const uint32_t KEPT_INTS  # enough for Gemma, in 8 MiB; and each has one digit, which a PyLongObject holds
    ctypedef struct PyLongObject:
        pass
    PyObject* new_int "PyLong_FromUnsignedLong"(unsigned long value) except NULL
    void add_reference "Py_INCREF"(PyObject* item)
    void drop_reference "Py_DECREF"(PyObject* item)
    PyObject** PySequence_Fast_ITEMS(list items)

cdef enum:
    SMALL = 257  # CPython has one object for each int below this, and careless programs compare those with `is`
    STEP = 128  # ids whose objects are fetched together
    SIGNAL_PERIOD = 1 << 22

cdef PyLongObject* table = NULL  # an entry has no type until it is first needed
cdef PyObject* small[SMALL + 1]  # the last stays NULL


cdef int make_table() except -1:
    global table
    cdef int i
    for i in range(SMALL):
        small[i] = new_int(i)
    table = <PyLongObject*>map_pages(KEPT_INTS * sizeof(PyLongObject), True)
    if table == NULL:
        raise MemoryError("cannot map the table of int objects")
    return 0


cdef int make_int(PyObject* entry, uint32_t value) except -1:
    cdef PyObject* model = new_int(value)
    memcpy(entry, model, model.ob_type.tp_basicsize + model.ob_type.tp_itemsize)
    drop_reference(model)
    return 0


cdef inline PyObject* kept_int(PyLongObject* ints, uint32_t value) noexcept:
    """With no branch, as punctuation has small ids and words have large ones."""
    cdef size_t large = -<size_t>(value >= SMALL)
    return <PyObject*>(<size_t>small[min(value, <uint32_t>SMALL)] | <size_t>(ints + value) & large)


cdef list new_list(const uint32_t* ids, size_t count):
    if table == NULL:
        make_table()
    cdef list result = PyList_New(count)
    cdef PyObject** items = PySequence_Fast_ITEMS(result)
    cdef PyLongObject* ints = table
    cdef PyObject* item
    cdef size_t start = 0, stop, i
    while start < count:
        stop = min(start + STEP, count)
        for i in range(start, stop):
            prefetch(ints + ids[i])
        for i in range(start, stop):
            if ids[i] >= KEPT_INTS:
                items[i] = new_int(ids[i])
                continue
            item = kept_int(ints, ids[i])
            if item.ob_type == NULL:
                make_int(item, ids[i])
            add_reference(item)
            items[i] = item
        start = stop
        if start % SIGNAL_PERIOD == 0:
            PyErr_CheckSignals()
    return result

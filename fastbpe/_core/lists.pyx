"""Lists of ids, built from int objects that are made once."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.list cimport PyList_New
from cpython.ref cimport Py_XDECREF


cdef extern from "Python.h":
    PyObject* new_int "PyLong_FromUnsignedLong"(unsigned long value) except NULL
    void add_reference "Py_INCREF"(PyObject* item)
    PyObject** PySequence_Fast_ITEMS(list items)
    void prefetch "__builtin_prefetch"(const void* p)

cdef enum:
    STEP = 128  # ids whose objects are fetched together
    SIGNAL_PERIOD = 1 << 22


@cython.no_gc
cdef class Integers:
    def __cinit__(self, size_t size):
        self.pages = Pages((size + 1) * sizeof(PyObject*), True)  # the last stays NULL
        self.objects, self.size = <PyObject**>self.pages.data, size

    def __dealloc__(self):
        cdef size_t i
        for i in range(self.size):
            Py_XDECREF(self.objects[i])

    cdef list to_list(self, const uint32_t* ids, size_t count):
        cdef list result = PyList_New(count)
        cdef PyObject** items = PySequence_Fast_ITEMS(result)
        cdef PyObject** objects = self.objects
        cdef PyObject* ready[STEP]
        cdef PyObject* item
        cdef size_t start = 0, stop, i, size = self.size
        while start < count:
            stop = min(start + STEP, count)
            for i in range(start, stop):
                item = ready[i - start] = objects[min(<size_t>ids[i], size)]
                prefetch(item)
            for i in range(start, stop):
                item = ready[i - start]
                if item == NULL:
                    item = objects[min(<size_t>ids[i], size)]
                if item == NULL:
                    item = items[i] = new_int(ids[i])
                    if ids[i] >= size:
                        continue
                    objects[ids[i]] = item
                items[i] = item
                add_reference(item)
            start = stop
            if start % SIGNAL_PERIOD == 0:
                PyErr_CheckSignals()
        return result

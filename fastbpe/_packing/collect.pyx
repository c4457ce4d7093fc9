"""Reads documents of any kind from a Python iterator into one buffer of ids."""

cimport cython
from cpython.buffer cimport (
    PyBUF_FORMAT, PyBUF_STRIDES, PyBuffer_Release, PyObject_CheckBuffer, PyObject_GetBuffer,
)
from cpython.exc cimport PyErr_CheckSignals
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, strchr

from collections.abc import Mapping, Sequence

import numpy as np

ctypedef fused integer:
    int8_t
    uint8_t
    int16_t
    uint16_t
    int32_t
    uint32_t
    int64_t


cdef bint narrow(uint32_t* out, const integer* ids, Py_ssize_t count) noexcept nogil:
    """Copies ids, which may be unaligned. False if one is out of range."""
    cdef integer value
    cdef uint64_t seen = 0
    cdef Py_ssize_t i
    for i in range(count):
        memcpy(&value, <const char*>ids + i * sizeof(integer), sizeof(integer))
        seen |= <uint64_t><int64_t>value
        out[i] = <uint32_t>value
    return seen >> 32 == 0


cdef Py_ssize_t narrow_ints(uint32_t* out, list document, Py_ssize_t count) except -1:
    """Copies the ids at the front of a list that are plain ints, and says how many. No Python code runs."""
    cdef PyObject** items
    cdef Py_ssize_t i = 0
    with cython.critical_section(document):
        items = PySequence_Fast_ITEMS(document)
        count = min(count, len(document), 1 << 24)  # a longer list must let Ctrl-C through
        try:
            while i < count and type(<object>items[i]) is int:
                out[i] = <uint32_t><object>items[i]
                i += 1
        except OverflowError:
            pass
    return i


cdef class Collector:
    cdef object array
    cdef uint32_t[::1] ids
    cdef Py_ssize_t used

    def __cinit__(self):
        self.ids = self.array = np.empty(1, np.uint32)

    cdef uint32_t* reserve(self, Py_ssize_t count, Py_ssize_t least) except NULL:
        if count >= self.ids.shape[0] - self.used:
            array = np.empty(max(<object>self.used + count + 1, least, 2 * self.used), np.uint32)
            array[: self.used] = self.array[: self.used]
            self.ids = self.array = array
        return &self.ids[self.used]

    cdef bint add_buffer(self, document, Py_ssize_t least) except -1:
        """Adds a contiguous row of native integers. False for anything else."""
        cdef Py_buffer view
        cdef const char* code
        cdef uint32_t* out
        cdef Py_ssize_t count
        cdef bint signed_, sound
        PyObject_GetBuffer(document, &view, PyBUF_FORMAT | PyBUF_STRIDES)
        try:
            code = view.format if view.format else <char*>"B"
            code += code[0] == c'<' or code[0] == c'=' or code[0] == c'@'
            if view.ndim != 1 or not code[0] or code[1] or not strchr("bBhHiIlLqQ", code[0]):
                return False
            count, signed_ = view.len // view.itemsize, code[0] >= c'a'
            if count > 1 and view.strides and view.strides[0] != view.itemsize:
                return False
            out = self.reserve(count, least)
            if view.itemsize == 8:
                sound = narrow(out, <const int64_t*>view.buf, count)
            elif view.itemsize == 4 and signed_:
                sound = narrow(out, <const int32_t*>view.buf, count)
            elif view.itemsize == 4:
                sound = narrow(out, <const uint32_t*>view.buf, count)
            elif view.itemsize == 2 and signed_:
                sound = narrow(out, <const int16_t*>view.buf, count)
            elif view.itemsize == 2:
                sound = narrow(out, <const uint16_t*>view.buf, count)
            elif signed_:
                sound = narrow(out, <const int8_t*>view.buf, count)
            else:
                sound = narrow(out, <const uint8_t*>view.buf, count)
        finally:
            PyBuffer_Release(&view)
        if sound:
            self.used += count
        return sound

    cdef int add_list(self, list document, Py_ssize_t least) except -1:
        cdef Py_ssize_t i, count = len(document)
        cdef uint32_t* out = self.reserve(count, least)
        cdef long long value
        cdef int overflow
        for i in range(narrow_ints(out, document, count), count):
            if len(document) != count:  # an item's __index__ can run any code
                raise ValueError("its list of ids changed while it was read")
            item = document[i]
            if type(item) is not int and (type(item) is bool or not hasattr(item, "__index__")):
                raise TypeError(f"it holds {type(item).__name__} where an id should be")
            value = PyLong_AsLongLongAndOverflow(item, &overflow)
            if value >> 32:
                raise ValueError(f"id {item} is not between 0 and 2**32 - 1")
            out[i] = value
            if i & 0xFFFFF == 0xFFFFF:
                PyErr_CheckSignals()
        self.used += count
        return 0

    cdef int add(self, document, Py_ssize_t least) except -1:
        if type(document) is list:
            return self.add_list(document, least)
        if not PyObject_CheckBuffer(document):
            if not hasattr(document, "__array__"):
                if not isinstance(document, Sequence):
                    raise TypeError(f"it is {type(document).__name__}, not a text or a sequence of ids")
                return self.add_list(list(document), least)
            document = np.asarray(document)
        if self.add_buffer(document, least):
            return 0
        # What is left is rare, or wrong: the list's checks then say how.
        array = np.asarray(document)
        if array.ndim != 1:
            raise TypeError(f"it has shape {array.shape}, and is not a text or a sequence of ids")
        return self.add_list(array.tolist(), least)


class BadDocument(Exception):
    pass


cdef look_up(record, field):
    if field not in record:
        raise ValueError(f"no field {field!r}; the fields are {', '.join(map(repr, record))}")
    return record[field]


def collect(documents, field, mask_field, Py_ssize_t size):
    cdef Collector collector = Collector()
    cdef Py_ssize_t weight = 0, least = size // 4 + size // 32
    cdef list offsets = [0], masks = []
    cdef dict texts = {}
    cdef type plain = list  # the last type seen that is no mapping: asking Mapping is slow
    for document in documents:
        try:
            if type(document) is dict or type(document) is not plain and isinstance(document, Mapping):
                if mask_field is not None:
                    masks.append(look_up(document, mask_field))
                document = look_up(document, field)
            elif mask_field is not None:
                raise TypeError(f"it is {type(document).__name__}, not a mapping with {mask_field!r}")
            else:
                plain = type(document)
            if isinstance(document, (str, bytes, bytearray)):
                texts[len(offsets) - 1] = bytes(document) if isinstance(document, bytearray) else document
                weight += len(document)
            else:
                collector.add(document, least)
        except (TypeError, ValueError) as error:
            raise BadDocument(len(offsets) - 1, error) from None
        offsets.append(collector.used)
        weight += 64
        if weight + 4 * collector.used >= size:
            break
    return collector.array[: collector.used], np.array(offsets, np.int64), texts, masks

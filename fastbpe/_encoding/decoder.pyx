"""Ids to bytes.

Each id has a 16-byte slot: up to 15 bytes of token, then their count. Decoding copies the whole slot and
advances by the count, so the usual token costs one load and one store. The slot of a longer token holds
its place in `long_tokens` instead.
"""

from cpython.buffer cimport PyBUF_RECORDS_RO, PyBuffer_Release, PyObject_CheckBuffer, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.number cimport PyNumber_Index
from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF
from cpython.sequence cimport PySequence_Check, PySequence_Fast_GET_ITEM, PySequence_Fast_GET_SIZE
from libc.stdint cimport UINT32_MAX, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset, strchr

from fastbpe._core.bits cimport prefetch


cdef extern from "Python.h":
    PyObject* new_bytes "PyBytes_FromStringAndSize"(const char*, Py_ssize_t) except NULL
    int _PyBytes_Resize(PyObject**, Py_ssize_t) except -1

cdef enum:
    INLINE = 15  # the most bytes that a slot holds
    LONG = 16  # a slot's count for a longer token
    UNKNOWN = 255  # and for an id with no token
    CHUNK = 1024  # ids are copied out of the caller's object this many at a time, then checked and used
    AHEAD = 32  # how far ahead of their use the int objects of a list are fetched

cdef struct Slot:
    char data[INLINE]
    uint8_t count

cdef struct Output:
    PyObject* data  # a bytes object that nobody else sees yet
    Py_ssize_t used

ctypedef fused Item:
    uint16_t
    int32_t
    uint32_t
    int64_t
    uint64_t


cdef uint32_t as_id(object value) except? 0:
    value = PyNumber_Index(value)
    if not 0 <= value <= UINT32_MAX:
        raise OverflowError(f"{value} is not an id: ids are from 0 to {UINT32_MAX}")
    return value


cdef int read_items(
    const char* data, Py_ssize_t stride, Py_ssize_t count, uint32_t* ids, Item item
) except -1:
    """Copies integers of the type of `item`."""
    cdef Py_ssize_t i
    for i in range(count):
        memcpy(&item, data + i * stride, sizeof(Item))
        if <uint64_t><int64_t>item >> 32:
            as_id(item)
        ids[i] = <uint32_t>item
    return 0


cdef bint is_readable(const Py_buffer* view) noexcept:
    """Whether a buffer is a row of one of the native types in Item."""
    cdef const char* kinds = b"H" if view.itemsize == 2 else b"iIlL" if view.itemsize == 4 else b"lLqQ"
    if view.ndim != 1 or view.format == NULL or view.itemsize not in (2, 4, 8):
        return False
    return view.format[0] != 0 and view.format[1] == 0 and strchr(kinds, view.format[0]) != NULL


cdef int reserve(Output* out, Py_ssize_t more) except -1:
    if PyBytes_GET_SIZE(<object>out.data) - out.used < more:
        _PyBytes_Resize(&out.data, out.used + out.used // 2 + more)
    return 0


cdef class DecodeTable:
    """The bytes of every id. `overrides` add to or replace the tokens, and may be empty."""

    cdef Slot* slots
    cdef uint32_t size
    cdef list long_tokens

    def __cinit__(self, bytes data not None, const uint32_t[::1] offsets not None, dict overrides not None):
        cdef Py_ssize_t i
        self.size = max(offsets.shape[0] - 1, max(overrides, default=0) + 1)
        self.long_tokens = []
        self.slots = <Slot*>PyMem_Malloc(<size_t>self.size * sizeof(Slot))
        if self.slots == NULL:
            raise MemoryError
        memset(self.slots, UNKNOWN, <size_t>self.size * sizeof(Slot))
        for i in range(offsets.shape[0] - 1):
            if not offsets[i] <= offsets[i + 1] <= len(data):
                raise ValueError(f"token {i} lies outside the tokens' data")
            if offsets[i] < offsets[i + 1]:
                self.store(i, <const char*>data + offsets[i], offsets[i + 1] - offsets[i])
        for token_id, token in overrides.items():
            self.store(as_id(token_id), <bytes?>token, len(token))

    def __dealloc__(self):
        PyMem_Free(self.slots)

    def knows(self, token_id):
        return 0 <= token_id < self.size and self.slots[<uint32_t>token_id].count != UNKNOWN

    def token(self, token_id):
        """The bytes of one id."""
        cdef uint32_t i = as_id(token_id)
        if i < self.size and self.slots[i].count <= INLINE:
            return PyBytes_FromStringAndSize(self.slots[i].data, self.slots[i].count)
        return self.long_token(i)

    def join(self, ids):
        """The bytes of a sequence or an array of ids."""
        cdef Output out = Output(NULL, 0)
        try:
            if type(ids) is list or type(ids) is tuple:
                self.write_sequence(&out, ids)
            elif isinstance(ids, str) or not PySequence_Check(ids):
                raise TypeError(f"expected a sequence of ids, not {type(ids).__name__}")
            elif not self.write_buffer(&out, ids):
                self.write_sequence(&out, list(ids.tolist() if hasattr(ids, "tolist") else ids))
            _PyBytes_Resize(&out.data, out.used)
            return <object>out.data
        finally:
            Py_XDECREF(out.data)

    cdef int store(self, uint32_t token_id, const char* token, Py_ssize_t length) except -1:
        cdef Slot* slot = &self.slots[token_id]
        cdef Py_ssize_t place = len(self.long_tokens)
        if length <= INLINE:
            memcpy(slot.data, token, length)
            slot.count = length
        else:
            self.long_tokens.append(PyBytes_FromStringAndSize(token, length))
            memcpy(slot.data, &place, sizeof(place))
            slot.count = LONG
        return 0

    cdef bytes long_token(self, uint32_t token_id):
        cdef Py_ssize_t place
        if token_id >= self.size or self.slots[token_id].count != LONG:
            raise KeyError(f"id {token_id} is not in the vocabulary")
        memcpy(&place, self.slots[token_id].data, sizeof(place))
        return self.long_tokens[place]

    cdef int start(self, Output* out, Py_ssize_t count) except -1:
        if count >> 56:  # an array with no stride can claim any length
            raise MemoryError(f"no memory for the bytes of {count} ids")
        # Few texts have over 5 bytes a token, so the output is seldom moved.
        out.data = new_bytes(NULL, 5 * count + sizeof(Slot) * (min(count, <Py_ssize_t>CHUNK) + 1))
        return 0

    cdef int write(self, Output* out, const uint32_t* ids, Py_ssize_t count) except -1:
        cdef const Slot* slots = self.slots
        cdef uint32_t size = self.size
        cdef Py_ssize_t i = 0
        cdef char* start
        cdef char* end
        cdef bytes token
        while i < count:
            reserve(out, (count - i) * sizeof(Slot))
            start = PyBytes_AS_STRING(<object>out.data)
            end = start + out.used
            while i < count and ids[i] < size and slots[ids[i]].count <= INLINE:
                memcpy(end, &slots[ids[i]], sizeof(Slot))
                end += slots[ids[i]].count
                i += 1
            out.used = end - start
            if i < count:
                token = self.long_token(ids[i])
                reserve(out, len(token))
                memcpy(PyBytes_AS_STRING(<object>out.data) + out.used, <const char*>token, len(token))
                out.used += len(token)
                i += 1
        return PyErr_CheckSignals()

    cdef int write_sequence(self, Output* out, object items) except -1:
        """Reads the length afresh for each item: an __index__ or a signal handler may change a list."""
        cdef uint32_t ids[CHUNK]
        cdef Py_ssize_t i = 0, count = 0
        cdef object item = 0
        self.start(out, PySequence_Fast_GET_SIZE(items))
        try:
            while i < PySequence_Fast_GET_SIZE(items):
                if i + AHEAD < PySequence_Fast_GET_SIZE(items):
                    prefetch(PySequence_Fast_GET_ITEM(items, i + AHEAD))
                item = <object>PySequence_Fast_GET_ITEM(items, i)
                ids[count] = <uint32_t>item if type(item) is int else as_id(item)
                i += 1
                count += 1
                if count == CHUNK:
                    self.write(out, ids, count)
                    count = 0
        except OverflowError:
            as_id(item)  # raises with a message that names the value
            raise
        return self.write(out, ids, count)

    cdef bint write_buffer(self, Output* out, object array) except -1:
        """False, with nothing written, unless the object is a buffer of a usual integer type."""
        cdef Py_buffer view
        cdef uint32_t ids[CHUNK]
        cdef Py_ssize_t done = 0, count, stride
        cdef const char* data
        if not PyObject_CheckBuffer(array):
            return False
        PyObject_GetBuffer(array, &view, PyBUF_RECORDS_RO)
        try:
            if not is_readable(&view):
                return False
            stride = view.itemsize if view.strides == NULL else view.strides[0]
            self.start(out, view.shape[0])
            while done < view.shape[0]:
                count = min(view.shape[0] - done, <Py_ssize_t>CHUNK)
                data = <const char*>view.buf + done * stride
                if view.itemsize == 2:
                    read_items[uint16_t](data, stride, count, ids, 0)
                elif view.itemsize == 8 and view.format[0] in b"LQ":
                    read_items[uint64_t](data, stride, count, ids, 0)
                elif view.itemsize == 8:
                    read_items[int64_t](data, stride, count, ids, 0)
                elif view.format[0] in b"IL":
                    read_items[uint32_t](data, stride, count, ids, 0)
                else:
                    read_items[int32_t](data, stride, count, ids, 0)
                self.write(out, ids, count)
                done += count
            return True
        finally:
            PyBuffer_Release(&view)

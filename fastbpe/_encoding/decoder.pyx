"""Ids to bytes.

Each id has a 16-byte slot: up to 15 bytes of token, then their count. Decoding copies the whole slot and
advances by the count, so the usual token costs one load and one store. The slot of a longer token holds
its place in `long_tokens` instead. A skipped id has a count of 0, so padding costs no branch.
"""

cimport cython
from cpython.buffer cimport PyBUF_RECORDS_RO, PyBuffer_Release, PyObject_CheckBuffer, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.exc cimport PyErr_CheckSignals
from cpython.long cimport PyLong_AsLongAndOverflow
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.number cimport PyNumber_Index
from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF
from cpython.sequence cimport PySequence_Check, PySequence_Fast_GET_ITEM, PySequence_Fast_GET_SIZE
from libc.stdint cimport UINT32_MAX, int32_t, int64_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset, strchr

from fastbpe._core.bits cimport prefetch


cdef extern from "Python.h":
    PyObject* new_bytes "PyBytes_FromStringAndSize"(const char*, Py_ssize_t) except NULL
    int _PyBytes_Resize(PyObject**, Py_ssize_t) except -1

cdef enum:
    LONG = 16  # a slot's count for a longer token
    UNKNOWN = 255  # and for an id with no token
    SKIPPED = 1  # in the first byte of a slot whose count is 0, to tell a skipped id from an empty token
    CHUNK = 1024  # ids are copied out of the caller's object this many at a time, then checked and used
    AHEAD = 32  # how far ahead of their use the int objects of a list are fetched

ctypedef fused Item:
    uint16_t
    int32_t
    uint32_t
    int64_t
    uint64_t


cpdef object on_host(object ids):
    """A PyTorch tensor, on any device, as a NumPy array. Anything else as it is."""
    return ids.numpy(force=True) if hasattr(ids, "detach") else ids


cdef uint32_t as_id(object value, bint lenient=False) except? 0:
    """If `lenient`, an integer that cannot be an id becomes one that no vocabulary has."""
    if type(value) is list:
        raise TypeError("expected an id, not a list: decode_batch takes many sequences")
    value = PyNumber_Index(value)
    if not 0 <= value <= UINT32_MAX:
        if lenient:
            return UINT32_MAX
        raise OverflowError(f"{value} is not an id: ids are from 0 to {UINT32_MAX}")
    return value


cdef int read_items(
    const char* data, Py_ssize_t stride, Py_ssize_t count, uint32_t* ids, bint lenient, Item item
) except -1:
    """Copies integers of the type of `item`."""
    cdef Py_ssize_t i
    for i in range(count):
        memcpy(&item, data + i * stride, sizeof(Item))
        if not <uint64_t><int64_t>item >> 32:
            ids[i] = <uint32_t>item
        else:
            ids[i] = UINT32_MAX if lenient else as_id(item)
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


cdef int append(Output* out, bytes token) except -1:
    reserve(out, len(token))
    memcpy(PyBytes_AS_STRING(<object>out.data) + out.used, <const char*>token, len(token))
    out.used += len(token)
    return 0


cdef class DecodeTable:
    def __cinit__(
        self,
        bytes data not None,
        const uint32_t[::1] offsets not None,
        dict overrides not None,
        prefix=None,
        skipped=(),
        bint skip_unknown=False,
        bint skip_negative=False,
    ):
        cdef Py_ssize_t i
        self.prefix, self.spaces = prefix, 0 if prefix is None else prefix.spaces
        self.skip_unknown, self.skip_negative = skip_unknown, skip_unknown and skip_negative
        self.size = max(offsets.shape[0] - 1, max(overrides, default=0) + 1, max(skipped, default=0) + 1)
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
        for token_id in skipped:
            i = as_id(token_id)
            self.slots[i].data[0], self.slots[i].count = SKIPPED, 0

    def __dealloc__(self):
        PyMem_Free(self.slots)

    def knows(self, token_id):
        return 0 <= token_id < self.size and self.slots[<uint32_t>token_id].count != UNKNOWN

    def token(self, token_id):
        return self.token_of(as_id(token_id))

    def kept(self, ids):
        return [token_id for token_id in on_host(ids) if not self.skips(as_id(token_id, self.skip_negative))]

    def join(self, ids):
        cdef Py_ssize_t spaces = self.spaces
        return self.join_from(ids, &spaces)

    cdef bytes join_from(self, object ids, Py_ssize_t* spaces):
        """Goes on from a state of the prefix rule, and updates it unless an id is refused."""
        cdef Output out = Output(NULL, 0, spaces[0])
        if type(ids) is not list and type(ids) is not tuple:
            ids = on_host(ids)
            if isinstance(ids, str) or not PySequence_Check(ids):
                raise TypeError(f"expected a sequence of ids, not {type(ids).__name__}")
            if getattr(ids, "ndim", 1) != 1:
                raise TypeError(f"expected ids in 1 dimension, not {ids.ndim}: decode_batch takes 2")
        try:
            if type(ids) is list or type(ids) is tuple:
                with cython.critical_section(ids):
                    self.write_sequence(&out, ids)
            elif not self.write_buffer(&out, ids):
                self.write_sequence(&out, list(ids.tolist() if hasattr(ids, "tolist") else ids))
            _PyBytes_Resize(&out.data, out.used)
            spaces[0] = out.spaces
            return <object>out.data
        finally:
            Py_XDECREF(out.data)

    cdef int store(self, uint32_t token_id, const char* token, Py_ssize_t length) except -1:
        cdef Slot* slot = &self.slots[token_id]
        cdef Py_ssize_t place = len(self.long_tokens)
        if length <= INLINE:
            slot.data[0] = 0
            memcpy(slot.data, token, length)
            slot.count = length
        else:
            self.long_tokens.append(PyBytes_FromStringAndSize(token, length))
            memcpy(slot.data, &place, sizeof(place))
            slot.count = LONG
        return 0

    cdef bint skips(self, uint32_t token_id) noexcept:
        if token_id >= self.size or self.slots[token_id].count == UNKNOWN:
            return self.skip_unknown
        return self.slots[token_id].count == 0 and self.slots[token_id].data[0] == SKIPPED

    cdef bytes token_of(self, uint32_t token_id):
        cdef Py_ssize_t place
        if token_id < self.size and self.slots[token_id].count <= INLINE:
            return PyBytes_FromStringAndSize(self.slots[token_id].data, self.slots[token_id].count)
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
        while out.spaces and i < count:
            if not self.skips(ids[i]):
                token, out.spaces = self.prefix.trim(out.spaces, ids[i], self.token_of(ids[i]))
                append(out, <bytes?>token)
            i += 1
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
                if not self.skips(ids[i]):
                    append(out, self.token_of(ids[i]))
                i += 1
        return PyErr_CheckSignals()

    cdef int write_sequence(self, Output* out, object items) except -1:
        """Reads the length afresh for each item: an __index__ or a signal handler may change a list."""
        cdef uint32_t ids[CHUNK]
        cdef Py_ssize_t i = 0, count = 0
        cdef long value
        cdef int overflow
        self.start(out, PySequence_Fast_GET_SIZE(items))
        while i < PySequence_Fast_GET_SIZE(items):
            if i + AHEAD < PySequence_Fast_GET_SIZE(items):
                prefetch(PySequence_Fast_GET_ITEM(items, i + AHEAD))
            item = <object>PySequence_Fast_GET_ITEM(items, i)
            value = PyLong_AsLongAndOverflow(item, &overflow) if type(item) is int else -1
            ids[count] = value if 0 <= value <= UINT32_MAX else as_id(item, self.skip_negative)
            i += 1
            count += 1
            if count == CHUNK:
                self.write(out, ids, count)
                count = 0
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
                    read_items[uint16_t](data, stride, count, ids, self.skip_negative, 0)
                elif view.itemsize == 8 and view.format[0] in b"LQ":
                    read_items[uint64_t](data, stride, count, ids, self.skip_negative, 0)
                elif view.itemsize == 8:
                    read_items[int64_t](data, stride, count, ids, self.skip_negative, 0)
                elif view.format[0] in b"IL":
                    read_items[uint32_t](data, stride, count, ids, self.skip_negative, 0)
                else:
                    read_items[int32_t](data, stride, count, ids, self.skip_negative, 0)
                self.write(out, ids, count)
                done += count
            return True
        finally:
            PyBuffer_Release(&view)

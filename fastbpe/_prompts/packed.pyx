"""Ids that are kept: a PackedIds is one pointer, to a bytes object of native uint32."""

import operator
import sys
from array import array
from collections.abc import Mapping, Sequence, Set

import numpy as np

cimport cython
from cpython.buffer cimport PyBUF_FORMAT, PyBUF_ND, PyBUF_STRIDES, PyBUF_WRITABLE, PyObject_CheckBuffer
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.object cimport PyTypeObject
from libc.stdint cimport UINT32_MAX, int64_t, uint32_t

from fastbpe._core.lists cimport new_list

from fastbpe._util.errors import UnsupportedError

cdef enum:
    FORMAT = 1  # of pickles: little-endian uint32
    SHOWN = 8

cdef tuple NO_IDS = ()


cdef PackedIds packed(bytes data):
    cdef PackedIds ids = PackedIds.__new__(PackedIds)
    ids.data, ids.size = data, len(data) // 4
    return ids


cdef bytes pack(values):
    if isinstance(values, PackedIds):
        return (<PackedIds>values).data
    if isinstance(values, (str, bytes, bytearray, Mapping, Set)):
        raise TypeError(f"expected a sequence of ids, not {type(values).__name__}")
    if PyObject_CheckBuffer(values) or hasattr(values, "__array__"):
        values = np.asarray(values)
        if values.ndim != 1:
            raise ValueError(f"expected one row of ids, not an array of shape {values.shape}")
        if values.dtype == np.uint32 or not values.size:
            return values.tobytes()
        if values.dtype.kind not in "iuO":
            raise TypeError(f"ids must be integers, not {values.dtype}")
        if values.dtype.kind != "O" and values.min() >= 0 and int(values.max()) <= UINT32_MAX:
            return values.astype(np.uint32).tobytes()
    values = tuple(values)
    try:
        return array("I", values).tobytes()
    except (TypeError, OverflowError):
        for place, value in enumerate(values):
            if not hasattr(value, "__index__"):
                kind = type(value).__name__
                raise TypeError(f"ids must be integers, but item {place} is a {kind}") from None
            if not 0 <= operator.index(value) <= UINT32_MAX:
                raise OverflowError(f"ids are from 0 to {UINT32_MAX}, but item {place} is {value}") from None
        raise


@cython.final
@cython.no_gc
@cython.collection_type("sequence")
cdef class PackedIds:
    """An immutable, hashable sequence of ids, 4 bytes each, and a read-only buffer of uint32."""

    cdef bytes data
    cdef Py_ssize_t size

    def __cinit__(self, ids=NO_IDS, /):
        self.data = b"" if ids is NO_IDS else pack(ids)
        self.size = len(self.data) // 4

    cdef inline const uint32_t* items(self) noexcept:
        return <const uint32_t*>PyBytes_AS_STRING(self.data)

    @property
    def nbytes(self):
        return 4 * self.size

    def tolist(self):
        """A new list of the ids."""
        return new_list(self.items(), self.size)

    def count(self, value, /):
        return self.tolist().count(value)

    def index(self, value, start=0, stop=sys.maxsize, /):
        return self.tolist().index(value, start, stop)

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        if isinstance(index, slice):
            return packed(memoryview(self)[index].tobytes())
        index = operator.index(index)
        if not -self.size <= index < self.size:
            raise IndexError(f"index {index} is out of range for {self.size} ids")
        return self.items()[<Py_ssize_t>(index + self.size if index < 0 else index)]

    def __iter__(self):
        return iter(memoryview(self))

    def __reversed__(self):
        return iter(memoryview(self)[::-1])

    def __eq__(self, other):
        if isinstance(other, PackedIds):
            return self.data == (<PackedIds>other).data
        if isinstance(other, list):  # not tuples: they would have to hash alike
            return self.size == len(other) and self.tolist() == other
        return NotImplemented

    def __hash__(self):
        return hash(self.data)

    def __copy__(self):
        return self

    def __deepcopy__(self, memo):
        return self

    def __reduce__(self):
        return PackedIds._restore, (FORMAT, np.asarray(self).astype("<u4").tobytes())

    @classmethod
    def _restore(cls, version, data):
        if version != FORMAT:
            raise UnsupportedError(
                f"these ids were pickled in format {version}, and this fastbpe reads format {<int>FORMAT}"
            )
        return cls(np.frombuffer(data, "<u4"))

    def __sizeof__(self):
        return PackedIds.__basicsize__ + sys.getsizeof(self.data)

    def __repr__(self):
        if self.size <= 2 * SHOWN:
            return f"PackedIds({self.tolist()})"
        return f"<PackedIds: {self.size} ids, [{', '.join(map(str, self[:SHOWN]))}, ...]>"

    def __getbuffer__(self, Py_buffer* view, int flags):
        if flags & PyBUF_WRITABLE:
            raise BufferError("PackedIds is read-only")
        view.obj, view.buf, view.len = self, <void*>self.items(), 4 * self.size
        view.readonly, view.itemsize, view.ndim = True, 4, 1
        view.format = <char*>"I" if flags & PyBUF_FORMAT else NULL
        view.shape = &self.size if flags & PyBUF_ND else NULL
        view.strides = &view.itemsize if flags & PyBUF_STRIDES == PyBUF_STRIDES else NULL
        view.suboffsets = view.internal = NULL


@cython.final
@cython.no_gc
cdef class KeptPrompt:
    """A prompt that passed `filter_by_length`: its `index` among the texts, and its `ids`."""

    cdef readonly Py_ssize_t index
    cdef readonly PackedIds ids

    def __cinit__(self, Py_ssize_t index, PackedIds ids not None):
        self.index, self.ids = index, ids

    def __eq__(self, other):
        if not isinstance(other, KeptPrompt):
            return NotImplemented
        return self.index == other.index and self.ids == other.ids

    def __hash__(self):
        return hash((self.index, self.ids))

    def __reduce__(self):
        return KeptPrompt, (self.index, self.ids)

    def __repr__(self):
        return f"KeptPrompt(index={self.index}, ids={self.ids!r})"


def keep_short(const uint32_t[::1] ids, const int64_t[::1] offsets, list indexes not None, int64_t most):
    cdef list kept = []
    cdef Py_ssize_t i
    cdef int64_t start, end
    for i, index in zip(range(offsets.shape[0] - 1), indexes, strict=True):
        start, end = offsets[i], offsets[i + 1]
        if not 0 <= start <= end <= ids.shape[0]:
            raise ValueError(f"document {index} spans ids {start} to {end} of {ids.shape[0]}")
        if end - start <= most:
            data = PyBytes_FromStringAndSize(<const char*>&ids[start], 4 * (end - start))
            kept.append(KeptPrompt.__new__(KeptPrompt, index, packed(data)))
    return kept


def to_list(const uint32_t[::1] ids):
    return new_list(&ids[0], ids.shape[0])


Sequence.register(PackedIds)
# The names that pickles store.
(<PyTypeObject*>PackedIds).tp_name = "fastbpe.PackedIds"
(<PyTypeObject*>KeptPrompt).tp_name = "fastbpe.KeptPrompt"

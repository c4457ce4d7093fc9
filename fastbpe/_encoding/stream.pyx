"""Decodes ids as a model writes them.

Two things are held back: the bytes of an unfinished character, and text that could still become a stop string.
"""

cimport cython
from cpython.unicode cimport PyUnicode_DecodeUTF8, PyUnicode_DecodeUTF8Stateful, PyUnicode_Tailmatch
from libc.stdint cimport uint8_t, uint64_t

from fastbpe._encoding.decoder cimport INLINE, DecodeTable, Slot, on_host


cdef object as_sequence(object ids):
    """Takes one id, a sequence, or a batch of one sequence, as a model gets its prompt."""
    if type(ids) is list or type(ids) is tuple:
        return ids
    ids = on_host(ids)
    dimensions = getattr(ids, "ndim", 0 if hasattr(ids, "__index__") else 1)
    if dimensions == 2:
        if len(ids) != 1:
            raise ValueError(f"a stream decodes one sequence, not a batch of {len(ids)}")
        return ids[0]
    return ids if dimensions else (ids,)


@cython.final
cdef class DecodeStream:
    """Turns ids into text as they arrive. `Encoding.decode_stream` makes one."""

    cdef DecodeTable table
    cdef bytes errors
    cdef tuple stops
    cdef Py_ssize_t longest_stop
    cdef uint64_t initials[4]  # a bit for the low byte of each stop string's first character
    cdef Py_ssize_t spaces  # the state of the table's prefix rule
    cdef bytes unfinished
    cdef str held
    cdef readonly str stopped_by

    def __cinit__(self, DecodeTable table not None, str errors not None, prompt, tuple stops not None):
        cdef uint8_t low
        self.table, self.errors, self.stops = table, errors.encode(), stops
        self.spaces, self.unfinished, self.held = table.spaces, b"", ""
        for stop in stops:
            low = ord((<str?>stop)[:1]) & 0xFF
            self.initials[low >> 6] |= 1ULL << (low & 63)
            self.longest_stop = max(self.longest_stop, len(stop))
        if prompt is not None:
            self.complete(as_sequence(prompt))

    @property
    def stopped(self):
        """Whether a stop string has appeared. `stopped_by` is that string."""
        return self.stopped_by is not None

    @cython.critical_section
    def push(self, token):
        """The text that an id, or a sequence of ids, completes. A refused id leaves the stream as it was."""
        cdef const Slot* slot
        cdef str text
        if self.stopped_by is not None:
            return ""
        if type(token) is int and not self.spaces and not self.unfinished and 0 <= token < self.table.size:
            slot = self.table.slots + <Py_ssize_t>token
            text = self.decode(slot.data, slot.count) if slot.count <= INLINE else self.complete((token,))
        else:
            text = self.complete(as_sequence(token))
        return self.release(text) if self.longest_stop else text

    @cython.critical_section
    def flush(self):
        """Gives up what is held back, an unfinished character as U+FFFD. The stream can go on afterwards."""
        if self.stopped_by is not None:
            return ""
        cdef str text = self.release(PyUnicode_DecodeUTF8(self.unfinished, len(self.unfinished), self.errors))
        text += self.held
        self.unfinished, self.held = b"", ""
        return text

    @cython.critical_section
    def copy(self):
        """A stream that goes on from the same place, as each beam of a search needs."""
        cdef DecodeStream twin = DecodeStream(self.table, str(self.errors, "ascii"), None, self.stops)
        twin.spaces, twin.unfinished = self.spaces, self.unfinished
        twin.held, twin.stopped_by = self.held, self.stopped_by
        return twin

    def __copy__(self):
        return self.copy()

    def __deepcopy__(self, _memo):
        return self.copy()

    cdef str complete(self, object ids):
        cdef bytes data = self.table.join_from(ids, &self.spaces)
        data = self.unfinished + data
        return self.decode(data, len(data))

    cdef str decode(self, const char* data, Py_ssize_t size):
        """Decodes the whole characters, and keeps the rest."""
        cdef Py_ssize_t used = size
        cdef str text = PyUnicode_DecodeUTF8Stateful(<char*>data, size, self.errors, &used)
        self.unfinished = data[used:size] if used < size else b""
        return text

    cdef inline bint may_start_stop(self, Py_UCS4 character) noexcept:
        cdef uint8_t low = <uint8_t>character
        return self.initials[low >> 6] >> (low & 63) & 1

    cdef str release(self, str text):
        """The part of the held text and the new text that cannot belong to a stop string."""
        cdef Py_ssize_t first, at, start = 0, end = 0
        cdef str stop
        if self.held:
            text = self.held + text
        for first in range(len(text)):
            if self.may_start_stop(text[first]):
                break
        else:
            return text
        # The string that ends first wins, and then the longest: so it does not matter how ids are grouped.
        for stop in self.stops:
            at = text.find(stop, first)
            if at >= 0 and (not end or at + len(stop) < end or (at + len(stop) == end and at < start)):
                start, end, self.stopped_by = at, at + len(stop), stop
        if end:
            self.held = ""
            return text[:start]
        for at in range(max(first, len(text) - self.longest_stop + 1), len(text)):
            if self.may_start_stop(text[at]):
                self.held = text[at:]
                for stop in self.stops:
                    if PyUnicode_Tailmatch(stop, self.held, 0, len(stop), -1):
                        return text[:at]
        self.held = ""
        return text

"""A model's tokens by their bytes, and by id as a tokenizer.json spells them.

The index is an open-addressed table of ids, so building it makes no Python object. It uses CPython's keyed
hash, which a hostile vocabulary cannot make collide.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.number cimport PyNumber_Index
from libc.stdint cimport int16_t, uint32_t
from libc.string cimport memcmp

from fastbpe._vocabulary.alphabet import ALPHABET


cdef extern from "Python.h":
    ctypedef struct PyHash_FuncDef:
        Py_hash_t (*hash)(const void* data, Py_ssize_t size) noexcept

    PyHash_FuncDef* PyHash_GetFuncDef()
    str PyUnicode_DecodeCharmap(const char* data, Py_ssize_t size, object mapping, const char* errors)

cdef enum:
    LETTERS = 256 + 68  # the alphabet lies below this code point

cdef int16_t BYTES[LETTERS]  # by code point, or -1
BYTES[:] = [ALPHABET.find(chr(point)) for point in range(LETTERS)]


cdef bytes unspell(str token):
    """None if a character is outside the alphabet."""
    cdef bytes data = PyBytes_FromStringAndSize(NULL, len(token))
    cdef char* out = PyBytes_AS_STRING(data)
    cdef uint32_t point
    for letter in token:
        point = <Py_UCS4>letter
        if point >= LETTERS or BYTES[point] < 0:
            return None
        out[0] = BYTES[point]
        out += 1
    return data


@cython.final
cdef class TokenIndex:
    cdef bytes data
    cdef const uint32_t[::1] offsets
    cdef bint characters
    cdef str mark
    cdef uint32_t* slots  # an id plus one, or 0. NULL until the first look-up
    cdef size_t mask
    cdef list spelled  # by id, or None until it is asked for

    def __cinit__(self, model):
        cdef Py_ssize_t i
        self.data, self.offsets = model.tokens
        self.characters, self.mark = model.characters, model.space_mark
        for i in range(self.offsets.shape[0] - 1):
            if not self.offsets[i] <= self.offsets[i + 1] <= len(self.data):
                raise ValueError(f"token {i} lies outside the tokens' data")
        self.spelled = [None] * (self.offsets.shape[0] - 1)
        self.mask = (1 << (2 * self.offsets.size).bit_length()) - 1

    def __dealloc__(self):
        PyMem_Free(self.slots)

    cdef int build(self) except -1:
        """Calls nothing that could let another thread in, so none sees the table half filled."""
        cdef const char* data = self.data
        cdef uint32_t i
        cdef size_t slot
        self.slots = <uint32_t*>PyMem_Calloc(self.mask + 1, sizeof(uint32_t))
        if self.slots == NULL:
            raise MemoryError
        for i in range(self.offsets.shape[0] - 1):
            if self.offsets[i] < self.offsets[i + 1]:
                slot = PyHash_GetFuncDef().hash(data + self.offsets[i], self.offsets[i + 1] - self.offsets[i])
                while self.slots[slot & self.mask]:
                    slot += 1
                self.slots[slot & self.mask] = i + 1
        return 0

    cpdef object find(self, bytes token):
        with cython.critical_section(self):
            if self.slots == NULL:
                self.build()
        cdef size_t size = len(token), slot = PyHash_GetFuncDef().hash(<const char*>token, size)
        cdef uint32_t i, start
        while self.slots[slot & self.mask]:
            i = self.slots[slot & self.mask] - 1
            start = self.offsets[i]
            if self.offsets[i + 1] - start == size and not memcmp(<const char*>self.data + start, <char*>token, size):
                return i
            slot += 1
        return None

    @cython.critical_section
    def tokens(self, ids, dict others not None):
        cdef list result = []
        for value in ids:
            if type(value) is not int:
                value = PyNumber_Index(value)
            token = others.get(value)
            result.append(self.spell(value) if token is None and 0 <= value < len(self.spelled) else token)
        return result

    def ids(self, tokens, dict others not None):
        cdef list result = []
        for token in tokens:
            if not isinstance(token, str):
                raise TypeError(f"expected a token as a str, not {type(token).__name__}")
            found = others.get(token)
            result.append(self.read(str(token)) if found is None else found)
        return result

    cdef object spell(self, Py_ssize_t i):
        cdef const char* token = <const char*>self.data + self.offsets[i]
        cdef Py_ssize_t size = self.offsets[i + 1] - self.offsets[i]
        if size and self.spelled[i] is None:
            if not self.characters:
                self.spelled[i] = PyUnicode_DecodeCharmap(token, size, ALPHABET, NULL)
            else:
                text = token[:size].decode("utf-8")
                self.spelled[i] = text.replace(" ", self.mark) if self.mark else text
        return self.spelled[i]

    cdef object read(self, str token):
        if self.mark and " " in token:
            return None
        if not self.characters:
            data = unspell(token)
            return None if data is None else self.find(data)
        try:
            return self.find((token.replace(self.mark, " ") if self.mark else token).encode())
        except UnicodeEncodeError:
            return None

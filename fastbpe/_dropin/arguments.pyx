"""Quick checks for the arguments that fastbpe would accept and tokenizers refuses."""

from cpython.sequence cimport PySequence_Fast_GET_ITEM, PySequence_Fast_GET_SIZE
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_GetLength, PyUnicode_KIND
from libc.stdint cimport uint16_t, uint32_t

ctypedef fused Unit:
    uint16_t
    uint32_t


cdef bint has_surrogate(const Unit* units, Py_ssize_t count) noexcept:
    cdef Unit found = 0
    cdef Py_ssize_t i
    for i in range(count):  # with no early exit, so that the compiler vectorizes it
        found |= <Unit>(units[i] - 0xD800) < 0x800
    return found != 0


cpdef bint is_text(text) except -1:
    if not isinstance(text, str):
        return False
    cdef Py_ssize_t count = PyUnicode_GetLength(text)  # which also readies a legacy str
    if PyUnicode_KIND(text) == 2:
        return not has_surrogate(<const uint16_t*>PyUnicode_DATA(text), count)
    return PyUnicode_KIND(text) == 1 or not has_surrogate(<const uint32_t*>PyUnicode_DATA(text), count)


def are_texts(texts):
    if type(texts) is not list and type(texts) is not tuple:
        return False
    for text in texts:
        if not is_text(text):
            return False
    return len(texts) > 0


cpdef bint are_ids(ids) noexcept:
    cdef Py_ssize_t i
    if type(ids) is not list and type(ids) is not tuple:
        return False
    for i in range(PySequence_Fast_GET_SIZE(ids)):
        if type(<object>PySequence_Fast_GET_ITEM(ids, i)) is not int:
            return False
    return True


def are_rows_of_ids(rows):
    if type(rows) is not list and type(rows) is not tuple:
        return False
    for ids in rows:
        if not are_ids(ids):
            return False
    return len(rows) > 0

"""Reads the protocol buffer of a SentencePiece model."""

from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy

from fastbpe._util.errors import VocabularyError


cdef enum:  # wire types
    VARINT = 0
    FIXED64 = 1
    SIZED = 2
    FIXED32 = 5


cdef struct Field:
    uint64_t number
    uint64_t wire
    uint64_t value  # a varint's value, or else the size of `data`
    const uint8_t* data


cdef const uint8_t* read_varint(const uint8_t* p, const uint8_t* end, uint64_t* value) except NULL:
    cdef Py_ssize_t i
    value[0] = 0
    for i in range(min(end - p, 10)):
        value[0] |= <uint64_t>(p[i] & 127) << 7 * i
        if p[i] < 128:
            return p + i + 1
    raise VocabularyError("the SentencePiece model is cut short or damaged, inside a number")


cdef const uint8_t* read_field(const uint8_t* p, const uint8_t* end, Field* field) except NULL:
    """Reads the field at `p`, and returns its end."""
    cdef uint64_t key
    p = read_varint(p, end, &key)
    field.number, field.wire = key >> 3, key & 7
    if field.wire == VARINT:
        return read_varint(p, end, &field.value)
    if field.wire == SIZED:
        p = read_varint(p, end, &field.value)
    elif field.wire == FIXED32 or field.wire == FIXED64:
        field.value = 4 if field.wire == FIXED32 else 8
    else:
        raise VocabularyError(f"the SentencePiece model is damaged: a field has wire type {field.wire}")
    if field.value > <uint64_t>(end - p):
        raise VocabularyError(f"the SentencePiece model is cut short, in a field of {field.value} bytes")
    field.data = p
    return p + field.value


def parse_fields(bytes data not None):
    cdef const uint8_t* p = data
    cdef const uint8_t* end = p + len(data)
    cdef Field field
    fields = []
    while p < end:
        p = read_field(p, end, &field)
        fields.append((field.number, field.value if field.wire == VARINT else field.data[:field.value]))
    return fields


def parse_piece(bytes data not None):
    cdef const uint8_t* p = data
    cdef const uint8_t* end = p + len(data)
    cdef Field field
    cdef float score = 0
    cdef uint64_t kind = 1
    cdef bytes text = b""
    while p < end:
        p = read_field(p, end, &field)
        if field.number == 1 and field.wire == SIZED:
            text = field.data[:field.value]
        elif field.number == 2 and field.wire == FIXED32:
            memcpy(&score, field.data, 4)
        elif field.number == 3 and field.wire == VARINT:
            kind = field.value
    return text.decode(), score, kind

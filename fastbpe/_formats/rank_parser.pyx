"""Reads a rank file: on each line a token in base64, then its rank."""

from libc.stdint cimport int64_t, uint8_t

from fastbpe._formats.spelled_tokens cimport SpelledTokens, decode_base64

from fastbpe._util.errors import VocabularyError


cdef inline bint is_blank(uint8_t byte) noexcept:
    return byte == c" " or byte == c"\t"


cdef inline bint ends_line(uint8_t byte) noexcept:
    return byte == c"\n" or byte == c"\r"


cdef object bad_line(bytes data, Py_ssize_t start):
    number = len((data[:start] + b".").splitlines())
    line = data[start:start + 60].splitlines()[0]
    return VocabularyError(f"line {number} is not a base64 token and its rank: {line!r}")


def parse_ranks(bytes data not None):
    cdef SpelledTokens table = SpelledTokens(len(data))
    # A bytes object ends with a NUL, which stops every scan below.
    cdef const uint8_t* first = data
    cdef const uint8_t* end = first + len(data)
    cdef const uint8_t* p = first
    cdef const uint8_t* line
    cdef const uint8_t* digits
    cdef Py_ssize_t size
    cdef int64_t rank
    while True:
        while is_blank(p[0]) or ends_line(p[0]):
            p += 1
        if p == end:
            break
        line = p
        while p[0] > c" ":
            p += 1
        size = decode_base64(line, p - line, table.arena + table.used)
        while is_blank(p[0]):
            p += 1
        digits, rank = p, 0
        while c"0" <= p[0] <= c"9":
            rank = min(rank * 10 + (p[0] - c"0"), 1LL << 40)
            p += 1
        if size < 0 or p == digits:
            raise bad_line(data, line - first)
        while is_blank(p[0]):
            p += 1
        if p != end and not ends_line(p[0]):
            raise bad_line(data, line - first)
        table.commit(size, rank)
    table.build_index()
    return table

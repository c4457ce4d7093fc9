"""Reads many small files while the GIL is released once."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int64_t
from libc.stdlib cimport calloc, free
from posix.fcntl cimport O_CLOEXEC, O_NONBLOCK, O_RDONLY, open
from posix.stat cimport fstat, struct_stat
from posix.unistd cimport close, read


cdef extern from *:
    """
    #ifdef __APPLE__
    #define st_mtim st_mtimespec
    #endif
    """

cdef struct Request:
    const char* path
    char* content
    Py_ssize_t size
    int64_t modified
    bint sound


cdef bint fetch(const Request* request) noexcept nogil:
    cdef struct_stat status
    cdef int file = open(request.path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)
    if file < 0:
        return False
    cdef bint whole = read(file, request.content, request.size) == request.size and fstat(file, &status) == 0
    close(file)
    return (
        whole
        and status.st_size == request.size
        and status.st_mtim.tv_sec * 1000000000LL + status.st_mtim.tv_nsec == request.modified
    )


def read_files(files):
    cdef tuple listed = tuple([(path, size, modified) for path, size, modified in files])  # keeps the paths alive
    cdef Py_ssize_t i, count = len(listed)
    cdef list contents = []
    cdef bytes name
    cdef Request* requests = <Request*>calloc(count + 1, sizeof(Request))
    if requests == NULL:
        raise MemoryError
    try:
        for i in range(count):
            name, requests[i].size, requests[i].modified = listed[i]
            contents.append(PyBytes_FromStringAndSize(NULL, requests[i].size))
            requests[i].path, requests[i].content = name, PyBytes_AS_STRING(contents[i])
        with nogil:
            for i in range(count):
                requests[i].sound = fetch(&requests[i])
        return [contents[i] if requests[i].sound else None for i in range(count)]
    finally:
        free(requests)

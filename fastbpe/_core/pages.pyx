"""Mapped memory with one owner."""

from cpython.buffer cimport PyBuffer_FillInfo

from fastbpe._core.system cimport HUGE_PAGE, map_pages, shrink_pages, unmap_pages
from fastbpe._kernels.sanitizer cimport SANITIZED


cdef class Pages:
    """Zeroed bytes, lent out as a buffer. Without `huge`, only the small pages that are touched cost memory."""

    def __cinit__(self, size_t size, bint huge):
        if huge and HUGE_PAGE // 8 < size < <size_t>-HUGE_PAGE and not SANITIZED:
            size += -size % HUGE_PAGE  # or its end would lie in small pages
        self.data = <uint8_t*>map_pages(size or 1, huge)
        if self.data == NULL:
            raise MemoryError(f"cannot map {size} bytes")
        self.size = size or 1

    def __dealloc__(self):
        unmap_pages(self.data, self.size)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.data, self.size, False, flags)

    cdef void keep(self, size_t size) noexcept:
        """Gives back all but the first `size` bytes."""
        size = size or 1
        shrink_pages(self.data, self.size, size)
        self.size = size

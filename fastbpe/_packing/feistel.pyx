"""A Feistel network on the cells of a grid. `rows_order.Permutation` chooses the grid and the keys."""

from libc.stdint cimport uint64_t


cdef inline uint64_t scramble(uint64_t value) noexcept nogil:
    """SplitMix64's two multiplications. The high bits are the well mixed ones."""
    value *= 0xBF58476D1CE4E5B9ULL
    return ((value ^ value >> 32) * 0x94D049BB133111EBULL) >> 16


def permuted(uint64_t index, uint64_t size, uint64_t width, uint64_t height, const uint64_t[::1] keys not None):
    if not (index < size and 0 < width < 1ULL << 32 and 0 < height < 1ULL << 32 and size <= width * height):
        raise ValueError("the index lies outside the grid")
    cdef uint64_t x, y
    cdef Py_ssize_t pair
    while True:
        y, x = index // width, index % width
        for pair in range(keys.shape[0] // 2):
            x = (x + scramble(y ^ keys[2 * pair])) % width
            y = (y + scramble(x ^ keys[2 * pair + 1])) % height
        index = y * width + x
        if index < size:
            return index

"""Arrays that grow, on huge pages: training reads them at random, so TLB misses would be most of its time."""

from libc.stdint cimport uint8_t

from fastbpe._core.system cimport grow_pages, unmap_pages, whole_pages


cdef struct Store:
    uint8_t* data  # zero until written
    size_t size  # in bytes, like `capacity`
    size_t capacity


cdef inline bint make_room(Store* store, size_t more) noexcept nogil:
    """False, with the store as it was, if memory ran out. Room costs nothing until it is touched."""
    if store.size + more <= store.capacity:
        return True
    cdef size_t factor = 8 if store.capacity < 1 << 26 else 2
    cdef size_t capacity = whole_pages(max(store.size + more, factor * store.capacity))
    cdef uint8_t* data = <uint8_t*>grow_pages(store.data, store.size, store.capacity, capacity)
    if data == NULL:
        return False
    store.data, store.capacity = data, capacity
    return True


cdef inline void free_store(Store* store) noexcept nogil:
    unmap_pages(store.data, store.capacity)
    store.data, store.size, store.capacity = NULL, 0, 0

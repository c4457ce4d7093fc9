"""Pages and threads from the operating system."""

from libc.stdint cimport uint8_t
from libc.string cimport memcpy
from posix.mman cimport (
    MADV_DONTNEED, MAP_ANONYMOUS, MAP_FAILED, MAP_NORESERVE, MAP_PRIVATE, PROT_READ, PROT_WRITE, madvise, mmap, munmap
)
from posix.time cimport timespec

from fastbpe._kernels.sanitizer cimport SANITIZED, forbid, permit


cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass
    ctypedef struct pthread_attr_t:
        pass
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass
    int pthread_atfork(void (*prepare)() noexcept, void (*parent)() noexcept, void (*child)() noexcept)
    int pthread_attr_init(pthread_attr_t*)
    int pthread_attr_setstacksize(pthread_attr_t*, size_t)
    int pthread_attr_destroy(pthread_attr_t*)
    int pthread_create(pthread_t*, const pthread_attr_t*, void* (*run)(void*) noexcept nogil, void*)
    int pthread_join(pthread_t, void**)
    int pthread_mutex_init(pthread_mutex_t*, const void*)
    int pthread_mutex_destroy(pthread_mutex_t*)
    int pthread_mutex_lock(pthread_mutex_t*)
    int pthread_mutex_unlock(pthread_mutex_t*)
    int pthread_cond_init(pthread_cond_t*, const void*)
    int pthread_cond_destroy(pthread_cond_t*)
    int pthread_cond_broadcast(pthread_cond_t*)
    int pthread_cond_timedwait(pthread_cond_t*, pthread_mutex_t*, const timespec*)


cdef extern from "<sys/mman.h>" nogil:
    """
    #ifdef MADV_HUGEPAGE
    #define advise_huge_pages(start, size) madvise(start, size, MADV_HUGEPAGE)
    #else
    #define advise_huge_pages(start, size) 0
    #endif
    #ifdef MREMAP_FIXED
    #define CAN_MOVE_PAGES 1
    #define move_pages(start, size, target, room) mremap(start, size, room, MREMAP_MAYMOVE | MREMAP_FIXED, target)
    #else
    #define CAN_MOVE_PAGES 0
    #define move_pages(start, size, target, room) MAP_FAILED
    #endif
    """
    int advise_huge_pages(void* start, size_t size)
    # Puts mapped pages at the start of a larger mapping, with no copy. If that fails, the larger may be gone.
    void* move_pages(void* start, size_t size, void* target, size_t room)
    const bint CAN_MOVE_PAGES


cdef enum:
    HUGE_PAGE = 1 << 21
    ANY_PAGE = 1 << 16  # a multiple of every ordinary page size


cdef inline size_t margin() noexcept nogil:
    """The bytes of the guard zone on each side of a mapping, in sanitized builds."""
    return ANY_PAGE * SANITIZED


cdef inline size_t whole_pages(size_t size) noexcept nogil:
    return (size + ANY_PAGE - 1) & ~<size_t>(ANY_PAGE - 1)


cdef inline void* map_pages(size_t size, bint huge) noexcept nogil:
    """Zeroed memory that costs nothing until it is touched, or NULL. Huge pages spare faults and TLB misses."""
    cdef size_t slack = HUGE_PAGE if huge and size >= HUGE_PAGE else 0, mapped = whole_pages(size) + 2 * margin(), lead
    if size >> 56:
        return NULL
    cdef uint8_t* start = <uint8_t*>mmap(
        NULL, mapped + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0
    )
    if <void*>start == MAP_FAILED:
        return NULL
    if slack:
        lead = -<size_t>start & (HUGE_PAGE - 1)
        if lead:
            munmap(start, lead)
        start += lead
        munmap(start + mapped, slack - lead)
        advise_huge_pages(start, mapped)
    forbid(start, margin())
    forbid(start + margin() + size, mapped - margin() - size)
    return start + margin()


cdef inline void* grow_pages(void* start, size_t used, size_t size, size_t wanted) noexcept nogil:
    """The first `used` bytes in a larger mapping on huge pages; or NULL, with the old one as it was."""
    cdef void* target = map_pages(wanted, True)
    if target == NULL:
        return NULL
    if CAN_MOVE_PAGES and not SANITIZED and size >= HUGE_PAGE:  # to copy gigabytes would keep Ctrl-C waiting
        return NULL if move_pages(start, whole_pages(size), target, whole_pages(wanted)) == MAP_FAILED else target
    if used:
        memcpy(target, start, used)
    unmap_pages(start, size)
    return target


cdef inline void shrink_pages(uint8_t* start, size_t size, size_t kept) noexcept nogil:
    permit(start + size, whole_pages(size) + margin() - size)
    if whole_pages(kept) < whole_pages(size):
        munmap(start + whole_pages(kept) + margin(), whole_pages(size) - whole_pages(kept))
    forbid(start + kept, whole_pages(kept) + margin() - kept)


cdef inline void unmap_pages(void* start, size_t size) noexcept nogil:
    if start != NULL and size:
        permit(<uint8_t*>start - margin(), whole_pages(size) + 2 * margin())
        munmap(<uint8_t*>start - margin(), whole_pages(size) + 2 * margin())


cdef inline void discard_pages(void* start, size_t size) noexcept nogil:
    """Gives the memory back but keeps the addresses. What they hold afterwards is unspecified."""
    madvise(start, size, MADV_DONTNEED)

"""Shows AddressSanitizer the bounds that it cannot see: those of mapped memory, and of arrays in a struct.

In any other build all of this is nothing, and takes no room.
"""

cdef extern from * nogil:
    """
    #ifndef __has_feature
    #define __has_feature(name) 0
    #endif
    #if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
    #include <sanitizer/asan_interface.h>
    #define SANITIZED 1
    #define forbid __asan_poison_memory_region
    #define permit __asan_unpoison_memory_region
    #else
    #define SANITIZED 0
    #define forbid(start, size) ((void)(start), (void)(size))
    #define permit forbid
    #endif
    typedef struct { long long gap[16 * SANITIZED]; } Fence;
    """
    const bint SANITIZED
    ctypedef struct Fence:  # follows an array, and is forbidden by the struct's owner
        pass
    void forbid(const void* start, size_t size)
    void permit(const void* start, size_t size)

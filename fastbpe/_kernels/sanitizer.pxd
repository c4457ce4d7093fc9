"""Tells the sanitizers what they cannot see: the bounds of mapped memory and of arrays in a struct, and the reads
that are meant to race.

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
    #if defined(__SANITIZE_THREAD__) || __has_feature(thread_sanitizer)
    void AnnotateIgnoreReadsBegin(const char *file, int line), AnnotateIgnoreReadsEnd(const char *file, int line);
    #define begin_racy_reads() AnnotateIgnoreReadsBegin(__FILE__, __LINE__)
    #define end_racy_reads() AnnotateIgnoreReadsEnd(__FILE__, __LINE__)
    #else
    #define begin_racy_reads() ((void)0)
    #define end_racy_reads begin_racy_reads
    #endif
    typedef struct { long long gap[16 * SANITIZED]; } Fence;
    """
    const bint SANITIZED
    ctypedef struct Fence:  # follows an array, and is forbidden by the struct's owner
        pass
    void forbid(const void* start, size_t size)
    void permit(const void* start, size_t size)
    # Around reads whose result is checked afterwards, as a seqlock's is, or only steers eviction.
    void begin_racy_reads()
    void end_racy_reads()

from libc.stdint cimport int64_t, uint8_t, uint32_t

from fastbpe._core.automaton cimport Automaton
from fastbpe._core.rules cimport RuleSet
from fastbpe._core.texts cimport Span
from fastbpe._kernels.layout cimport Buffer, Kernel, Scanner, Status, Tables, Window


# How text becomes words. Read-only, and shared by all threads.
cdef struct Splitter:
    const Kernel* kernel
    Scanner scanner
    const Automaton* automaton  # if not NULL it splits, and `scanner` only says how to cut inside words
    const uint8_t* classes
    const Tables* tables  # may be NULL where words are only listed, not encoded
    uint32_t mark  # the code point that reads as a space, or 0
    uint8_t mark_bytes[4]
    size_t mark_size

# The buffers with which one thread fills its window.
cdef struct Feed:
    const Splitter* splitter
    const RuleSet* rules
    Window* window
    Buffer raw  # text that is searched for added tokens before it enters the window
    Buffer matches
    Buffer marks  # the automaton's, one for each byte of the window
    int refused  # after REFUSED, the index of the string


cdef int init_splitter(Splitter* splitter, scanner, str space_mark) except -1
cdef bint is_safe_cut(const Splitter* splitter, const RuleSet* rules, const Span* span, size_t at) noexcept nogil
cdef size_t next_cut(
    const Splitter* splitter, const RuleSet* rules, const Span* span, size_t start, size_t end
) noexcept nogil
cdef Status add_piece(Feed* feed, const Span* span, size_t start, size_t end) noexcept nogil
cdef Status add_marker(Window* window, uint32_t token, uint32_t count, int64_t* end) noexcept nogil
cdef Status split_window(Feed* feed) noexcept nogil
cdef void free_feed(Feed* feed, size_t above) noexcept nogil

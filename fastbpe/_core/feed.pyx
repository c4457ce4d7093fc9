"""Copies documents into a window as valid UTF-8, with a barrier for each added token and each end."""

from libc.stdint cimport uint64_t
from libc.string cimport memchr, memcmp, memcpy, memmove, memset

from fastbpe._core.automaton cimport AT_EDGE, NO_CUT, SEPARATOR, Cut, Splits, cut_between, find_words, pack_starts
from fastbpe._core.classes cimport class_table
from fastbpe._core.dispatch cimport active_kernel
from fastbpe._core.rules cimport ALWAYS, FIRST, NEVER, Match, find_besides_runs, find_tokens, first_refused
from fastbpe._core.texts cimport ASCII, UCS2, UCS4, UTF8, most_bytes, unit_of
from fastbpe._kernels.layout cimport (
    BAD_UTF8, BARRIER, GIVEN, GPT2, HAN, KIMI, LETTER, MARK, METASPACE, NO_MEMORY, NUMBER, OK, PADDING,
    REFUSED, TOO_LONG, SUPERBPE, UNSPLIT, WHITE, Marker, release, reserve, utf8_point, utf8_size,
)

cdef enum:
    NO_POINT = 0xD800  # a surrogate, or bytes that are no character
    TRIES = 64  # consecutive positions that the search for a cut tests before it jumps ahead
    JUMP = 2048  # the shortest such jump; the longest is twice that
    MAX_SECTION = 1 << 27  # the most bytes without a safe cut. Ctrl-C may have to wait for one pass over them
    MAX_WINDOW = MAX_SECTION + (1 << 17)  # with what may come before it in the window

# In the order of the Scanner enum.
SCANNERS = (
    "gpt2", "gpt2_digits", "cl100k", "llama3", "qwen2", "qwen35", "o200k", "tekken", "kimi", "deepseek",
    "superbpe", "metaspace", "none",
)


cdef int init_splitter(Splitter* splitter, scanner, str space_mark) except -1:
    """`scanner` is a name, or Splits that the caller keeps alive."""
    cdef bytes mark = (space_mark or "").encode()
    splitter.kernel, splitter.automaton = active_kernel(), NULL
    if isinstance(scanner, Splits):
        splitter.automaton = &(<Splits>scanner).automaton
        scanner = "none" if scanner.joins_words else "gpt2"
    splitter.scanner = <Scanner><int>SCANNERS.index(scanner)
    splitter.classes = class_table(splitter.scanner)
    splitter.tables = NULL
    splitter.mark, splitter.mark_size = ord(space_mark) if space_mark else 0, len(mark)
    memcpy(splitter.mark_bytes, <const char*>mark, len(mark))
    return 0


cdef inline uint32_t point_at(const Span* span, size_t at) noexcept nogil:
    cdef uint32_t point = unit_of(span, at)
    cdef uint8_t copy[4]
    if span.form == UTF8 and point >= 0x80:
        if point < 0xC2 or at + utf8_size(point) > span.size:
            return NO_POINT
        copy[0] = point  # read once: another thread may be writing
        memcpy(copy + 1, <const uint8_t*>span.data + at + 1, utf8_size(point) - 1)
        point = utf8_point(copy)
    return <uint32_t>NO_POINT if point >> 11 == 0x1B or point > 0x10FFFF else point


cdef inline uint8_t first_byte(uint32_t point) noexcept nogil:
    if point < 0x800:
        return point if point < 0x80 else 0xC0 | point >> 6
    return 0xE0 | point >> 12 if point < 0x10000 else 0xF0 | point >> 18


cdef inline uint8_t last_byte(uint32_t point) noexcept nogil:
    return point if point < 0x80 else 0x80 | (point & 0x3F)


cdef inline bint can_divide_word(const Tables* tables, uint32_t left, uint32_t right) noexcept nogil:
    # If some tokens are unreachable, half of a word could be mistaken for one of them.
    if tables == NULL or tables.held == NULL or tables.unreachable != NULL:
        return False
    return not tables.held[last_byte(left) | first_byte(right) << 8]


cdef bint is_safe_cut(const Splitter* splitter, const RuleSet* rules, const Span* span, size_t at) noexcept nogil:
    """Whether the text gives the same ids if it is cut at 0 < at < span.size. Reads one character each side.

    No scanner looks behind, so the right side is safe wherever a word starts. The left side is safe if its
    last word ends there whatever follows. That is false after white space, whose last character may join
    the next word. An automaton brings a table of its cuts.
    """
    cdef size_t before = at - 1
    while span.form == UTF8 and before and at - before < 4 and unit_of(span, before) & 0xC0 == 0x80:
        before -= 1
    cdef uint32_t left = point_at(span, before), right = point_at(span, at)
    if left == NO_POINT or right == NO_POINT or rules.words:
        return False
    cdef uint8_t left_class = splitter.classes[left], right_class = splitter.classes[right]
    if left_class & WHITE or rules.uncuttable[last_byte(left)][first_byte(right) >> 3] >> (first_byte(right) & 7) & 1:
        return False
    cdef Cut cut = NO_CUT if splitter.automaton == NULL else cut_between(splitter.automaton, left, right)
    if splitter.mark_size:
        if left == splitter.mark:
            return False
        if right == splitter.mark:
            right, right_class = 32, WHITE
    if splitter.automaton != NULL:
        return cut == AT_EDGE or (cut != NO_CUT and can_divide_word(splitter.tables, left, right))
    if splitter.tables != NULL and splitter.tables.joins != NULL:  # a join could cross the end of a word
        if splitter.scanner == SUPERBPE or splitter.tables.held[last_byte(left) | first_byte(right) << 8]:
            return False
    if splitter.scanner == SUPERBPE:
        # No match contains a letter, so a cut after one changes no match. It only splits the text between two.
        if (left_class ^ right_class) & NUMBER or not left_class & LETTER:
            return (left_class ^ right_class) & NUMBER
    if splitter.scanner in (UNSPLIT, SUPERBPE):
        return can_divide_word(splitter.tables, left, right)
    if right == 32 or splitter.scanner == METASPACE:
        return right == 32
    if splitter.scanner == KIMI and right_class & HAN:  # a run of Han may mix letters and numbers
        return False
    if left_class & LETTER:
        return not right_class & (LETTER | MARK) and right != 39  # an apostrophe may start a contraction
    return left_class & NUMBER and not right_class & NUMBER


cdef size_t next_cut(
    const Splitter* splitter, const RuleSet* rules, const Span* span, size_t start, size_t end
) noexcept nogil:
    """A safe cut at or soon after `start`, or `end`."""
    cdef size_t at, last = min(end, start + MAX_WINDOW)  # any longer section is refused
    while start + TRIES < last:
        for at in range(start, start + TRIES):
            if is_safe_cut(splitter, rules, span, at):
                return at
        start += JUMP + (start * 0x9E3779B97F4A7C15ULL >> 53)  # uneven, or lines of one length could hide every cut
    return end


cdef Status add_marker(Window* window, uint32_t token, uint32_t count, int64_t* end) noexcept nogil:
    """Ends a section with a barrier that stands for `count` ids. An empty barrier just before is reused."""
    cdef Marker* marker = <Marker*>(window.markers.data + window.markers.size) - 1 if window.markers.size else NULL
    if marker == NULL or marker.position + 1 != window.text.size or marker.end != NULL or (marker.count and count):
        if window.text.size >= MAX_WINDOW:
            return TOO_LONG
        if not (reserve(&window.text, 1) and reserve(&window.markers, sizeof(Marker))):
            return NO_MEMORY
        marker = <Marker*>(window.markers.data + window.markers.size)
        marker[0] = Marker(window.text.size, 0, 0, NULL)
        window.markers.size += sizeof(Marker)
        window.text.data[window.text.size] = BARRIER
        window.text.size += 1
    if count:
        marker.id, marker.count = token, count
    marker.end = end
    return OK


cdef inline Status append_utf8(Feed* feed, Buffer* out, const Span* span, size_t start, size_t end) noexcept nogil:
    cdef size_t size = end - start
    if size >= MAX_WINDOW:
        return TOO_LONG
    if not reserve(out, most_bytes(span.form, size)):
        return NO_MEMORY
    cdef uint8_t* place = out.data + out.size
    cdef int width = <int>span.form if span.form in (UCS2, UCS4) else 1
    cdef const uint8_t* units = <const uint8_t*>span.data + start * width
    feed.window.upcoming = units + size * width
    if span.form in (ASCII, UTF8):
        memcpy(place, units, size)
    else:
        size = feed.splitter.kernel.transcode(units, width, size, place)
    if span.form == UTF8 and not feed.rules.words:
        memset(place + size, 0, 80)
        if not feed.splitter.kernel.is_utf8(place, size):
            return BAD_UTF8
    out.size += size
    return OK


cdef void read_marks_as_spaces(const Splitter* splitter, Buffer* text, size_t start) noexcept nogil:
    if splitter.automaton != NULL and splitter.automaton.then != NULL:
        return  # the first stage may tell them apart
    cdef uint8_t* end = text.data + text.size
    cdef uint8_t* kept = text.data + start  # the bytes from here are yet to move to `out`
    cdef uint8_t* out = kept
    cdef uint8_t* p = <uint8_t*>memchr(kept, splitter.mark_bytes[0], end - kept)
    while p != NULL:
        if p + splitter.mark_size <= end and not memcmp(p, splitter.mark_bytes, splitter.mark_size):
            memmove(out, kept, p - kept)
            out += p - kept
            out[0] = 32
            out += 1
            kept = p + splitter.mark_size
        p = max(p + 1, kept)
        p = <uint8_t*>memchr(p, splitter.mark_bytes[0], end - p)
    if out != kept:
        memmove(out, kept, end - kept)
        text.size -= kept - out


cdef inline Status add_section(Feed* feed, size_t start, size_t end, bint starts_document) noexcept nogil:
    """Copies text between added tokens out of `feed.raw`."""
    cdef const Splitter* splitter = feed.splitter
    cdef const uint8_t* text = feed.raw.data + start
    cdef Buffer* out = &feed.window.text
    cdef size_t place = out.size
    if start >= end:
        return OK
    if not reserve(out, end - start + 1):
        return NO_MEMORY
    if feed.rules.prefix != NEVER and (starts_document if start == 0 else feed.rules.prefix != FIRST):
        if splitter.automaton != NULL and splitter.automaton.prefix_first:
            out.data[out.size] = SEPARATOR
            out.size += 1
        elif feed.rules.prefix == ALWAYS or not (
            text[0] == 32 or (splitter.mark_size and utf8_point(text) == splitter.mark)
        ):
            out.data[out.size] = 32
            out.size += 1
    memcpy(out.data + out.size, text, end - start)
    out.size += end - start
    if splitter.mark_size:
        read_marks_as_spaces(splitter, out, place)
    return OK


cdef inline bint kernel_finds_runs(const Feed* feed) noexcept nogil:
    cdef const Splitter* splitter = feed.splitter
    if not feed.rules.longest_run or splitter.scanner != GPT2 or splitter.automaton != NULL:
        return False
    return not splitter.mark_size and splitter.tables != NULL and splitter.tables.joins == NULL


cdef Status add_with_rules(Feed* feed, const Span* span, size_t start, size_t end) noexcept nogil:
    cdef const Match* match
    cdef size_t done = 0, i
    feed.raw.size = feed.matches.size = 0
    cdef Status status = append_utf8(feed, &feed.raw, span, start, end)
    if status != OK:
        return status
    feed.refused = first_refused(feed.rules, feed.raw.data, feed.raw.size)
    if feed.refused >= 0:
        return REFUSED
    find = find_besides_runs if kernel_finds_runs(feed) else find_tokens
    if not find(feed.rules, feed.raw.data, feed.raw.size, &feed.matches):
        return NO_MEMORY
    for i in range(feed.matches.size // sizeof(Match)):
        match = <const Match*>feed.matches.data + i
        status = add_section(feed, done, match.start, start == 0)
        if status == OK:
            status = add_marker(feed.window, match.id, 1, NULL)
        if status != OK:
            return status
        done = match.end
    return add_section(feed, done, feed.raw.size, start == 0)


cdef Status add_piece(Feed* feed, const Span* span, size_t start, size_t end) noexcept nogil:
    """Appends the part of a document between two safe cuts, and a barrier."""
    cdef size_t place = feed.window.text.size
    cdef Status status
    if feed.rules.searches or feed.rules.prefix != NEVER:
        status = add_with_rules(feed, span, start, end)
    else:
        status = append_utf8(feed, &feed.window.text, span, start, end)
        if status == OK and feed.splitter.mark_size:
            read_marks_as_spaces(feed.splitter, &feed.window.text, place)
    return add_marker(feed.window, 0, 0, NULL) if status == OK else status


cdef Status split_window(Feed* feed) noexcept nogil:
    """Finds the words of a window that ends in a barrier, and its cuts if the splitter has tables."""
    cdef Window* window = feed.window
    cdef const Splitter* splitter = feed.splitter
    cdef Scanner scanner = GIVEN if feed.rules.words else splitter.scanner
    cdef const Automaton* automaton = splitter.automaton
    if feed.rules.words:
        automaton = NULL
    memset(window.text.data + window.text.size, BARRIER, PADDING)
    if automaton != NULL:
        if find_words(automaton, window, &feed.marks, &feed.raw, splitter.mark_bytes, splitter.mark_size) != OK:
            return NO_MEMORY
    cdef size_t blocks = (window.text.size >> 6) + 1
    if not reserve(&window.bitmaps, 8 * (2 * blocks + 1)):
        return NO_MEMORY
    window.starts = <uint64_t*>window.bitmaps.data + 1  # the scanners write to the word before the first
    window.cuts = window.starts + blocks
    window.position = window.next_block = 0
    window.next_marker = <Marker*>window.markers.data
    if automaton != NULL:
        pack_starts(window, feed.marks.data)
    else:
        splitter.kernel.split(window, scanner, splitter.classes)
    if splitter.tables != NULL:
        splitter.kernel.cut(window, scanner, splitter.tables)
    window.run_ids = NULL
    if kernel_finds_runs(feed):
        window.run_ids = &feed.rules.run_ids[0]
        splitter.kernel.mend_space_runs(window, feed.rules.longest_run)
    return OK


cdef void free_feed(Feed* feed, size_t above) noexcept nogil:
    """Empties the feed and its window, and frees the buffers that are larger than `above`."""
    release(&feed.raw, above)
    release(&feed.matches, above)
    release(&feed.marks, above)
    release(&feed.window.text, above)
    release(&feed.window.markers, above)
    release(&feed.window.bitmaps, above)

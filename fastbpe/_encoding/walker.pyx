"""Finds the span of each id by adding up how many characters its token starts.

    text      h  i  _  龘
    tokens    h  i|_  e9|be 98      `be 98` starts inside a character, so its span starts one earlier
    counts       2|    2|    0
    spans      0,2|  2,4|  3,4

The text is read only where the ids hold an added token, which may have swallowed white space, and after which
a prefix may come. Whatever else ids can hide, such as a dropped byte, makes the counts come up short of the
text. The walk then fails, and the caller traces that text through the steps.
"""

import numpy as np

cimport cython
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from fastbpe._core.rules cimport ALWAYS, FIRST, NEVER, Match, Rules, RuleSet, find_tokens
from fastbpe._core.texts cimport ASCII, UCS2, UCS4, UTF8, Span, Texts, most_bytes, unit_of, view_text
from fastbpe._kernels.layout cimport PADDING, WHITE, Buffer, reserve, utf8_point, utf8_size

cdef object empty = np.empty, INT64 = np.dtype(np.int64)

# An id's extent is these flags, and above them the number of characters that its token starts.
cdef enum:
    INSIDE = 1  # its first byte continues a character
    ADDED = 2
    UNSURE = 4  # the id does not tell how much text it stands for
    FLAG_BITS = 3
    MOST = 0xFFFF >> FLAG_BITS

cdef enum:
    BRIEF = 1024  # fewer ids keep the GIL
    SIGNAL_PERIOD = 1 << 22  # ids
    SPELLED_SPACE = 0x120  # ByteLevel's Ġ, which trimming takes for white space in an added token

cdef enum Outcome:
    WALKED
    FAILED
    MET_ADDED

cdef struct Blanks:
    uint16_t leading
    uint16_t trailing

cdef struct Table:
    uint16_t* extents  # by id. The entry at `size` stands for all larger ids
    Blanks* blanks  # by id, or NULL if the vocabulary does not trim
    uint32_t size
    uint32_t mark
    bint sentencepiece
    bint keeps_prefix

cdef struct Walk:
    const Table* table
    const RuleSet* rules
    bint reported  # in the convention of the vocabulary's library, and not as all that a token has a byte of
    const int64_t* sources  # the span of each character in the text that this one was made from, or NULL
    const uint32_t* ids
    int64_t* spans
    size_t count
    size_t done
    Buffer utf8
    Buffer matches


cdef inline int64_t count_characters(const uint8_t* text, size_t size) noexcept nogil:
    cdef int64_t count = 0
    cdef uint8_t some
    cdef size_t i, step
    while size:  # sums of one byte take the fewest vector instructions
        step, some = min(size, <size_t>240), 0
        for i in range(step):
            some += <signed char>text[i] >= -0x40
        text, size, count = text + step, size - step, count + some
    return count


cdef inline bint has_prefix(const Walk* walk, uint32_t first, bint starts_text) noexcept nogil:
    """Whether the engine puts a space before a section whose first character is `first`."""
    if walk.rules.prefix == NEVER or (walk.rules.prefix == FIRST and not starts_text):
        return False
    return walk.rules.prefix == ALWAYS or not (first == 32 or (walk.table.mark and first == walk.table.mark))


cdef inline void trim(int64_t* span, int64_t leading, int64_t trailing, bint keeps_prefix, bint first) noexcept nogil:
    """A post-processor's trim_offsets, for one id."""
    cdef int64_t start = span[0], end = span[1]
    if (start == 0 or first) and keeps_prefix and leading == 1:
        leading = 0
    start = min(start + leading, end)
    span[0], span[1] = start, max(end - (trailing if end >= trailing else 0), start)


cdef inline void to_sources(const Walk* walk, size_t first, size_t last) noexcept nogil:
    cdef int64_t* span
    cdef size_t i
    for i in range(first, last if walk.sources != NULL else first):
        span = walk.spans + 2 * i
        span[1] = walk.sources[2 * span[1] - 1] if span[0] < span[1] else walk.sources[2 * span[0]]
        span[0] = walk.sources[2 * span[0]]


cdef inline void report(const Walk* walk, size_t first, size_t last) noexcept nogil:
    cdef const Table* table = walk.table
    cdef const Blanks* blanks = table.blanks
    cdef const uint16_t* extents = table.extents
    cdef const uint32_t* ids = walk.ids
    cdef int64_t* spans = walk.spans
    cdef bint keeps_prefix = table.keeps_prefix
    cdef size_t i
    if blanks != NULL:
        for i in range(first, last):
            trim(spans + 2 * i, blanks[ids[i]].leading, blanks[ids[i]].trailing, keeps_prefix, i == 0)
    if table.sentencepiece:  # a character that is spelled in bytes belongs to the last of them
        for i in range(first + 1, last):
            spans[2 * i - 1] = spans[2 * i - 1 - (extents[ids[i]] & INSIDE)]


cdef Outcome walk_section(Walk* walk, int64_t start, int64_t end, bint prefixed, uint16_t stops) noexcept nogil:
    """Takes the ids of the characters from `start` to `end`, unless one has a flag in `stops`."""
    cdef const uint16_t* extents = walk.table.extents
    cdef const uint32_t* ids = walk.ids
    cdef int64_t* spans = walk.spans
    cdef uint32_t size = walk.table.size, extent
    cdef size_t first = walk.done, count = walk.count, i = first
    cdef int64_t position = start - prefixed
    while i < count:
        extent = extents[min(ids[i], size)]
        if position >= end and not extent & INSIDE:
            break
        if extent & stops:
            return MET_ADDED if extent & stops & ADDED else FAILED
        spans[2 * i] = position - (extent & INSIDE)
        position += extent >> FLAG_BITS
        spans[2 * i + 1] = position
        i += 1
    if position != end or i == first or extents[ids[first]] & INSIDE:
        return FAILED
    if prefixed:  # tokenizers traces the space to the first character, and SentencePiece to none
        spans[2 * first] = start
        spans[2 * first + 1] = max(spans[2 * first + 1], start + (not walk.table.sentencepiece))
    walk.done = i
    to_sources(walk, first, i)
    if walk.reported:
        report(walk, first, i)
    return WALKED


cdef void trim_added(const Walk* walk, const uint8_t* text, size_t size) noexcept nogil:
    cdef int64_t leading = 0, run = 0, seen = 0
    cdef size_t at = 0
    cdef uint32_t point
    while at < size:
        point = utf8_point(text + at)
        run = run + 1 if walk.rules.classes[point] & WHITE or point == SPELLED_SPACE else 0
        at, seen = at + utf8_size(text[at]), seen + 1
        leading += run == seen
    trim(walk.spans + 2 * walk.done, leading, run, walk.table.keeps_prefix, walk.done == 0)


cdef bint search(Walk* walk, const Span* text) noexcept nogil:
    """Fills `walk.utf8` and `walk.matches`, as the engine did for each window."""
    walk.utf8.size = walk.matches.size = 0
    if not reserve(&walk.utf8, most_bytes(text.form, text.size)):
        return False
    cdef uint8_t* data = walk.utf8.data
    cdef size_t size = text.size
    if text.form in (ASCII, UTF8):
        memcpy(data, text.data, size)
    else:
        size = walk.rules.kernel.transcode(text.data, <int>text.form if text.form in (UCS2, UCS4) else 1, size, data)
    memset(data + size, 0, PADDING)
    walk.utf8.size = size
    if text.form == UTF8 and not walk.rules.kernel.is_utf8(data, size):  # another thread has changed it
        return False
    return find_tokens(walk.rules, data, size, &walk.matches)


cdef bint walk_matches(Walk* walk, int64_t length) noexcept nogil:
    """Takes the ids of the added tokens in `walk.matches`, and of the sections around them."""
    cdef const uint8_t* data = walk.utf8.data
    cdef const Match* matches = <const Match*>walk.matches.data
    cdef size_t count = walk.matches.size // sizeof(Match), done = 0, edge, i
    cdef int64_t position = 0, end
    for i in range(count + 1):
        edge = matches[i].start if i < count else walk.utf8.size
        if edge < done:  # it starts in white space that the token before has swallowed
            return False
        if edge > done:
            end = position + count_characters(data + done, edge - done)
            if walk_section(walk, position, end, has_prefix(walk, utf8_point(data + done), done == 0), UNSURE):
                return False
            position = end
        if i < count:
            if walk.done == walk.count or walk.ids[walk.done] != matches[i].id:
                return False
            done = matches[i].end
            walk.spans[2 * walk.done] = position
            position += count_characters(data + edge, done - edge)
            walk.spans[2 * walk.done + 1] = position
            to_sources(walk, walk.done, walk.done + 1)
            if walk.reported and walk.table.blanks != NULL:
                trim_added(walk, data + edge, done - edge)
            walk.done += 1
    return position == length and walk.done == walk.count


cdef inline uint32_t first_character(const Span* text) noexcept nogil:
    cdef uint8_t head[4]
    if text.form != UTF8:
        return unit_of(text, 0)
    memset(head, 0, 4)
    memcpy(head, text.data, min(text.size, <size_t>4))
    return utf8_point(head)


cdef bint walk_text(Walk* walk, const Span* text, const uint32_t* ids, size_t count, int64_t* spans) noexcept nogil:
    walk.ids, walk.count, walk.spans, walk.done = ids, count, spans, 0
    if not text.size:
        return not count
    cdef int64_t length = count_characters(<const uint8_t*>text.data, text.size) if text.form == UTF8 else text.size
    cdef bint prefixed = has_prefix(walk, first_character(text), True)
    cdef Outcome outcome = walk_section(walk, 0, length, prefixed, UNSURE | (ADDED if walk.rules.searches else 0))
    if outcome == MET_ADDED:
        return search(walk, text) and walk_matches(walk, length)
    return outcome == WALKED and walk.done == count


cdef void* data_of(array, size_t* size, int flags=0) except? NULL:
    """The address and the bytes of an array, valid while the caller holds the array."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS | flags)
    PyBuffer_Release(&view)
    size[0] = view.len
    return view.buf


cdef object framed_spans(Walk* walk, text, const uint32_t* ids, size_t count, size_t before, size_t after):
    """A new array, with empty spans before and after those of the ids. None if the walk fails."""
    cdef Span span
    cdef size_t size = 0
    cdef bint walked
    text = view_text(text, &span)
    spans = empty((before + count + after, 2), INT64)
    cdef int64_t* pairs = <int64_t*>data_of(spans, &size)
    memset(pairs, 0, 16 * before)
    memset(pairs + 2 * (before + count), 0, 16 * after)
    if count < BRIEF:
        walked = walk_text(walk, &span, ids, count, pairs + 2 * before)
    else:
        with nogil:
            walked = walk_text(walk, &span, ids, count, pairs + 2 * before)
    free(walk.utf8.data)
    free(walk.matches.data)
    return spans if walked else None


@cython.final
cdef class Walker:
    cdef Table table
    cdef readonly bint usable

    def __cinit__(self, vocabulary):
        model = vocabulary.model
        cdef bytes data = model.tokens.data
        cdef const uint32_t[::1] offsets = model.tokens.offsets
        cdef Table* table = &self.table
        cdef uint32_t i, continuations = 0
        cdef const uint8_t* token
        others = [*(model.byte_fallback or ()), *(added.id for added in vocabulary.added), model.unk or 0]
        table.size, table.mark = max(offsets.shape[0] - 1, max(others) + 1), ord(model.space_mark or "\0")
        table.sentencepiece, table.keeps_prefix = vocabulary.family == "sentencepiece", vocabulary.trim_keeps_prefix
        table.extents = <uint16_t*>calloc(<size_t>table.size + 1, sizeof(uint16_t))
        table.blanks = <Blanks*>calloc(table.size, sizeof(Blanks)) if vocabulary.trim_offsets else NULL
        if table.extents == NULL or (vocabulary.trim_offsets and table.blanks == NULL):
            raise MemoryError
        for i in range(table.size + 1):
            table.extents[i] = UNSURE
        for i in range(offsets.shape[0] - 1):
            if not offsets[i] <= offsets[i + 1] <= len(data):
                raise ValueError(f"token {i} lies outside the tokens' data")
            token = <const uint8_t*>data + offsets[i]
            self.measure(i, token, offsets[i + 1] - offsets[i])
            continuations += offsets[i + 1] - offsets[i] == 1 and token[0] & 0xC0 == 0x80
        for byte, i in enumerate(model.byte_fallback or ()):
            table.extents[i] = INSIDE if byte & 0xC0 == 0x80 else 1 << FLAG_BITS
        if model.unk is not None:
            table.extents[<uint32_t>model.unk] = UNSURE
        for added in vocabulary.added:
            table.extents[<uint32_t>added.id] |= ADDED
        # A dropped continuation byte would change no count. And tokens of characters are trimmed of more than spaces.
        self.usable = not vocabulary.trim_offsets if model.characters else continuations == 64

    def __dealloc__(self):
        free(self.table.extents)
        free(self.table.blanks)

    cdef void measure(self, uint32_t token_id, const uint8_t* token, size_t size) noexcept:
        cdef int64_t characters = count_characters(token, size)
        if not size or characters > MOST:
            return
        self.table.extents[token_id] = characters << FLAG_BITS | (token[0] & 0xC0 == 0x80)
        if self.table.blanks != NULL:
            blanks = self.table.blanks + token_id
            while blanks.leading < size and token[blanks.leading] == 32:
                blanks.leading += 1
            while blanks.trailing < size and token[size - 1 - blanks.trailing] == 32:
                blanks.trailing += 1

    cdef Walk start(self, Rules rules, bint reported) noexcept:
        cdef Walk walk
        memset(&walk, 0, sizeof(walk))
        walk.table, walk.rules, walk.reported = &self.table, &rules.rules, reported
        return walk

    @cython.binding(False)  # CPython calls a builtin method faster than a Cython function object
    def spans(self, text, ids, Rules rules not None, bint reported, sources=None):
        cdef Walk walk = self.start(rules, reported)
        cdef size_t size = 0
        if sources is not None:
            walk.sources = <const int64_t*>data_of(sources, &size)
            if size != 16 * <size_t>len(text):
                raise ValueError("expected a start and an end for each character")
        cdef const uint32_t* tokens = <const uint32_t*>data_of(ids, &size)
        return framed_spans(&walk, text, tokens, size // sizeof(uint32_t), 0, 0)

    @cython.binding(False)
    def listed(self, text, list ids not None, Rules rules not None, tuple before not None, tuple after not None):
        cdef Walk walk = self.start(rules, True)
        cdef size_t count = len(ids), i
        cdef uint32_t* tokens = <uint32_t*>PyMem_Malloc(count * sizeof(uint32_t))
        if tokens == NULL:
            raise MemoryError
        try:
            for i in range(count):
                tokens[i] = <int>ids[i]
            spans = framed_spans(&walk, text, tokens, count, len(before), len(after))
        finally:
            PyMem_Free(tokens)
        if spans is None:
            return None
        if before or after:
            ids[:0] = before
            ids += after
        return ids, spans

    def fill(
        self, spans, Texts texts not None, ids, const int64_t[::1] offsets not None, Rules rules not None,
        bint reported, size_t before, size_t after, size_t first, size_t last,
    ):
        cdef Walk walk = self.start(rules, reported)
        cdef size_t total = 0, size = 0, i, pause
        cdef const uint32_t* tokens = <const uint32_t*>data_of(ids, &total)
        cdef int64_t* pairs = <int64_t*>data_of(spans, &size, PyBUF_WRITABLE)
        cdef const Span* documents = <const Span*>texts.spans.data
        cdef int64_t start, end
        cdef bint walked = True
        total //= sizeof(uint32_t)
        if size != 16 * total or last > <size_t>min(len(texts), offsets.shape[0] - 1):
            raise ValueError("expected a span for each id, and an offset for each document")
        for i in range(first, last):
            if not 0 <= offsets[i] <= offsets[i + 1] - <int64_t>(before + after) or offsets[i + 1] > <int64_t>total:
                raise ValueError(f"document {i} lies outside the ids")
        failed = []
        try:
            while first < last:
                with nogil:
                    walked, pause = True, offsets[first] + SIGNAL_PERIOD
                    while walked and first < last and <size_t>offsets[first] < pause:
                        start, end = offsets[first] + before, offsets[first + 1] - after
                        memset(pairs + 2 * offsets[first], 0, 16 * before)
                        memset(pairs + 2 * end, 0, 16 * after)
                        walked = walk_text(&walk, documents + first, tokens + start, end - start, pairs + 2 * start)
                        first += 1
                if not walked:
                    failed.append(first - 1)
                PyErr_CheckSignals()
            return failed
        finally:
            free(walk.utf8.data)
            free(walk.matches.data)

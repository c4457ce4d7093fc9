"""Where a reader would cut a text: between grapheme clusters, and at the ends of words, sentences and paragraphs.

Grapheme clusters are the extended ones of UAX #29, at Unicode 18.
The other ends are found by rules of thumb. A space goes with the word after it, as it does in tokens, and a line
break with the line before it.
"""

from functools import cache

cimport cython
from cpython.unicode cimport Py_UNICODE_ISALNUM, Py_UNICODE_ISLOWER, Py_UNICODE_ISSPACE
from libc.stdint cimport uint8_t, uint32_t

from fastbpe._core.texts cimport Span, unit_of, view_text

from fastbpe._unicode.graphemes import RUNS

cdef enum Kind:
    OTHER
    CONTROL
    PREPEND
    REGIONAL  # half of a flag
    PICTURE
    CONSONANT  # of an Indic conjunct
    LEAD  # this and the next three are Hangul
    VOWEL
    TRAIL
    SYLLABLE
    LETTER_LINKER  # a linker that can start a cluster
    SPACING  # this and all that follow join the character before them
    NON_JOINER  # extends a cluster, but not a conjunct
    EXTEND
    LINKER  # a virama
    JOINER

# How good a cut is.
cdef enum:
    NO_END
    WORD
    LINE
    SENTENCE
    PARAGRAPH

cdef enum:
    REACH = 64  # how far white space and closing marks are followed, so that long runs take linear time

cdef dict LEVELS = {None: NO_END, "word": WORD, "sentence": SENTENCE, "paragraph": PARAGRAPH}
# A full stop after one of these seldom ends a sentence.
cdef frozenset TITLES = frozenset("Capt Col Dr Fig Gen Gov Lt Mr Mrs Ms Mt No Prof Rev Sen Sgt St cf pp vs".split())


@cache
def kinds_table():
    return b"".join([bytes([int(run[0], 16)]) * int(run[1:], 16) for run in RUNS.split()])


cdef inline bint is_line_break(Py_UCS4 point) noexcept:
    return point in "\n\r\v\f\x85\u2028\u2029"


cdef inline bint is_space(Py_UCS4 point) noexcept:
    return Py_UNICODE_ISSPACE(point) and point not in "\xa0\u2007\u202f"  # those are there to forbid a break


cdef inline bint is_closer(Py_UCS4 point) noexcept:
    return point in "\"')]*_»«’”›）］」』】〉》〕"


cdef inline bint is_wide_stop(Py_UCS4 point) noexcept:
    """Ends a sentence with no space after it."""
    return point in "。！？｡"


cdef inline bint is_pair(uint32_t high, uint32_t low) noexcept:
    return high >> 10 == 0x36 and low >> 10 == 0x37


@cython.final
cdef class Boundaries:
    cdef object owner
    cdef Span text
    cdef Py_ssize_t size
    cdef int level
    cdef bytes kinds  # by code point, or None if clusters may be cut

    def __cinit__(self, text, prefer, bint graphemes):
        self.owner = view_text(text, &self.text)
        self.size, self.level = self.text.size, LEVELS[prefer]
        self.kinds = kinds_table() if graphemes else None

    def last(self, Py_ssize_t start, Py_ssize_t low, Py_ssize_t high):
        self.check(start, low, high)
        cdef Py_ssize_t best = low, content = low, at
        cdef int strongest = -1, strength
        while content < high and is_space(self.unit(content)):  # white space alone is no paragraph
            content += 1
        for at in range(high, low, -1):
            strength = min(self.strength(at), self.level) if self.level and at > content else NO_END
            if strength > strongest and self.allows(start, at):
                best, strongest = at, strength
                if strength == self.level:
                    break
        return best

    def first(self, Py_ssize_t start, Py_ssize_t low, Py_ssize_t high):
        self.check(start, low, high)
        cdef Py_ssize_t best = high, at
        cdef int strongest = -1, strength
        for at in range(low, high):
            strength = min(self.strength(at), self.level) if self.level and not is_line_break(self.unit(at)) else NO_END
            if strength > strongest and self.allows(start, at):
                best, strongest = at, strength
                if strength == self.level:
                    break
        return best

    cdef int check(self, Py_ssize_t start, Py_ssize_t low, Py_ssize_t high) except -1:
        if not 0 <= start <= low <= high <= self.size:
            raise ValueError(f"{start}, {low} and {high} are not in order within the text")
        return 0

    cdef inline Py_UCS4 unit(self, Py_ssize_t at) noexcept:
        return unit_of(&self.text, at) if 0 <= at < self.size else 0

    cdef int strength(self, Py_ssize_t at) except -1:
        cdef Py_UCS4 left = self.unit(at - 1), right = self.unit(at)
        cdef Py_ssize_t start = at, end = at, i
        cdef int breaks = 0
        if at == self.size:
            return PARAGRAPH
        if not (is_line_break(left) or is_space(right)):
            if left < 0x80 or is_closer(right) or is_wide_stop(right):
                return NO_END
            if is_wide_stop(self.unit(self.before_closers(at) - 1)):
                return SENTENCE
            return WORD if left in "、，；：\u200b" else NO_END
        if (is_space(left) and not is_line_break(left)) or (left == "\r" and right == "\n"):
            return NO_END
        while at - start < REACH and is_space(self.unit(start - 1)):
            start -= 1
        while end - at < REACH and is_space(self.unit(end)):
            end += 1
        for i in range(start, end):
            left = self.unit(i)
            breaks += (left == "\u2029") + (is_line_break(left) and not (left == "\r" and self.unit(i + 1) == "\n"))
        if breaks > 1:
            return PARAGRAPH
        return SENTENCE if self.ends_sentence(start, end) else LINE if breaks else WORD

    cdef Py_ssize_t before_closers(self, Py_ssize_t at) noexcept:
        cdef Py_ssize_t limit = at - REACH
        while at > limit and is_closer(self.unit(at - 1)):
            at -= 1
        return at

    cdef bint ends_sentence(self, Py_ssize_t start, Py_ssize_t end) except -1:
        """Whether one ends at the white space from `start` to `end`."""
        cdef Py_ssize_t stop = self.before_closers(start) - 1, word = stop
        cdef Py_UCS4 mark = self.unit(stop)
        if is_wide_stop(mark) or mark in "।॥؟۔։።။។．":
            return True
        if mark not in ".!?…‼⁇⁈⁉" or Py_UNICODE_ISLOWER(self.unit(end)):
            return False
        if mark != "." or stop + 1 < start:
            return True
        while stop - word < 5 and Py_UNICODE_ISALNUM(self.unit(word - 1)):
            word -= 1
        text = self.owner[word:stop]
        if text.isdigit():  # the number of an item in a list
            return word > 0 and not is_line_break(self.unit(word - 1))
        if len(text) == 1 and self.unit(word - 1) not in "'’":  # an initial, or the end of "e.g."
            return not text.isalpha() or text == "I" or (self.unit(word - 1) != "." and not text.isupper())
        return text not in TITLES

    cdef inline uint32_t point_before(self, Py_ssize_t* at) noexcept:
        """The character that ends at `at`, which moves to its start."""
        cdef uint32_t high = self.unit(at[0] - 2), low = self.unit(at[0] - 1)
        at[0] -= 1 + is_pair(high, low)
        return 0x10000 + ((high & 0x3FF) << 10 | low & 0x3FF) if is_pair(high, low) else low

    cdef inline Kind kind(self, uint32_t point) noexcept:
        return <Kind>(<const uint8_t*>self.kinds)[point]

    cdef bint allows(self, Py_ssize_t start, Py_ssize_t at) noexcept:
        """Whether a cut keeps characters whole, and clusters if asked. It reads nothing before `start`."""
        if is_pair(self.unit(at - 1), self.unit(at)):
            return False
        if self.kinds is None or at == start or at == self.size:
            return True
        cdef Py_ssize_t end = at + 1 + is_pair(self.unit(at), self.unit(at + 1))
        cdef uint32_t after = self.point_before(&end), before = self.point_before(&at)
        cdef Kind left = self.kind(before), right = self.kind(after)
        cdef bint joined = False
        if left == CONTROL or right == CONTROL:
            return not (before == 13 and after == 10)
        if right >= SPACING or left == PREPEND:
            return False
        if left == LEAD:
            return right not in (LEAD, VOWEL, SYLLABLE)
        if left in (VOWEL, TRAIL, SYLLABLE):
            takes_vowel = left == VOWEL or (left == SYLLABLE and (before - 0xAC00) % 28 == 0)
            return not (right == TRAIL or (right == VOWEL and takes_vowel))
        if right == REGIONAL:  # they pair up from the left
            while left == REGIONAL:
                joined = not joined
                left = self.kind(self.point_before(&at)) if at > start else OTHER
        elif right == PICTURE and left == JOINER:
            left = EXTEND
            while NON_JOINER <= left <= LINKER and at > start:
                left = self.kind(self.point_before(&at))
            joined = left == PICTURE
        elif right == CONSONANT:
            while left in (EXTEND, JOINER) and at > start:
                left = self.kind(self.point_before(&at))
            joined = left in (LINKER, LETTER_LINKER)
        return not joined

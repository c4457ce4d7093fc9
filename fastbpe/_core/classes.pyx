"""The class flags of every code point, a byte each. A table is built on first use and never freed."""

from libc.string cimport memset

from fastbpe._core.pages cimport Pages
from fastbpe._kernels.layout cimport (
    DEEPSEEK, GPT2, GPT2_DIGITS, HAN, IDEOGRAPH, KIMI, LETTER, LOWER, MARK, NUMBER, SYMBOL, UPPER, WHITE, WORD
)

from fastbpe import _unicode

cdef dict tables = {}


cdef uint8_t flags_of(char major, char minor) noexcept:
    if major == b"L":
        return LETTER | WORD | (UPPER if minor in b"ut" else LOWER if minor == b"l" else 0)
    if major == b"M":
        return MARK | WORD
    if major == b"N":
        return NUMBER | (WORD if minor in b"dl" else 0)
    if major in b"PS":
        return SYMBOL | (WORD if major == b"P" and minor == b"c" else 0)
    return 0


cdef int add_flag(uint8_t* table, ranges, uint8_t flag, uint8_t cleared=0) except -1:
    cdef size_t first, last, point
    for first, last in ranges:
        for point in range(first, last + 1):
            table[point] = (table[point] & ~cleared) | flag
    return 0


cdef Pages build(Scanner scanner):
    cdef Pages table = Pages(0x110000, False)
    cdef uint8_t kept = 0xFF ^ (IDEOGRAPH if scanner == DEEPSEEK else HAN if scanner == KIMI else 0), flags
    cdef bytes runs = _unicode.RUNS.encode()
    cdef const char* p = runs
    cdef size_t start = 0, count
    while p[1]:  # a separator, a category, a count
        flags = flags_of(p[1], p[2]) & kept
        p += 3
        count = 0
        while b"0" <= p[0] <= b"9":
            count = 10 * count + p[0] - 48
            p += 1
        if flags:
            memset(table.data + start, flags, count)
        start += count
    add_flag(table.data, _unicode.WHITE_SPACE, WHITE)
    add_flag(table.data, _unicode.WORD_EXTRAS, WORD)
    if scanner == GPT2_DIGITS:
        add_flag(table.data, _unicode.NEWER_NUMBERS, NUMBER)
    if scanner == DEEPSEEK:
        add_flag(table.data, [(0x3040, 0x30FF), (0x4E00, 0x9FA5)], IDEOGRAPH)
    if scanner == KIMI:
        add_flag(table.data, _unicode.script("Han"), HAN, MARK)  # the pattern lets no Han mark into a word of letters
    return table


cdef const uint8_t* class_table(Scanner scanner) except NULL:
    if scanner not in (GPT2_DIGITS, DEEPSEEK, KIMI):
        scanner = GPT2
    cdef Pages table = tables.get(scanner) or tables.setdefault(scanner, build(scanner))
    return table.data

# Stage 3: class masks become a bitmap of word starts, in one forward pass.
#
# A start mostly follows from the bytes before it. Where a pattern looks ahead, the pass guesses, and corrects
# the bitmap once the deciding byte arrives. Each correction walks back over one run, once, so time is linear.
#
# GPT-2's pattern on one text, with a space drawn as _ and bit 0 on the left (see `scan_gpt2`):
#
#   text                      H i , _ _ y o u _ 4 2
#   letter                    1 1 . . . 1 1 1 . . .
#   number                    . . . . . . . . . 1 1
#   other                     . . 1 . . . . . . . .
#   white                     . . . 1 1 . . . 1 . .
#   first of each class's run 1 . 1 . . 1 . . . 1 .     mask & ~after(mask)
#   unless a space leads it   1 . 1 . . . . . . . .     & ~after(space)
#   first of a white run      . . . 1 . . . . 1 . .     white & ~after(white)
#   last white before a word  . . . . 1 . . . 1 . .     start_before(after(white) & ~white)
#   starts                    1 . 1 1 1 . . . 1 . .     the last three rows: Hi|,|_|_you|_42

cdef struct Scan:
    const uint8_t* text
    const uint8_t* table
    uint64_t* starts
    size_t base  # the position of the block
    Classes now
    Classes last  # the block before, as for the masks below
    uint64_t other  # the pattern's class of whatever is not a letter, a number or white space
    uint64_t tail  # line breaks that belong to the symbols before them
    uint64_t short  # apostrophes that start a contraction of two bytes
    uint64_t long  # of three
    uint64_t small  # o200k: letters from a word's first lower-case one on
    uint64_t caseless
    uint64_t glued  # DeepSeek: a lone ASCII symbol and the ASCII letters after it
    # Carries from the previous block, each 0 or 1. That block ended within or just before:
    uint64_t open_lead  # the character after a symbol that may lead a word
    uint64_t open_indent  # blanks after a line break
    uint64_t open_capitals  # capitals after a caseless letter
    uint64_t open_second  # the second, third or fourth digit from the start of a group
    uint64_t open_third
    uint64_t open_fourth
    size_t contraction_end

cdef Scan BLANK_SCAN


cdef inline void start_before(Scan* s, uint64_t followers) noexcept nogil:
    """Starts a word at the character before each of `followers`."""
    cdef uint64_t after_wide = followers & after(s.now.inner, s.last.inner, 1)
    cdef uint64_t* here = s.starts + (s.base >> 6)
    cdef size_t position
    followers ^= after_wide
    here[0] |= followers >> 1
    (here - 1)[0] |= followers << 63
    while unlikely(after_wide != 0):
        position = s.base + lowest_bit(after_wide) - 1
        after_wide &= after_wide - 1
        while s.text[position] & 0xC0 == 0x80:
            position -= 1
        s.starts[position >> 6] |= bit(position)


cdef inline size_t contraction_size(const uint8_t* apostrophe, bint any_case) noexcept nogil:
    """The bytes of the contraction that starts here, or 0."""
    cdef uint8_t fold = 0x20 if any_case else 0, first = apostrophe[1] | fold, second = apostrophe[2] | fold
    if first in b"sdmt":
        return 2
    if (first in b"rv" and second == b"e") or (first == b"l" and second == b"l"):
        return 3
    return 3 if any_case and apostrophe[1] == 0xC5 and apostrophe[2] == 0xBF else 0  # the long s


cdef inline void find_contractions(Scan* s, uint64_t candidates, bint any_case, bint chain) noexcept nogil:
    """Sets `short` and `long`. Without `chain`, a contraction cannot directly follow another."""
    cdef size_t position, size
    candidates &= mask_equal(s.text + s.base, b"'")
    s.short = s.long = 0
    while candidates:
        position = s.base + lowest_bit(candidates)
        candidates &= candidates - 1
        if not chain and position == s.contraction_end:
            continue
        size = contraction_size(s.text + position, any_case)
        if size == 2:
            s.short |= bit(position)
            s.contraction_end = position + 2
        elif size == 3:
            s.long |= bit(position)
            s.contraction_end = position + 3


cdef inline uint64_t number_starts(Scan* s, int group) noexcept nogil:
    """Every number character, or every third one of a run."""
    if group == 1:
        return s.now.number & ~s.now.inner
    cdef uint64_t number = s.now.number, inner = s.now.inner
    cdef uint64_t found = 0, marks = number & ~after(number, s.last.number, 1)
    if likely(not (number & number << 1 & number << 2 & number << 3) | (number | s.last.number) >> 63):
        return marks  # no run is longer than a group, or meets the block's edge
    cdef uint64_t second = s.open_second, third = s.open_third, fourth = s.open_fourth
    if unlikely(not ~number | inner):  # 64 one-byte digits, where the loop would go round 22 times
        found = (marks | fourth | third << 1 | second << 2) * 0x9249249249249249ULL
        s.open_second, s.open_third, s.open_fourth = found >> 63, found >> 62 & 1, found >> 61 & 1
        return found
    s.open_second = s.open_third = s.open_fourth = 0
    while True:
        found |= marks
        marks = next_character(marks, inner, second, &s.open_second) & number
        marks = next_character(marks, inner, third, &s.open_third) & number
        marks = next_character(marks, inner, fourth, &s.open_fourth) & number
        second = third = fourth = 0
        if not marks:
            return found


cdef inline uint64_t blanks_before(Scan* s) noexcept nogil:
    """The bytes after white space that is no line break."""
    return after(s.now.white & ~s.now.newline, s.last.white & ~s.last.newline, 1)


cdef inline void finish_lines(
    Scan* s, uint64_t starts, uint64_t tail, uint64_t ends, bint whole_end
) noexcept nogil:
    r"""Stores `starts` with those of `\s*[\r\n]+|\s+(?!\S)|\s+`, and of `\s++$` first if `whole_end`.

    `ends` are the bytes at which, to the pattern, the text has ended.
    """
    cdef uint64_t loose = s.now.white & ~tail, last_loose = s.last.white & ~s.tail
    cdef uint64_t blank = s.now.white & ~s.now.newline
    cdef uint64_t indents = blank & after(loose & s.now.newline, last_loose & s.last.newline, 1)
    cdef uint64_t carried = s.open_indent
    cdef size_t position
    s.starts[s.base >> 6] = starts | indents | (loose & ~after(loose, last_loose, 1))
    s.tail, s.open_indent = tail, 0
    # Blanks after a line break start a word, unless the run's last line break is yet to come.
    cdef uint64_t wrong = skip(indents | carried, blank, &s.open_indent)
    wrong &= s.now.newline | ends if whole_end else s.now.newline
    while unlikely(wrong != 0):
        position = s.base + lowest_bit(wrong)
        wrong &= wrong - 1
        while s.text[position - 1] not in b"\r\n":
            position -= 1
        s.starts[position >> 6] &= ~bit(position)
    start_before(s, blanks_before(s) & ~s.now.white & ~ends)


cdef inline uint64_t section_edges(Scan* s) noexcept nogil:
    return s.now.barrier | after(s.now.barrier, s.last.barrier, 1)


cdef inline void scan_gpt2(Scan* s, bint lone_digits) noexcept nogil:
    """With `lone_digits`, each number character is first set apart, so the text ends before it."""
    cdef uint64_t other = ~(s.now.letter | s.now.number | s.now.white | s.now.barrier)
    cdef uint64_t ends = s.now.barrier | s.now.number if lone_digits else s.now.barrier
    cdef uint64_t last_short = s.short, last_long = s.long
    cdef uint64_t starts = (
        (s.now.letter & ~after(s.now.letter, s.last.letter, 1))
        | (s.now.number & ~after(s.now.number, s.last.number, 1))
        | (other & ~after(other, s.other, 1))
    ) & ~after(s.now.space, s.last.space, 1)
    s.other = other
    find_contractions(s, starts, False, True)
    starts &= ~after(s.short | s.long, last_short | last_long, 1)
    starts |= after(s.short, last_short, 2) | after(s.long, last_long, 3)
    if lone_digits:
        starts |= number_starts(s, 1)
    cdef uint64_t after_white = after(s.now.white, s.last.white, 1)
    s.starts[s.base >> 6] = starts | section_edges(s) | (s.now.white & ~after_white)
    start_before(s, after_white & ~s.now.white & ~ends)


cdef inline void scan_cl100k(Scan* s, int group, bint whole_end) noexcept nogil:
    cdef uint64_t other = ~(s.now.letter | s.now.number | s.now.white | s.now.barrier)
    cdef uint64_t after_other = after(other, s.other, 1)
    cdef uint64_t opens = other & ~after_other & ~after(s.now.space, s.last.space, 1)
    cdef uint64_t tail = run_from(after_other | s.tail >> 63, s.now.newline)
    cdef uint64_t last_short = s.short, last_long = s.long, carried = s.open_lead
    s.other, s.open_lead = other, 0
    # Letters take in the one character before them: a blank, or a symbol that would start a word.
    cdef uint64_t led = next_character(opens, s.now.inner, carried, &s.open_lead) | blanks_before(s)
    cdef uint64_t starts = opens | (s.now.letter & ~after(s.now.letter, s.last.letter, 1) & ~led)
    find_contractions(s, opens, True, True)
    starts |= after(s.short, last_short, 2) | after(s.long, last_long, 3)
    finish_lines(s, starts | number_starts(s, group) | section_edges(s), tail, s.now.barrier, whole_end)


cdef inline void start_capitals(Scan* s, uint64_t ends) noexcept nogil:
    """Starts a word at each run of capitals that ends just before one of `ends`."""
    cdef size_t position, before
    while unlikely(ends != 0):
        position = s.base + lowest_bit(ends)
        ends &= ends - 1
        while True:
            before = position - 1
            while s.text[before] & 0xC0 == 0x80:
                before -= 1
            if not s.table[utf8_point(s.text + before)] & UPPER:
                break
            position = before
        s.starts[position >> 6] |= bit(position)


cdef inline void scan_o200k(Scan* s, int group, bint contractions, bint kimi) noexcept nogil:
    """With `kimi`, each run of `s.now.han` is a word, and no slash joins the line breaks after symbols."""
    cdef uint64_t han = s.now.han if kimi else 0
    s.now.letter &= ~han
    s.now.number &= ~han
    cdef uint64_t marks = s.now.mark, breaks = s.now.newline | (0 if kimi else mask_equal(s.text + s.base, b"/"))
    cdef uint64_t other = ~(s.now.letter | marks | s.now.number | s.now.white | s.now.barrier | han)
    cdef uint64_t last_symbols = s.other & ~s.tail, carried = s.open_lead
    cdef uint64_t tail, after_symbol, opens, led, taken
    # A mark is a letter, unless a word of symbols reaches it. That can change what follows, so such marks
    # are settled one run at a time, from the left.
    while True:
        tail = run_from((after(other, s.other, 1) & s.now.newline) | s.tail >> 63, breaks)
        after_symbol = after(other & ~tail, last_symbols, 1)
        opens = other & ~tail & ~after_symbol & ~after(s.now.space, s.last.space, 1)
        s.open_lead = 0
        led = next_character(opens, s.now.inner, carried, &s.open_lead)
        taken = marks & after_symbol & ~led
        if likely(taken == 0):
            break
        taken = run_from(taken & -taken, marks)
        other |= taken
        marks ^= taken
    s.other = other

    cdef uint64_t letters = s.now.letter | marks, suffix = 0, last_short = s.short, last_long = s.long
    if contractions:
        find_contractions(s, after(letters, s.last.letter, 1), True, False)
        suffix = s.short | s.long
        suffix |= after(suffix, last_short | last_long, 1) | after(s.long, last_long, 2)
        letters &= ~suffix
    s.now.letter = letters

    # A capital starts a word after a lower-case letter, caseless ones between them or not; and after a
    # caseless one, if only capitals follow to the end of the letters.
    cdef uint64_t upper = s.now.upper & letters, caseless = letters & s.now.wide & ~upper & ~s.now.lower
    cdef uint64_t small = run_from(s.now.lower | s.small >> 63, letters & ~upper)
    cdef uint64_t starts = (opens & ~suffix) | (upper & after(small, s.small, 1)) | (han & ~after(han, s.last.han, 1))
    starts |= letters & ~after(letters, s.last.letter, 1) & ~led & ~blanks_before(s)
    cdef uint64_t capitals = (upper & after(caseless, s.caseless, 1)) | s.open_capitals
    s.small, s.caseless, s.open_capitals = small, caseless, 0
    finish_lines(s, starts | number_starts(s, group) | section_edges(s), tail, s.now.barrier, False)
    start_capitals(s, skip(capitals, upper, &s.open_capitals) & ~letters)


cdef uint64_t try_kimi(Scan s) noexcept nogil:
    """The block's starts, from a copy of the state. What it corrects in earlier blocks is the same at each try."""
    scan_o200k(&s, 3, True, True)
    return s.starts[s.base >> 6]


cdef inline void scan_kimi(Scan* s) noexcept nogil:
    """The Han script has a few numbers and symbols, such as 〇. They join a number or symbols that came first.

    So one begins a run of Han only if a word would start there anyway. That can change what follows, so they
    are settled one run at a time, from the left.
    """
    cdef uint64_t script = s.now.han, opens
    s.now.han = run_from(s.now.letter | s.last.han >> 63, script)
    while unlikely(s.now.han != script):
        opens = try_kimi(s[0]) & script & ~s.now.han
        if not opens:
            break
        s.now.han |= run_from(opens & -opens, script)
    scan_o200k(s, 3, True, True)


cdef inline void scan_deepseek(Scan* s) noexcept nogil:
    """Numbers and ideographs are first set apart: the last pattern sees nothing across their edges."""
    cdef uint64_t edges = (
        section_edges(s)
        | (s.now.number ^ after(s.now.number, s.last.number, 1))
        | (s.now.ideograph ^ after(s.now.ideograph, s.last.ideograph, 1))
    )
    s.now.letter |= s.now.mark
    cdef uint64_t letters = s.now.letter, plain = letters & ~s.now.wide
    # What no branch matches, such as control characters, makes words of its own.
    cdef uint64_t other = ~(letters | s.now.symbol | s.now.number | s.now.white | s.now.barrier)
    cdef uint64_t after_other = after(other, s.other, 1) & ~edges
    cdef uint64_t after_symbol = after(s.now.symbol, s.last.symbol, 1) & ~edges
    cdef uint64_t opens = s.now.symbol & ~after_symbol & ~after(s.now.space, s.last.space, 1)
    cdef uint64_t glued = opens & ~s.now.wide
    glued |= run_from(after(glued, s.glued, 1), plain)
    cdef uint64_t joined = after(letters, s.last.letter, 1) & ~after(glued, s.glued, 1)
    cdef uint64_t starts = edges | opens | (other & ~after_other) | number_starts(s, 3)
    starts |= letters & ~(joined | glued | after_other | blanks_before(s))
    s.other, s.glued = other, glued
    finish_lines(s, starts, run_from(after_symbol | s.tail >> 63, s.now.newline), edges, False)
    start_before(s, letters & after_other)


cdef inline void scan_block(Scan* s, Scanner scanner) noexcept nogil:
    if scanner in (GPT2, GPT2_DIGITS):
        scan_gpt2(s, scanner == GPT2_DIGITS)
    elif scanner in (CL100K, LLAMA3, QWEN2, QWEN35):
        if scanner == QWEN35:
            s.now.letter |= s.now.mark
        scan_cl100k(s, 3 if scanner in (CL100K, LLAMA3) else 1, scanner == CL100K)
    elif scanner in (O200K, TEKKEN):
        scan_o200k(s, 3 if scanner == O200K else 1, scanner == O200K, False)
    elif scanner == KIMI:
        scan_kimi(s)
    else:
        scan_deepseek(s)
    s.last = s.now
    s.base += 64


cdef inline void scan(Window* window, Scanner scanner, const uint8_t* table) noexcept nogil:
    cdef Scan s = BLANK_SCAN
    cdef uint32_t open_flags = 0
    cdef size_t size = window.text.size
    cdef const uint8_t* upcoming = window.upcoming
    s.text, s.table, s.starts = window.text.data, table, window.starts
    s.last.barrier = 1ULL << 63
    while s.base <= size:
        prefetch(upcoming + s.base)
        classify(&s.now, s.text + s.base, table, &open_flags)
        scan_block(&s, scanner)
        # The same again, where the compiler knows that all is ASCII and leaves out what cannot happen.
        if not s.last.wide and not s.last.barrier >> 63 and not s.open_capitals:
            s.last.inner = s.last.barrier = s.last.ideograph = s.last.han = s.caseless = s.open_capitals = 0
            while s.base <= size and not mask_flag(s.text + s.base, 0x80):
                prefetch(upcoming + s.base)
                classify_ascii(&s.now, s.text + s.base)
                scan_block(&s, scanner)


cdef inline void scan_sections(Window* window, bint at_spaces) noexcept nogil:
    """Goes by the markers, since a given word may hold the BARRIER byte."""
    cdef const Marker* markers = <const Marker*>window.markers.data
    cdef size_t i, position
    for i in range((window.text.size >> 6) + 1):
        window.starts[i] = mask_equal(window.text.data + 64 * i, b" ") if at_spaces else 0
    window.starts[0] |= 1
    for i in range(window.markers.size // sizeof(Marker)):
        for position in range(markers[i].position, markers[i].position + 2U):
            window.starts[position >> 6] |= bit(position)


cdef void split(Window* window, Scanner scanner, const uint8_t* table) noexcept nogil:
    """Fills `window.starts`. Each branch compiles a loop of its own, with the scanner as a constant."""
    if scanner == GPT2:
        scan(window, GPT2, table)
    elif scanner == GPT2_DIGITS:
        scan(window, GPT2_DIGITS, table)
    elif scanner == CL100K:
        scan(window, CL100K, table)
    elif scanner == LLAMA3:
        scan(window, LLAMA3, table)
    elif scanner == QWEN2:
        scan(window, QWEN2, table)
    elif scanner == QWEN35:
        scan(window, QWEN35, table)
    elif scanner == O200K:
        scan(window, O200K, table)
    elif scanner == TEKKEN:
        scan(window, TEKKEN, table)
    elif scanner == KIMI:
        scan(window, KIMI, table)
    elif scanner == DEEPSEEK:
        scan(window, DEEPSEEK, table)
    elif scanner == SUPERBPE:
        scan_superbpe(window, table)
    else:
        scan_sections(window, scanner == METASPACE)
    window.starts[window.text.size >> 6] &= 2 * bit(window.text.size) - 1

"""The search for added tokens, by the rules of tokenizers. Texts are valid UTF-8, followed by PADDING."""

from libc.stdlib cimport calloc, free
from libc.string cimport memset

from fastbpe._core.bits cimport load, zero_bytes
from fastbpe._core.classes cimport class_table
from fastbpe._core.dispatch cimport active_kernel
from fastbpe._kernels.layout cimport GPT2, PADDING, WHITE, WORD, reserve, utf8_point, utf8_size

cdef enum:
    SHADOW = 1  # stays plain text, but hides the tokens that it overlaps
    LSTRIP = 2
    RSTRIP = 4
    SINGLE_WORD = 8

cdef enum:
    LINE = 15  # the most that `zero_bytes` counts

cdef struct Search:
    const RuleSet* rules
    const Finder* finder
    const uint8_t* text
    size_t size
    size_t position  # where the search goes on
    Match match  # the last one


class RefusedToken(Exception):
    """A text holds one of the refused strings, which is args[0]."""


cdef inline const Node* descend(const Finder* finder, const uint8_t* text, size_t size) noexcept nogil:
    """The deepest node that the text begins with."""
    cdef const uint8_t* end = text + size
    cdef const uint8_t* line
    cdef int32_t node = 0, child = finder.roots[text[0]]
    cdef Py_ssize_t same
    while child:
        text, line = text + 1, finder.bytes + child + 1
        same = zero_bytes(load(text) ^ load(line), load(text + 8) ^ load(line + 8))
        same = min(same, <Py_ssize_t>finder.nodes[child].line, end - text)
        text, node = text + same, child + same
        child = node + 1 if finder.nodes[node].line and text < end else 0
        while child and finder.bytes[child] != text[0]:
            child = finder.nodes[child].sibling
    return finder.nodes + node


cdef inline const Node* next_token(Search* s, size_t* start) noexcept nogil:
    """The leftmost, then longest token from `s.position`, which moves to its end. NULL if there is none."""
    cdef const Node* found
    while True:
        start[0] = s.rules.kernel.find_pair(s.text, s.position, s.size, s.finder.sets)
        if start[0] >= s.size:
            return NULL
        found = descend(s.finder, s.text + start[0], s.size - start[0])
        s.position = start[0] + max(found.size, 1U)
        if found.size:
            return found


cdef inline uint8_t class_at(const Search* s, size_t position) noexcept nogil:
    return s.rules.classes[utf8_point(s.text + position)]


cdef inline size_t step_back(const Search* s, size_t position) noexcept nogil:
    position -= 1
    while s.text[position] & 0xC0 == 0x80:
        position -= 1
    return position


cdef inline bint next_match(Search* s) noexcept nogil:
    cdef const Node* token
    cdef size_t start = 0, end, taken = s.match.end
    while s.finder.nodes != NULL:
        token = next_token(s, &start)
        if token == NULL:
            break
        end = s.position
        if token.flags & SHADOW:
            continue
        if token.flags & SINGLE_WORD:
            if (start and class_at(s, step_back(s, start)) & WORD) or (end < s.size and class_at(s, end) & WORD):
                continue
        if token.flags & LSTRIP:
            start = max(start, taken)
            while start > taken and class_at(s, step_back(s, start)) & WHITE:
                start = step_back(s, start)
        if token.flags & RSTRIP:
            end = max(end, taken)  # all before `taken` is white space that the last match swallowed
            while end < s.size and class_at(s, end) & WHITE:
                end += utf8_size(s.text[end])
        if start < end:
            s.match = Match(start, end, token.id)
            return True
    return False


cdef inline Search search(const RuleSet* rules, const Finder* finder, const uint8_t* text, size_t size) noexcept nogil:
    return Search(rules, finder, text, size, 0, Match(0, 0, 0))


cdef inline bint keep(Buffer* matches, Match match, size_t base) noexcept nogil:
    if not reserve(matches, sizeof(Match)):
        return False
    (<Match*>(matches.data + matches.size))[0] = Match(base + match.start, base + match.end, match.id)
    matches.size += sizeof(Match)
    return True


cdef int first_refused(const RuleSet* rules, const uint8_t* text, size_t size) noexcept nogil:
    """The index of the first refused string in the text, or -1."""
    cdef Search s = search(rules, &rules.refused, text, size)
    return <int>s.match.id if next_match(&s) else -1


cdef bint find_tokens(const RuleSet* rules, const uint8_t* text, size_t size, Buffer* matches) noexcept nogil:
    """Appends each Match in order. False if memory ran out."""
    return find_with(rules, &rules.late, text, size, matches)


cdef bint find_besides_runs(const RuleSet* rules, const uint8_t* text, size_t size, Buffer* matches) noexcept nogil:
    return find_with(rules, &rules.besides_runs, text, size, matches)


cdef bint find_with(
    const RuleSet* rules, const Finder* second, const uint8_t* text, size_t size, Buffer* matches
) noexcept nogil:
    cdef Search early = search(rules, &rules.early, text, size), late
    cdef size_t start, end
    cdef bint found = True
    while found:
        start = early.match.end
        found = next_match(&early)
        end = early.match.start if found else size
        if start < end:
            late = search(rules, second, text + start, end - start)
            while next_match(&late):
                if not keep(matches, late.match, start):
                    return False
        if found and not keep(matches, early.match, 0):
            return False
    return True


cdef void add_to_set(uint8_t* nibbles, uint8_t byte) noexcept:
    nibbles[byte & 15] |= 1 << (byte >> 4 & 7)
    nibbles[16 + (byte >> 4)] |= 1 << (byte >> 4 & 7)


cdef int build_finder(RuleSet* rules, Finder* finder, dict tokens) except -1:
    """`tokens` maps UTF-8 to (id, flags)."""
    if all(flags & SHADOW for _, flags in tokens.values()):
        return 0
    if b"" in tokens:
        raise ValueError("a special or added token cannot be empty")
    cdef size_t most = 1 + sum(map(len, tokens))  # node 0 stands for no match
    finder.nodes = <Node*>calloc(most * (sizeof(Node) + 1) + LINE + 1, 1)
    if finder.nodes == NULL:
        raise MemoryError
    finder.bytes = <uint8_t*>(finder.nodes + most)
    rules.searches = True
    cdef bytes text, last = b""
    cdef list path = []  # the nodes of `last`
    cdef int32_t count = 1
    cdef Node* node
    cdef Py_ssize_t shared, i
    cdef const uint8_t* p
    for text in sorted(tokens):
        p, shared = text, 0
        while shared < len(last) and p[shared] == <uint8_t>last[shared]:
            shared += 1
        if not shared:
            finder.roots[p[0]] = count
        elif shared < len(path):
            finder.nodes[<int32_t>path[shared]].sibling = count
        del path[shared:]
        for i in range(shared, len(text)):
            if i:
                node = finder.nodes + <int32_t>path[i - 1]
                node.line = 1
                finder.nodes[count] = Node(0, node.size, node.id, node.flags, 0)
                rules.uncuttable[p[i - 1]][p[i] >> 3] |= 1 << (p[i] & 7)
            finder.bytes[count] = p[i]
            path.append(count)
            count += 1
        node = finder.nodes + count - 1
        node.size, (node.id, node.flags) = len(text), tokens[text]
        note_edges(rules, finder, p, len(text), node.flags)
        last = text
    for i in range(count - 2, 0, -1):
        if finder.nodes[i].line:
            finder.nodes[i].line = min(finder.nodes[i + 1].line + 1, <int>LINE)
    return 0


cdef void note_edges(RuleSet* rules, Finder* finder, const uint8_t* text, size_t size, uint8_t flags) noexcept:
    cdef int byte
    add_to_set(finder.sets, text[0])
    if size == 1:
        memset(finder.sets + 32, 0xFF, 32)
    else:
        add_to_set(finder.sets + 32, text[1])
    # These flags look at the neighbouring text, so forbid cuts there. LSTRIP needs none: no cut follows a space.
    if flags & (RSTRIP | SINGLE_WORD) or rules.prefix in (ALWAYS, MISSING):
        memset(rules.uncuttable[text[size - 1]], 0xFF, 32)
    if flags & SINGLE_WORD:
        for byte in range(256):
            rules.uncuttable[byte][text[0] >> 3] |= 1 << (text[0] & 7)


cdef int note_space_runs(RuleSet* rules, dict late) except -1:
    """Leaves them to the kernel if they have every length from 2 up, and no other token can overlap one."""
    runs = [late.get(b" " * size) for size in range(2, 2 + sum([b" " in text for text in late]))]
    if rules.prefix != NEVER or not 0 < len(runs) < MAX_RUN or not all([run and not run[1] for run in runs]):
        return 0
    if any([flags & (LSTRIP | RSTRIP | SINGLE_WORD) for _, flags in late.values()]):
        return 0
    rules.longest_run = len(runs) + 1
    for size, (token_id, _) in enumerate(runs, 2):
        rules.run_ids[size] = token_id
    return build_finder(rules, &rules.besides_runs, {text: late[text] for text in late if b" " not in text})


cdef class Rules:
    def __cinit__(self, tokens=(), *, shadows=(), refused=(), prefix="never", bint words=False):
        self.rules.kernel, self.rules.classes = active_kernel(), class_table(GPT2)
        self.rules.words = words
        self.refused = tuple(refused)
        if words:
            return
        self.rules.prefix = {"never": NEVER, "always": ALWAYS, "missing": MISSING, "first": FIRST}[prefix]
        early, late = {}, {}
        for group, kind in (shadows, SHADOW), (tokens, 0):
            for token in group:
                flags = kind | LSTRIP * token.lstrip | RSTRIP * token.rstrip | SINGLE_WORD * token.single_word
                (late if token.normalized else early)[token.text.encode()] = token.id, flags
        build_finder(&self.rules, &self.rules.early, early)
        build_finder(&self.rules, &self.rules.late, late)
        note_space_runs(&self.rules, late)
        build_finder(&self.rules, &self.rules.refused, {t.encode(): (i, 0) for i, t in enumerate(self.refused)})

    def __dealloc__(self):
        free(self.rules.refused.nodes)
        free(self.rules.early.nodes)
        free(self.rules.late.nodes)
        free(self.rules.besides_runs.nodes)

    def find(self, bytes data not None):
        cdef bytes padded = data + bytes(PADDING)
        cdef Buffer matches = Buffer(NULL, 0, 0)
        if not self.rules.kernel.is_utf8(padded, len(data)):
            data.decode()
        try:
            if not find_tokens(&self.rules, padded, len(data), &matches):
                raise MemoryError
            return [(m.start, m.end, m.id) for m in (<Match*>matches.data)[: matches.size // sizeof(Match)]]
        finally:
            free(matches.data)

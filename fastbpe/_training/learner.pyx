"""Keeps the count and the places of every run of neighbouring tokens, while merges rewrite the corpus.

A cell stays where it is. A merged token lives in its first cell; its second and its last hold its span, so
a step to either neighbour takes constant time. A merge costs only its own places. See grams.pxd.
"""

cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from fastbpe._core.bits cimport prefetch
from fastbpe._training.checks cimport need, need_touched, tick
from fastbpe._training.grams cimport MAX_WIDTH, Entry, Gram, Queue, offer, settle, spell
from fastbpe._training.store cimport Store, free_store

cdef enum:
    NUMBER = (1 << 30) - 1  # the bits of a cell's token, or of the word that it waits for
    COVERED = NUMBER  # the token of a cell that was merged into its left neighbour
    WAITS = 1 << 30  # the cell is a word that is not yet one token, and in no gram
    AHEAD = 16  # places between a prefetch and its use
    BRIEF = 1 << 15  # a merge with fewer places keeps the GIL, since getting it back may take longer
    FEW_SLOTS = 1 << 10

cdef uint32_t OPENS = 1U << 31  # the cell is the first of its word
cdef uint32_t MOST = 0xFFFFFFFFU

WAITING = WAITS

cdef struct Cell:
    uint32_t token
    uint32_t gram  # the longest that starts here
    uint32_t weight  # how often the word occurs; in a COVERED cell, the token's span

cdef struct Change:
    uint32_t place
    uint32_t gram

cdef struct Index:
    Store cells  # with an opening cell after the last word
    Store grams  # the first `roots` are the tokens, and are never touched
    Store places  # uint32, ascending within a gram
    Store changes  # the cells whose grams grew in this step
    Store slots  # uint32, open-addressed: this step's grams; older ones read as free, so none is erased
    int slot_bits
    uint32_t roots
    uint32_t fresh  # the first gram of this step
    uint32_t width
    Queue queue


cdef int too_large(const char* what) except -1 with gil:
    raise ValueError(f"the corpus has more than the limit of {what.decode()}: train on a sample of it")


cdef int bad_id() except -1 with gil:
    raise RuntimeError("an id is beyond the vocabulary's size: a Trainer is for one thread at a time")


cdef inline size_t following(const Cell* cells, size_t place) noexcept nogil:
    return place + (cells[place + 1].weight if cells[place + 1].token == COVERED else 1)


cdef inline size_t preceding(const Cell* cells, size_t place) noexcept nogil:
    return place - (cells[place - 1].weight if cells[place - 1].token == COVERED else 1)


cdef inline size_t home(const Index* index, uint32_t parent, uint32_t last) noexcept nogil:
    return (<uint64_t>parent << 32 | last) * 0x9E3779B97F4A7C15ULL >> (64 - index.slot_bits)


cdef inline uint32_t* slot_of(const Index* index, uint32_t parent, uint32_t last) noexcept nogil:
    cdef const Gram* grams = <const Gram*>index.grams.data
    cdef uint32_t* slots = <uint32_t*>index.slots.data
    cdef size_t place = home(index, parent, last)
    while slots[place] >= index.fresh and (
        (grams[slots[place]].parent ^ parent) | (grams[slots[place]].last ^ last)
    ):
        place = (place + 1) & ((1ULL << index.slot_bits) - 1)
    return slots + place


cdef int size_slots(Index* index, size_t wanted) except -1 nogil:
    """Makes the table at least `wanted` slots, and puts this step's grams in it."""
    cdef const Gram* grams = <const Gram*>index.grams.data
    cdef size_t gram, end = index.grams.size // sizeof(Gram)
    index.slot_bits = 1
    while 1ULL << index.slot_bits < wanted:
        index.slot_bits += 1
    if end > index.fresh:
        free_store(&index.slots)
    need_touched(&index.slots, 4ULL << index.slot_bits)
    for gram in range(index.fresh, end):
        tick(gram)
        slot_of(index, grams[gram].parent, grams[gram].last)[0] = gram
    return 0


cdef inline uint32_t count_gram(
    Index* index, uint32_t parent, uint32_t last, uint32_t length, uint32_t weight
) except 0 nogil:
    cdef uint32_t* slot = slot_of(index, parent, last)
    cdef uint32_t gram = slot[0]
    if gram < index.fresh:
        gram = index.grams.size // sizeof(Gram)
        if gram == MOST:
            too_large("4 billion distinct runs of tokens")
        need(&index.grams, sizeof(Gram))
        (<Gram*>index.grams.data)[gram] = Gram(0, 0, 0, parent, last, length)
        index.grams.size += sizeof(Gram)
        slot[0] = gram
        if 2ULL * (gram - index.fresh) >> index.slot_bits:
            size_slots(index, 4ULL << index.slot_bits)
    (<Gram*>index.grams.data)[gram].count += weight
    (<Gram*>index.grams.data)[gram].places += 1
    return gram


cdef int open_step(Index* index, size_t places) except -1 nogil:
    index.fresh, index.changes.size = index.grams.size // sizeof(Gram), 0
    return size_slots(index, max(<size_t>FEW_SLOTS, min(4 * places * (index.width - 1) ** 2, 1ULL << 17)))


cdef int share_out_places(Index* index) except -1 nogil:
    """Queues this step's grams, and reserves room for their places, which `file_place` fills from the end."""
    cdef Gram* grams = <Gram*>index.grams.data
    cdef size_t gram, end = index.places.size // 4
    for gram in range(index.fresh, index.grams.size // sizeof(Gram)):
        tick(gram)
        end += grams[gram].places
        grams[gram].start = end
        if grams[gram].count * index.width >= index.queue.floor:
            offer(&index.queue, grams, gram)
    need_touched(&index.places, 4 * end - index.places.size)
    index.places.size = 4 * end
    return 0


cdef inline void file_place(Index* index, uint32_t place, uint32_t gram) noexcept nogil:
    cdef Gram* grams = <Gram*>index.grams.data
    while gram >= index.fresh:
        grams[gram].start -= 1
        (<uint32_t*>index.places.data)[grams[gram].start] = place
        gram = grams[gram].parent


cdef int count_all(Index* index) except -1 nogil:
    cdef Cell* cells = <Cell*>index.cells.data
    cdef size_t count = index.cells.size // sizeof(Cell) - 1, place, i
    cdef const uint32_t* slot
    cdef uint32_t gram
    open_step(index, count)
    for place in range(count):
        tick(place)
        if index.slot_bits > 17 and place + 2 * AHEAD < count:
            i = place + AHEAD
            prefetch(index.slots.data + 4 * home(index, cells[i + AHEAD - 1].gram, cells[i + AHEAD].token))
            slot = <uint32_t*>index.slots.data + home(index, cells[i - 1].gram, cells[i].token)
            prefetch(<Gram*>index.grams.data + slot[0])
        if cells[place].token & WAITS:
            continue
        gram = cells[place].gram
        for i in range(1, index.width):
            if cells[place + i].token > NUMBER:
                break
            gram = count_gram(index, gram, cells[place + i].token, i + 1, cells[place].weight)
        cells[place].gram = gram
    free_store(&index.slots)
    share_out_places(index)
    for i in range(count):
        tick(i)
        place = count - 1 - i
        if place >= 2 * AHEAD:
            prefetch(<Gram*>index.grams.data + cells[place - 2 * AHEAD].gram)
            prefetch(index.places.data + 4 * (<Gram*>index.grams.data)[cells[place - AHEAD].gram].start)
        file_place(index, place, cells[place].gram)
    return 0


cdef inline void shorten(Index* index, Cell* cell, uint32_t length) noexcept nogil:
    """Takes a cell out of its grams that are longer than `length`."""
    cdef Gram* grams = <Gram*>index.grams.data
    cdef uint32_t gram = cell.gram
    while gram >= index.roots and grams[gram].length > length:
        grams[gram].count -= cell.weight
        gram = grams[gram].parent
    cell.gram = gram


cdef inline void fetch_cells(const Cell* cell) noexcept nogil:
    prefetch(cell - 3)
    prefetch(cell + 2)
    prefetch(cell + 7)


cdef inline void fetch_grams(const Index* index, size_t place) noexcept nogil:
    """Prefetches the grams whose counts a merge at `place` lowers first."""
    cdef const Cell* cells = <const Cell*>index.cells.data
    if cells[place].token != COVERED:
        prefetch(<Gram*>index.grams.data + cells[following(cells, place)].gram)
        prefetch(<Gram*>index.grams.data + cells[preceding(cells, place) if place else 0].gram)


cdef Py_ssize_t rewrite(Index* index, uint32_t gram, uint32_t token) except -1 nogil:
    """Puts `token` at the gram's places, left to right. Drops stale places, and counts the rest."""
    cdef Cell* cells = <Cell*>index.cells.data
    cdef const Gram* grams = <const Gram*>index.grams.data
    cdef uint32_t* places = <uint32_t*>index.places.data + grams[gram].start
    cdef size_t count = grams[gram].places, kept = 0, i, place, other, end
    cdef uint32_t length = grams[gram].length, here, distance
    for i in range(min(count, <size_t>2 * AHEAD)):
        fetch_cells(cells + places[i])
    for i in range(min(count, <size_t>AHEAD)):
        fetch_grams(index, places[i])
    for i in range(count):
        tick(i)
        if i + 2 * AHEAD < count:
            fetch_cells(cells + places[i + 2 * AHEAD])
        if i + AHEAD < count:
            fetch_grams(index, places[i + AHEAD])
        other = place = places[i]
        here = cells[place].gram
        while length < index.width and here > gram:
            here = grams[here].parent
        if here != gram:
            continue
        for distance in range(1, index.width):
            if cells[other].token & OPENS:
                break
            other = preceding(cells, other)
            shorten(index, cells + other, distance)
        shorten(index, cells + place, 1)
        end = following(cells, place)
        for _ in range(length - 1):
            other, end = end, following(cells, end)
            shorten(index, cells + other, 1)
            cells[other].token = COVERED
        cells[place + 1].weight = cells[end - 1].weight = end - place
        cells[place].token, cells[place].gram = (cells[place].token & OPENS) | token, token
        places[kept] = place
        kept += 1
    return kept


cdef int count_around(Index* index, const uint32_t* sites, size_t count) except -1 nogil:
    """Counts the grams that hold the new token, which stands at the ascending `sites`."""
    cdef Cell* cells = <Cell*>index.cells.data
    cdef uint32_t near[2 * MAX_WIDTH]  # the places around a site, which is near[MAX_WIDTH]
    cdef size_t width = index.width, i, first, end, start, j
    cdef uint32_t gram, length
    cdef Change* changes
    cdef Cell* cell
    open_step(index, count)
    for i in range(count):
        tick(i)
        if i + AHEAD < count:
            fetch_cells(cells + sites[i + AHEAD])
        near[MAX_WIDTH], first, end = sites[i], MAX_WIDTH, MAX_WIDTH + 1
        while MAX_WIDTH - first + 1 < width and not cells[near[first]].token & OPENS:
            near[first - 1] = preceding(cells, near[first])
            if cells[near[first - 1]].token & WAITS:
                break
            first -= 1
        while end - MAX_WIDTH < width:
            near[end] = following(cells, near[end - 1])
            if cells[near[end]].token > NUMBER:
                break
            end += 1
        need(&index.changes, MAX_WIDTH * sizeof(Change))
        for start in range(first, <size_t>MAX_WIDTH + 1):
            cell = cells + near[start]
            gram = cell.gram
            length = 1 if gram < index.roots else (<Gram*>index.grams.data)[gram].length
            for j in range(length, min(width, end - start)):
                gram = count_gram(index, gram, cells[near[start + j]].token, j + 1, cell.weight)
            if gram != cell.gram:
                cell.gram = gram
                (<Change*>(index.changes.data + index.changes.size))[0] = Change(near[start], gram)
                index.changes.size += sizeof(Change)
    share_out_places(index)
    changes = <Change*>index.changes.data
    for i in range(index.changes.size // sizeof(Change), 0, -1):
        tick(i)
        file_place(index, changes[i - 1].place, changes[i - 1].gram)
    return 0


cdef int merge_gram(Index* index, uint32_t gram, uint32_t token) except -1 nogil:
    cdef size_t count = rewrite(index, gram, token)
    cdef Gram* taken = <Gram*>index.grams.data + gram
    taken.places = 0
    return count_around(index, <uint32_t*>index.places.data + taken.start, count)


cdef int lay_out(
    Index* index, const uint32_t[::1] ids, const int64_t[::1] offsets, const uint64_t[::1] weights
) except -1 nogil:
    cdef Py_ssize_t piece, i
    cdef size_t count = 0
    cdef uint64_t left
    cdef uint32_t weight
    cdef Cell* cells
    need(&index.cells, (ids.shape[0] + 1) * sizeof(Cell))
    for piece in range(weights.shape[0]):
        left = weights[piece] if offsets[piece + 1] - offsets[piece] > 1 else 0
        while left:  # a weight beyond 32 bits takes several copies
            weight = min(left, MOST)
            left -= weight
            if count + offsets[piece + 1] - offsets[piece] >= MOST:
                too_large("4 billion tokens in its distinct pieces")
            need(&index.cells, (offsets[piece + 1] - offsets[piece] + 1) * sizeof(Cell))
            cells = <Cell*>index.cells.data + count - offsets[piece]
            for i in range(offsets[piece], offsets[piece + 1]):
                tick(i)
                if index.roots <= ids[i] < WAITS:
                    bad_id()
                cells[i] = Cell(ids[i], 0 if ids[i] & WAITS else ids[i], weight)
            cells[offsets[piece]].token |= OPENS
            count += offsets[piece + 1] - offsets[piece]
            index.cells.size = count * sizeof(Cell)
    (<Cell*>index.cells.data)[count] = Cell(OPENS, 0, 0)
    index.cells.size += sizeof(Cell)
    return 0


cdef int list_waiting(const Index* index, Store* lists, size_t words) except -1 nogil:
    """Fills `lists` with words + 1 offsets, and then the places of each word that waits."""
    cdef const Cell* cells = <const Cell*>index.cells.data
    cdef size_t count = index.cells.size // sizeof(Cell), i
    need(lists, 4 * (words + 1 + count))
    cdef uint32_t* offsets = <uint32_t*>lists.data
    for i in range(count):
        tick(i)
        if cells[i].token & WAITS:
            offsets[cells[i].token & NUMBER] += 1
    for i in range(words):
        offsets[i + 1] += offsets[i]
    for i in range(count, 0, -1):
        tick(i)
        if cells[i - 1].token & WAITS:
            offsets[cells[i - 1].token & NUMBER] -= 1
            offsets[words + 1 + offsets[cells[i - 1].token & NUMBER]] = i - 1
    return 0


@cython.final
cdef class Learner:
    cdef Index index
    cdef Store waiting
    cdef size_t words
    cdef uint32_t top  # the gram that `best` gave last

    def __cinit__(
        self,
        const uint32_t[::1] ids,
        const int64_t[::1] offsets,
        const uint64_t[::1] weights,
        *,
        uint32_t vocab_size,
        uint32_t width=2,
        uint64_t min_frequency=1,
        size_t words=0,
    ):
        cdef Index* index = &self.index
        index.roots, index.width, self.words = vocab_size, width, words
        index.queue.floor, index.queue.least_count = ~0ULL, min_frequency
        with nogil:
            lay_out(index, ids, offsets, weights)
            need(&index.grams, (vocab_size + <size_t>ids.shape[0]) * sizeof(Gram))
            need(&index.places, 8 * (width - 1) * <size_t>ids.shape[0] + 4)
            index.grams.size = vocab_size * sizeof(Gram)
            count_all(index)
            if words:
                list_waiting(index, &self.waiting, words)

    def __dealloc__(self):
        free_store(&self.index.cells)
        free_store(&self.index.grams)
        free_store(&self.index.places)
        free_store(&self.index.changes)
        free_store(&self.index.slots)
        free_store(&self.index.queue.entries)
        free_store(&self.waiting)

    def best(self):
        cdef Index* index = &self.index
        cdef const Gram* grams = <const Gram*>index.grams.data
        cdef uint32_t tokens[MAX_WIDTH]
        if not settle(&index.queue, grams, index.roots, index.grams.size // sizeof(Gram)):
            return 0, ()
        cdef const Entry* entry = <const Entry*>index.queue.entries.data
        self.top = entry.gram
        return entry.score, tuple([tokens[i] for i in range(spell(grams, entry.gram, tokens))])

    def pass_over(self):
        (<Gram*>self.index.grams.data)[self.top].places = 0

    def merge(self, uint32_t token):
        if token >= self.index.roots:
            bad_id()
        if (<Gram*>self.index.grams.data)[self.top].places < BRIEF:
            merge_gram(&self.index, self.top, token)
        else:
            with nogil:
                merge_gram(&self.index, self.top, token)

    def wake(self, size_t word, uint32_t token):
        cdef Cell* cells = <Cell*>self.index.cells.data
        cdef const uint32_t* offsets = <const uint32_t*>self.waiting.data
        cdef const uint32_t* sites = offsets + self.words + 1 + offsets[word]
        cdef size_t count = offsets[word + 1] - offsets[word], i
        for i in range(count):
            if i + AHEAD < count:
                prefetch(cells + sites[i + AHEAD])
            cells[sites[i]].token, cells[sites[i]].gram = (cells[sites[i]].token & OPENS) | token, token
        count_around(&self.index, sites, count)

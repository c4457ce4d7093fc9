"""The data that `_core` owns and the kernels work on."""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free, realloc

from fastbpe._kernels.sanitizer cimport SANITIZED, Fence, forbid


cdef enum Status:
    OK
    NO_MEMORY
    INTERRUPTED
    BAD_UTF8
    REFUSED  # the text holds a refused string
    TOO_LONG  # a section with no safe cut is above the limit

cdef enum Scanner:
    GPT2
    GPT2_DIGITS
    CL100K
    LLAMA3
    QWEN2
    QWEN35
    O200K
    TEKKEN
    KIMI
    DEEPSEEK
    SUPERBPE
    METASPACE
    UNSPLIT  # a section of text is one word
    GIVEN  # the same, for sections of any bytes

# The flags of a code point in a class table.
cdef enum:
    LETTER = 1
    UPPER = 2  # Lu and Lt
    IDEOGRAPH = 2  # instead of UPPER in DeepSeek's table: its ranges of Han and kana
    LOWER = 4
    MARK = 8
    NUMBER = 16
    WHITE = 32
    SYMBOL = 64  # P and S
    HAN = 64  # instead of SYMBOL in Kimi's table: the Han script
    WORD = 128  # a regex's \w

cdef enum:
    BARRIER = 0xFF  # ends a section of text in a window; UTF-8 never holds this byte
    PADDING = 192  # bytes that a wide load may read, or a wide store write, past the end of our buffers
    NO_ID = 0x3FFFFFF  # above every id and rank, and leaves six bits for a position
    SPILLED = NO_ID - 1  # marks a bucket that overflows into the next
    WHOLE = 1 << 22  # marks an entry of `Tables.wholes` that is in use
    BATCH_WORDS = 2048  # enough misses to merge side by side, while a batch stays near L1
    BATCH_ROOM = BATCH_WORDS + 128
    LANES = 48  # words merged side by side
    LANE_WIDTH = 64  # the symbols of the longest such word, a bit each in a mask
    MAX_CACHED = 256  # bytes in the longest cached word
    GROUP_LINES = 4  # the lines in which a word may be cached
    RING_CHUNKS = 1024
    MAX_ENTRY = 2048  # covers the largest entry of the ring, and PADDING
    JUNCTION_BITS = 14  # log2 of the words in the junction table

cdef struct Buffer:
    uint8_t* data
    size_t size  # in bytes, like `capacity`
    size_t capacity

# One cache line of the pair table. values[7] is SPILLED if the next bucket holds some of ours, else NO_ID.
cdef struct Bucket:
    uint32_t tags[8]
    uint32_t values[8]

# A model, read-only and shared by all threads.
cdef struct Tables:
    Bucket* buckets  # (left, right) -> the token that they merge to
    uint64_t pair_mask  # covers two ids
    uint64_t multiplier  # odd
    int id_bits
    int bucket_shift
    const uint32_t* byte_pairs  # [first + 256 * second] -> the token that two bytes merge to
    const uint32_t* ranks  # by id, with NO_ID at `size`; NULL if ids are in rank order
    uint32_t size  # the largest id, plus one
    const uint32_t* byte_ids  # by byte: first symbols, or fallback ids with `char_ids`; NO_ID where there is none
    const uint32_t* char_ids  # by code point, id + 1; NULL unless the first symbols are characters
    # Lets a byte-level merge start from whole characters (see _core/wholes.pyx). By code point up to U+FFFF:
    # id | WHOLE | a bit for each kind of neighbour that forbids it. NULL while the tables are being built.
    const uint64_t* wholes
    # For a model with affixes, whose first symbols depend on their place in a word (see _encoding/affixes.py).
    const uint32_t* placed_ids  # by unit << 2 | place, with NO_ID where there is none; usually NULL
    uint32_t last_placed  # an index that has NO_ID, and stands for all higher ones
    bint places_characters  # a unit is a code point, not a byte
    uint32_t unk
    bint fuse_unk
    const uint8_t* token_data
    const uint32_t* token_offsets
    const uint32_t* unreachable  # a hash set of the tokens that no merge makes; NULL if there are none
    uint32_t unreachable_mask
    const uint64_t* junctions  # see junctions.pxi; NULL if words must not be cut
    uint8_t top_lead  # never cut before a higher lead byte: some have no token, and would be dropped
    const uint8_t* held  # [first + 256 * second]: whether any token contains this byte pair. May be NULL
    const void* sequences  # Model.sequences and Model.joins as tables of _core/sequences.pxd; usually NULL
    const void* joins
    Status (*merge_sequences)(Scratch* scratch, Word** words, size_t count) noexcept nogil

# Up to 15 bytes of a word, zeros, and its length in the last byte. cache.pxi has the other forms.
cdef struct Key:
    uint64_t low
    uint64_t high

# One cache line: two slots. An id needs 24 bits; the spare bytes hold a hit counter (heat) and the count of ids.
cdef struct Line:
    Key keys[2]
    uint32_t ids[2][4]

# The word cache of an engine, which all its threads share (see cache.pxi). Mutable fields are accessed atomically.
cdef struct Cache:
    uint8_t* tables  # reserved for every size at once: the table of n bytes starts n bytes in
    size_t largest  # the size of the largest table; 0 if nothing is to be stored
    uint8_t* ring  # a circular buffer for the words and ids that do not fit a slot
    size_t ring_size  # a power of two, or 0
    size_t chunk_size  # the part of the ring that a worker takes at a time
    uint64_t size  # of the table in use
    uint64_t epoch
    uint64_t ring_head  # bytes ever handed out
    uint64_t gap[8]  # all read the line above, and all write to what follows
    uint64_t used  # slots of the table in use that are not empty
    uint64_t growing  # 1 while a thread makes the next table
    uint64_t filling[RING_CHUNKS]  # by chunk: 1 while a worker may write to it

# What one worker knows of the cache.
cdef struct CacheView:
    Cache* shared
    Line* lines  # the table, as it was at the start of the batch
    uint32_t line_mask  # hash & line_mask is the byte offset of a line
    uint64_t epoch
    uint64_t chunk_end  # of the worker's part of the ring; 0 if it has none
    uint64_t chunk_head  # where its next entry goes
    uint64_t filled  # empty slots that the batch has taken
    uint64_t batches
    uint64_t words
    uint64_t misses
    uint64_t evictions

# What a BARRIER in a window stands for.
cdef struct Marker:
    uint32_t position
    uint32_t id
    uint32_t count  # of ids: 1, or 0 if it only separates two sections
    int64_t* end  # if not NULL, gets the count of ids up to and including this one

# Sections of text, each followed by a BARRIER, copied so that wide loads and racing writers do no harm.
cdef struct Window:
    Buffer text
    Buffer markers
    Buffer bitmaps  # the room for the next two
    uint64_t* starts  # a bit for each byte that starts a word, and for the end
    uint64_t* cuts  # a bit for each position inside a word that no merge can cross
    size_t position  # the bytes before it are encoded
    size_t next_block  # the first 64 bytes whose bits are not yet read
    Marker* next_marker
    const uint32_t* run_ids  # by count of spaces; NULL unless space_runs.pxi has been applied
    const uint8_t* upcoming  # text that will probably come next; the scanner has time to prefetch it

# A word that the probe deferred: anything but a short word found in its home line.
cdef struct Word:
    Key key
    const uint8_t* text
    uint32_t* ids  # has room for an id a byte
    Word* source  # the word that has the ids: this one, or an equal one earlier in the batch
    uint32_t* slot  # its ids in the cache, or NULL
    uint32_t size
    uint32_t count  # of ids
    uint32_t hash
    uint32_t place  # the index in `Scratch.staged` at which its ids are inserted

# All that one thread writes to.
cdef struct Scratch:
    const Tables* tables
    CacheView cache
    Window window
    Buffer output  # uint32 ids
    Buffer found  # the ids of a batch's deferred words
    Buffer symbols  # this and the next two serve the merge of a long word
    Buffer origins
    Buffer chunk
    bint (*interrupted)(void* context) noexcept nogil  # may be NULL
    void* context
    uint32_t edges[BATCH_ROOM]  # of a batch's words
    Fence after_edges
    uint32_t staged[4 * BATCH_ROOM]  # the ids that the probe found
    Fence after_staged
    Word deferred[BATCH_ROOM]
    Fence after_deferred
    Word* misses[BATCH_ROOM]
    Fence after_misses
    uint32_t twins[1024]  # by hash, the index of a recent miss, so that a batch merges each word once

cdef struct Kernel:
    size_t (*transcode)(const void* units, int width, size_t count, uint8_t* out) noexcept nogil
    bint (*is_utf8)(const uint8_t* text, size_t size) noexcept nogil
    size_t (*find_pair)(const uint8_t* text, size_t start, size_t end, const uint8_t* sets) noexcept nogil
    void (*split)(Window* window, Scanner scanner, const uint8_t* classes) noexcept nogil
    void (*mend_space_runs)(Window* window, size_t longest) noexcept nogil
    void (*cut)(Window* window, Scanner scanner, const Tables* tables) noexcept nogil
    void (*note_junctions)(uint64_t* junctions, const uint8_t* token, size_t size) noexcept nogil
    Status (*encode_batch)(Scratch* scratch) noexcept nogil
    Status (*merge)(Scratch* scratch, Word** words, size_t count) noexcept nogil
    size_t (*rehash)(Line* lines, size_t size, const Line* old, size_t old_size) noexcept nogil
    const uint8_t* (*unescape)(const uint8_t* p, const uint8_t* end, uint8_t** out, bint* wide) noexcept nogil


cdef inline bint reserve(Buffer* buffer, size_t more) noexcept nogil:
    """Makes room for `more` bytes and PADDING. False, with the buffer as it was, if memory ran out."""
    cdef size_t needed = buffer.size + more + PADDING
    if needed <= buffer.capacity:
        return True
    needed = max(needed, buffer.capacity + buffer.capacity // 2)
    cdef void* data = realloc(buffer.data, needed)
    if data == NULL:
        return False
    buffer.data = <uint8_t*>data
    buffer.capacity = needed
    return True


cdef inline void release(Buffer* buffer, size_t above) noexcept nogil:
    """Empties the buffer, and frees it if it is larger than `above`."""
    buffer.size = 0
    if buffer.capacity > above or SANITIZED:  # spare room would hide an overrun
        free(buffer.data)
        buffer.data, buffer.capacity = NULL, 0


cdef inline bint is_interrupted(const Scratch* scratch) noexcept nogil:
    return scratch.interrupted != NULL and scratch.interrupted(scratch.context)


cdef inline void fence_scratch(Scratch* scratch) noexcept nogil:
    forbid(&scratch.after_edges, sizeof(Fence))
    forbid(&scratch.after_staged, sizeof(Fence))
    forbid(&scratch.after_deferred, sizeof(Fence))
    forbid(&scratch.after_misses, sizeof(Fence))


cdef inline void release_scratch(Scratch* scratch, size_t above) noexcept nogil:
    release(&scratch.output, above)
    release(&scratch.found, above)
    release(&scratch.symbols, above)
    release(&scratch.origins, above)
    release(&scratch.chunk, above)


cdef inline uint64_t pair_hash(const Tables* tables, uint32_t left, uint32_t right) noexcept nogil:
    """One to one, so the bucket (the top bits) and the tag (the low 32) together identify the pair."""
    return ((<uint64_t>left << tables.id_bits | right) * tables.multiplier) & tables.pair_mask


cdef inline uint32_t rank_of(const Tables* tables, uint32_t token) noexcept nogil:
    return token if tables.ranks == NULL else tables.ranks[min(token, tables.size)]


cdef inline uint32_t token_size(const Tables* tables, uint32_t token) noexcept nogil:
    return tables.token_offsets[token + 1] - tables.token_offsets[token] if token < tables.size else 0


cdef inline const uint8_t* token_text(const Tables* tables, uint32_t token) noexcept nogil:
    return tables.token_data + tables.token_offsets[token]


cdef inline uint64_t after_bit(uint8_t neighbour) noexcept nogil:
    """This and the next sort the bytes before and after a character into the bits of `Tables.wholes`."""
    return 1ULL << (32 + (neighbour & 31) if neighbour >= 0x80 else 30 + (neighbour == 32))


cdef inline uint64_t before_bit(uint8_t neighbour) noexcept nogil:
    return 1ULL << (26 + (neighbour & 3) if neighbour >= 0x80 else 25)


cdef inline uint32_t unreachable_hash(const uint8_t* text, size_t size) noexcept nogil:
    cdef uint64_t value = size
    cdef size_t i
    for i in range(size):
        value = value * 31 + text[i]
    return (value * 0x9E3779B97F4A7C15ULL) >> 32


cdef inline uint32_t utf8_size(uint8_t lead) noexcept nogil:
    return 1 + (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0)


cdef inline uint32_t utf8_point(const uint8_t* text) noexcept nogil:
    """The code point of a whole, valid character."""
    cdef uint32_t size = utf8_size(text[0]), point = text[0], i
    if size > 1:
        point &= 0x7F >> size
        for i in range(1, size):
            point = point << 6 | (text[i] & 0x3F)
    return point

"""Finds where a byte-level merge may start from a whole character instead of from its bytes.

Say that the merges inside a character have ranks up to R. Until it is complete, one of them is possible,
so no merge above R is taken. Starting from the finished character therefore changes nothing if two kinds of
merge all rank above R: those that use the character, and those that join a part of it to a neighbour. The
second kind is judged by the neighbouring byte: a space and a lead byte often merge early, which rules out
only the characters that follow a space.
"""

from libc.stdint cimport uint8_t

from fastbpe._kernels.layout cimport (
    NO_ID, WHOLE, after_bit, before_bit, rank_of, token_size, token_text, utf8_point, utf8_size
)


cdef inline bint is_character(const Tables* t, uint32_t token) noexcept:
    cdef const uint8_t* text = token_text(t, token)
    cdef uint32_t size = token_size(t, token)
    if size not in (2, 3) or text[0] < 0xC2 or size != utf8_size(text[0]) or (text[0] == 0xE0 and text[1] < 0xA0):
        return False
    return text[1] & 0xC0 == 0x80 and text[size - 1] & 0xC0 == 0x80


cdef inline bytes spelling(const Tables* t, uint32_t token):
    return token_text(t, token)[: token_size(t, token)]


cdef int find_wholes(const Tables* t, const uint32_t* halves, uint64_t* wholes) except -1:
    """`halves` has each token's pair, or NO_ID. Fills `wholes` by code point."""
    cdef dict threats = {}  # by a character's first or last bytes: (rank, the neighbour's bit)
    cdef list characters = []
    cdef uint32_t token, left, right, rank, half, threat_rank
    cdef uint64_t entry, threat_bit
    cdef const uint8_t* seam
    cdef bytes text
    for token in range(t.size):
        if halves[2 * token] != NO_ID and is_character(t, token):
            characters.append(token)
            rank = rank_of(t, token)
            for half in halves[2 * token : 2 * token + 2]:
                rank = max(rank, rank_of(t, half)) if token_size(t, half) > 1 else rank
            wholes[utf8_point(token_text(t, token))] = <uint64_t>rank << 32 | WHOLE | token
    for token in range(t.size):
        left, right = halves[2 * token], halves[2 * token + 1]
        if left == NO_ID or (token_text(t, token)[0] | token_text(t, token)[token_size(t, token) - 1]) < 0x80:
            continue
        rank, seam = rank_of(t, token), token_text(t, token) + token_size(t, left)
        for half in halves[2 * token : 2 * token + 2]:
            if is_character(t, half) and rank <= wholes[utf8_point(token_text(t, half))] >> 32:
                wholes[utf8_point(token_text(t, half))] = 0
        if seam[0] & 0xC0 == 0x80:
            continue
        if token_size(t, right) < utf8_size(seam[0]):
            threats.setdefault(spelling(t, right), []).append((rank, after_bit((seam - 1)[0])))
        if token_size(t, left) < 3 and token_text(t, left)[0] & 0xC0 == 0x80:
            threats.setdefault(spelling(t, left), []).append((rank, before_bit(seam[0])))
    for found in threats.values():
        found.sort()
    for token in characters:
        entry, text = wholes[utf8_point(token_text(t, token))], spelling(t, token)
        rank, entry = entry >> 32, <uint32_t>entry
        for part in text[:1], text[: len(text) - 1], text[1:], text[len(text) - 1 :]:
            for threat_rank, threat_bit in threats.get(part, ()):
                if threat_rank > rank:
                    break
                entry |= threat_bit
        wholes[utf8_point(token_text(t, token))] = entry
    return 0

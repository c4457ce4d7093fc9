# What every merge needs: a word's first symbols, and the token and rank of a pair.

cdef inline const Bucket* bucket_of(const Tables* tables, uint64_t hash) noexcept nogil:
    return tables.buckets + (hash >> tables.bucket_shift)


cdef inline uint32_t find_tag(const Bucket* bucket, uint32_t tag) noexcept nogil:
    cdef uint32_t value = bucket.values[find8(bucket.tags, tag)]
    while unlikely(value == SPILLED):
        bucket += 1
        value = bucket.values[find8(bucket.tags, tag)]
    return value


cdef inline uint32_t merged(const Tables* tables, uint32_t left, uint32_t right) noexcept nogil:
    """The token that two symbols merge to, or NO_ID."""
    cdef uint64_t hash = pair_hash(tables, left, right)
    return find_tag(bucket_of(tables, hash), <uint32_t>hash)


cdef size_t whole_symbols(const Tables* tables, const uint8_t* text, size_t size, uint32_t* out) noexcept nogil:
    """A symbol a byte, or a character where that merges the same. 0 if a byte has no token."""
    cdef size_t i = 0, step, count = 0
    cdef uint32_t seen = 0
    cdef uint64_t entry, neighbours
    while i < size:
        step = 2 + (text[i] >> 5 & 1)
        # Checks the form too, since a given word may be any bytes.
        if 0xC2 <= text[i] < 0xF0 and i + step <= size and not (text[i + 1] ^ 0x80 | text[i + step - 1] ^ 0x80) & 0xC0:
            entry = tables.wholes[wide_point(text + i)]
            neighbours = after_bit(text[i - 1]) if i else 0
            neighbours |= before_bit(text[i + step]) if i + step < size else 0
            if entry & (WHOLE | neighbours) == WHOLE and (text[i] != 0xE0 or text[i + 1] >= 0xA0):
                out[count] = entry & (WHOLE - 1)
                count += 1
                i += step
                continue
        out[count] = tables.byte_ids[text[i]]
        seen |= out[count]
        count += 1
        i += 1
    return count if seen != NO_ID else 0


cdef size_t placed_symbols(const Tables* tables, const uint8_t* text, size_t size, uint32_t* out) noexcept nogil:
    """The first symbols of a model with affixes. A place has 1 if it continues the word, and 2 if it ends it."""
    cdef size_t i = 0, step, count = 0
    cdef uint32_t unit, symbol
    cdef bint fuses = False
    while i < size:
        unit, step = text[i], 1
        if tables.places_characters and unit >= 0x80:
            step = min(<size_t>utf8_size(unit), size - i)
            unit = utf8_point(text + i) if unit >= 0xC0 and step == utf8_size(unit) else 0x110000
        symbol = tables.placed_ids[min(unit << 2 | (i > 0) | (i + step == size) << 1, tables.last_placed)]
        out[count] = symbol if symbol != NO_ID else tables.unk
        count += symbol != NO_ID or (tables.unk != NO_ID and not fuses)
        fuses = symbol == NO_ID and tables.fuse_unk
        i += step
    return count


cdef size_t first_symbols(const Tables* tables, const uint8_t* text, size_t size, uint32_t* out) noexcept nogil:
    """Writes at most one symbol a byte, and returns their count."""
    cdef size_t i = 0, j, step = 1, count = 0
    cdef uint32_t symbol
    cdef bint unknown = False
    if tables.placed_ids != NULL:
        return placed_symbols(tables, text, size, out)
    if tables.wholes != NULL:
        count = whole_symbols(tables, text, size, out)
        if count:
            return count
    while i < size:
        if tables.char_ids == NULL:
            symbol = tables.byte_ids[text[i]]
        else:
            step = utf8_size(text[i])
            symbol = 0
            if i + step <= size and text[i] & 0xC0 != 0x80:  # a given word may be any bytes
                symbol = tables.char_ids[min(utf8_point(text + i), 0x10FFFFU)]
            step = min(step, size - i)
            symbol = symbol - 1 if symbol else <uint32_t>NO_ID
        if likely(symbol != NO_ID):
            out[count] = symbol
            count += 1
            unknown = False
        elif tables.byte_ids[text[i]] != NO_ID:
            for j in range(step):
                out[count + j] = tables.byte_ids[text[i + j]]
            count += step
        elif tables.unk != NO_ID and not (unknown and tables.fuse_unk):
            out[count] = tables.unk
            count += 1
            unknown = True
        i += step
    return count

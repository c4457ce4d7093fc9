"""Words that all have one hash in the word cache."""

import random
from functools import reduce
from itertools import islice, product
from operator import xor

FREE_BITS = (1, 2, 4, 32)  # a letter from h to o stays one, in some case, when any of these flips


def _crc(seed, data):
    value = seed ^ int.from_bytes(data, "little")
    for _ in range(8 * len(data)):
        value = value >> 1 ^ 0x82F63B78 * (value & 1)
    return value


def word_hash(word):
    """As in cache.pxi: of a short word's key, or the key itself of a word of 32 bytes."""
    if len(word) < 16:
        return _crc(0, word.ljust(15, b"\0") + bytes([len(word)]))
    return _crc(32, word[:8] + word[16:24]) << 32 | _crc(32, word[8:16] + word[24:])


def words(size, count, colliding=True):
    """Distinct words of 15 or 32 bytes: a space, then letters. They collide under CRC32C."""

    def spell(flips):
        return (int.from_bytes(b" " + b"h" * (size - 1), "little") ^ flips).to_bytes(size, "little")

    # A CRC is linear, so elimination finds the sets of flips that cancel out.
    singles = [bit << 8 * place for place in range(1, size) for bit in FREE_BITS]
    pivots, silent = {}, []
    for flips in singles:
        change = word_hash(spell(flips)) ^ word_hash(spell(0))
        while change.bit_length() in pivots:
            other_change, other_flips = pivots[change.bit_length()]
            change, flips = change ^ other_change, flips ^ other_flips
        if change:
            pivots[change.bit_length()] = change, flips
        else:
            silent.append(flips)
    rng, found, flips = random.Random(0), {}, 0
    while len(found) < count:
        for _ in range(24):
            flips ^= rng.choice(silent if colliding else singles)
        found[spell(flips)] = None
    return list(found)


def _twice(byte):
    return byte << 1 ^ 0x11B * (byte >> 7)


def aes_words(count):
    """Distinct words of 15 bytes for the avx512 kernel, whose hash is a column of two rounds of AES.

    It takes one byte of each column of the first round, so words collide if they agree on those four.
    """
    powers = [1]
    for _ in range(254):
        powers.append(powers[-1] ^ _twice(powers[-1]))
    inverses = {power: powers[-exponent] for exponent, power in enumerate(powers)}
    spread = {c: reduce(xor, (inverses[c] << shift for shift in range(5))) for c in b"abcdefghijklm"}
    box = {c: (bits ^ bits >> 8 ^ 0x63) & 0xFF for c, bits in spread.items()}

    def columns(row):
        """Four letters that give a zero in this row of their column."""
        for four in product(box, repeat=4):
            a, b, c, d = (box[letter] for letter in four[row:] + four[:row])
            if not _twice(a ^ b) ^ b ^ c ^ d:
                yield four

    found = []
    for second, third in islice(product(columns(1), columns(2)), count):
        word = bytearray(b" " + b"h" * 14)
        for place, letter in zip((4, 9, 14, 3, 8, 13, 2, 7), second + third, strict=True):
            word[place] = letter
        found.append(bytes(word))
    return found

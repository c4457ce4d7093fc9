/* Primitives that only AVX-512 has. simd_wide.pxd says what each one does. */
#ifndef FASTBPE_SIMD_WIDE_H
#define FASTBPE_SIMD_WIDE_H

#include "simd.h"

#define EACH_LANE(a, b, c, d) _mm512_set4_epi32(d, c, b, a) /* a lane is 16 bytes */
#define BYTE_INDEXES _mm512_set_epi64(0x3F3E3D3C3B3A3938, 0x3736353433323130, 0x2F2E2D2C2B2A2928, 0x2726252423222120, \
                                      0x1F1E1D1C1B1A1918, 0x1716151413121110, 0x0F0E0D0C0B0A0908, 0x0706050403020100)

/* Compression merges into its input here, since on Zen 4 the zeroing form waits for the register's old value. */
PRIMITIVE void list_bits(uint32_t *out, uint64_t bits, uint32_t base, size_t most) {
    __m512i places = _mm512_mask_compress_epi8(BYTE_INDEXES, bits, BYTE_INDEXES);
    for (size_t i = 0; i < most; i += 16) {
        __m512i wide = _mm512_cvtepu8_epi32(_mm512_castsi512_si128(places));
        _mm512_storeu_si512(out + i, _mm512_add_epi32(wide, _mm512_set1_epi32((int)base)));
        places = _mm512_alignr_epi32(places, places, 4);
    }
}

PRIMITIVE __m512i pack4(const uint8_t *text, const uint32_t *edges, __m512i sizes, int first) {
    __m512i v = _mm512_castsi128_si512(LOAD128(text + edges[first]));
    v = _mm512_inserti32x4(v, LOAD128(text + edges[first + 1]), 1);
    v = _mm512_inserti32x4(v, LOAD128(text + edges[first + 2]), 2);
    v = _mm512_inserti32x4(v, LOAD128(text + edges[first + 3]), 3);
    __m512i lanes = _mm512_srli_epi16(BYTE_INDEXES & _mm512_set1_epi8(0x30), 2);
    __m512i size = _mm512_permutexvar_epi8(_mm512_add_epi8(lanes, _mm512_set1_epi8((char)(4 * first))), sizes);
    __mmask64 kept = _mm512_cmplt_epu8_mask(BYTE_INDEXES & _mm512_set1_epi8(15), size & _mm512_set1_epi8(15));
    return _mm512_mask_mov_epi8(size & EACH_LANE(0, 0, 0, (int)0xFF000000), kept, v);
}

PRIMITIVE void key_pack16(void *keys, uint32_t *hashes, const uint8_t *text, const uint32_t *edges, uint32_t mask) {
    __m512i one = _mm512_set1_epi32(1), salt = _mm512_set1_epi64(HASH_SALT), mixed[4];
    __m512i sizes = _mm512_sub_epi32(_mm512_sub_epi32(LOAD512(edges + 1), LOAD512(edges)), one);
    sizes = _mm512_add_epi32(_mm512_min_epu32(sizes, _mm512_set1_epi32(15)), one);
    for (int i = 0; i < 4; i++) {
        __m512i four = pack4(text, edges, sizes, 4 * i);
        _mm512_storeu_si512((__m512i *)keys + i, four);
        mixed[i] = _mm512_aesenc_epi128(_mm512_aesenc_epi128(four, salt), salt);
    }
    __m512i firsts = _mm512_set_epi32(28, 24, 20, 16, 12, 8, 4, 0, 28, 24, 20, 16, 12, 8, 4, 0);
    __m512i all = _mm512_mask_mov_epi32(_mm512_permutex2var_epi32(mixed[0], firsts, mixed[1]), 0xFF00,
                                        _mm512_permutex2var_epi32(mixed[2], firsts, mixed[3]));
    _mm512_storeu_si512(hashes, all & _mm512_set1_epi32((int)mask));
}

/* Reads 32 bytes of four lines. Lane i gets the low, or the high, halves of the two slots of line i. */
PRIMITIVE void load_slots(__m512i *low, __m512i *high, const uint8_t *table, const uint32_t *at) {
    __m512i ab = _mm512_inserti64x4(_mm512_castsi256_si512(LOAD256(table + at[0])), LOAD256(table + at[1]), 1);
    __m512i cd = _mm512_inserti64x4(_mm512_castsi256_si512(LOAD256(table + at[2])), LOAD256(table + at[3]), 1);
    *low = _mm512_permutex2var_epi64(ab, _mm512_set_epi64(14, 12, 10, 8, 6, 4, 2, 0), cd);
    *high = _mm512_permutex2var_epi64(ab, _mm512_set_epi64(15, 13, 11, 9, 7, 5, 3, 1), cd);
}

/* Each step has a loop of its own, so that the CPU always has four independent instructions to run. */
PRIMITIVE uint64_t copy_hits16(uint32_t *out, const void *keys, const void *table, const uint32_t *offsets) {
    __m512i low[4], high[4], ids[4], count_byte = _mm512_set1_epi32((int)0x8080800F);
    __mmask8 same[4];
    __mmask16 found[4];
    uint64_t all = 0;
    int i;
    for (i = 0; i < 4; i++) load_slots(low + i, high + i, (const uint8_t *)table, offsets + 4 * i);
    for (i = 0; i < 4; i++) {
        __m512i key = LOAD512((const __m512i *)keys + i);
        __m512i differ = (low[i] ^ _mm512_unpacklo_epi64(key, key)) | (high[i] ^ _mm512_unpackhi_epi64(key, key));
        same[i] = _mm512_testn_epi64_mask(differ, differ);
    }
    __asm__("" ::: "memory"); /* the ids are read after the keys; x86 keeps loads in order */
    for (i = 0; i < 4; i++) {
        load_slots(low + i, high + i, (const uint8_t *)table + 32, offsets + 4 * i);
        low[i] = _mm512_maskz_mov_epi64(same[i], low[i]), high[i] = _mm512_maskz_mov_epi64(same[i], high[i]);
    }
    /* If a race has stored a word in both slots, both have the same ids. */
    for (i = 0; i < 4; i++) ids[i] = _mm512_unpacklo_epi64(low[i], high[i]) | _mm512_unpackhi_epi64(low[i], high[i]);
    for (i = 0; i < 4; i++)
        found[i] = _mm512_cmplt_epu32_mask(EACH_LANE(0, 4, 8, 12), _mm512_shuffle_epi8(ids[i], count_byte));
    for (i = 0; i < 4; i++) ids[i] = _mm512_mask_compress_epi32(ids[i], found[i], ids[i]);
    for (i = 0; i < 4; i++) {
        _mm512_storeu_si512(out + __builtin_popcountll(all), ids[i]);
        all |= (uint64_t)found[i] << 16 * i;
    }
    return all;
}

#endif

/* The primitive of unescape.pxi, which says what it does. */
#ifndef FASTBPE_SIMD_SQUEEZE_H
#define FASTBPE_SIMD_SQUEEZE_H

#include "simd.h"

#if !defined(FASTBPE_SCALAR) && defined(__AVX512VBMI2__)
PRIMITIVE void squeeze64(uint8_t *out, const uint8_t *p, uint64_t changed, uint64_t kept, const uint8_t *table,
                         const uint64_t *gapless) {
    __m512i v = LOAD512(p), index = (v ^ _mm512_srli_epi16(v, 4)) & _mm512_set1_epi8(15);
    v = _mm512_mask_shuffle_epi8(v, changed, _mm512_broadcast_i32x4(LOAD128(table)), index);
    _mm512_storeu_si512(out, _mm512_mask_compress_epi8(v, kept, v));
}
#define HAS_SQUEEZE64 1

#elif !defined(FASTBPE_SCALAR) && defined(__AVX2__)
PRIMITIVE void squeeze64(uint8_t *out, const uint8_t *p, uint64_t changed, uint64_t kept, const uint8_t *table,
                         const uint64_t *gapless) {
    __m256i bits = _mm256_set1_epi64x((long long)0x8040201008040201ULL);
    __m256i spread = _mm256_set_epi64x(0x0303030303030303, 0x0202020202020202, 0x0101010101010101, 0);
    uint8_t bytes[64];
    for (int i = 0; i < 64; i += 32) {
        __m256i v = LOAD256(p + i), index = (v ^ _mm256_srli_epi16(v, 4)) & _mm256_set1_epi8(15);
        __m256i flags = _mm256_shuffle_epi8(_mm256_set1_epi32((int)(changed >> i)), spread) & bits;
        __m256i other = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(LOAD128(table)), index);
        flags = _mm256_cmpeq_epi8(flags, bits);
        _mm256_storeu_si256((__m256i *)(bytes + i), (flags & other) | (~flags & v));
    }
    for (int i = 0; i < 64; i += 8) {
        __m128i eight = _mm_loadl_epi64((const __m128i *)(bytes + i));
        __m128i order = _mm_loadl_epi64((const __m128i *)(gapless + (uint8_t)(kept >> i)));
        _mm_storel_epi64((__m128i *)out, _mm_shuffle_epi8(eight, order));
        out += __builtin_popcount((uint8_t)(kept >> i));
    }
}
#define HAS_SQUEEZE64 1

#else
#define HAS_SQUEEZE64 0
#define squeeze64(out, p, changed, kept, table, gapless) ((void)0)
#endif

#endif

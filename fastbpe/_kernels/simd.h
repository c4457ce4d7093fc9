/* The few operations that differ by CPU. simd.pxd says what each one does; the algorithms are Cython.
 * The compiler's flags pick the instruction set, and FASTBPE_SCALAR picks none. */
#ifndef FASTBPE_SIMD_H
#define FASTBPE_SIMD_H

#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "fastbpe needs a little-endian CPU"
#endif

#define PRIMITIVE static inline __attribute__((always_inline, unused))

typedef struct { char nothing[0]; } __attribute__((aligned(64))) LineStart;
typedef uint32_t Eight __attribute__((vector_size(32), aligned(1), may_alias));

PRIMITIVE uint64_t load64(const void *p) { uint64_t v; memcpy(&v, p, 8); return v; }
PRIMITIVE void copy8(void *out, const void *p, uint32_t mask) { *(Eight *)out = *(const Eight *)p & mask; }

#if !defined(FASTBPE_SCALAR) && defined(__AVX2__) /* ------------------------------ AVX2 and AVX-512 */
#include <immintrin.h>
#define LOAD128(p) _mm_loadu_si128((const __m128i *)(p))
#define LOAD256(p) _mm256_loadu_si256((const __m256i *)(p))

#ifdef __AVX512BW__
#define LOAD512(p) _mm512_loadu_si512(p)
/* Moves a mask to an ordinary register for good. gcc would move it to and fro, at three cycles a move. */
PRIMITIVE uint64_t as_integer(uint64_t mask) { __asm__("" : "+r"(mask)); return mask; }
PRIMITIVE uint64_t mask_equal(const uint8_t *p, uint8_t c) {
    return as_integer(_mm512_cmpeq_epi8_mask(LOAD512(p), _mm512_set1_epi8((char)c)));
}
PRIMITIVE uint64_t mask_within(const uint8_t *p, uint8_t low, uint8_t high) {
    __m512i above = _mm512_sub_epi8(LOAD512(p), _mm512_set1_epi8((char)low));
    return as_integer(_mm512_cmple_epu8_mask(above, _mm512_set1_epi8((char)(high - low))));
}
PRIMITIVE uint64_t mask_flag(const uint8_t *p, uint8_t flag) {
    __m512i v = LOAD512(p);
    return as_integer(flag == 0x80 ? _mm512_movepi8_mask(v) : _mm512_test_epi8_mask(v, _mm512_set1_epi8((char)flag)));
}
PRIMITIVE uint64_t mask_nibbles(const uint8_t *p, const uint8_t *table) {
    __m512i v = LOAD512(p), four = _mm512_set1_epi8(15);
    __m512i low = _mm512_shuffle_epi8(_mm512_broadcast_i32x4(LOAD128(table)), _mm512_and_si512(v, four));
    __m512i high = _mm512_shuffle_epi8(_mm512_broadcast_i32x4(LOAD128(table + 16)),
                                       _mm512_and_si512(_mm512_srli_epi16(v, 4), four));
    return as_integer(_mm512_test_epi8_mask(low, high));
}
/* After two rounds of AES, each byte depends on all 16. Unlike a CRC, they take four keys at a time. */
#define HASH_SALT 0x243F6A8885A308D3LL
#define OWN_HASH
PRIMITIVE uint32_t key_hash(uint64_t low, uint64_t high) {
    __m128i salt = _mm_set1_epi64x(HASH_SALT), key = _mm_set_epi64x((long long)high, (long long)low);
    return (uint32_t)_mm_cvtsi128_si32(_mm_aesenc_si128(_mm_aesenc_si128(key, salt), salt));
}
#else
#define BOTH_HALVES(signs) __extension__({ \
    __m256i v = LOAD256(p); uint64_t first = (uint32_t)_mm256_movemask_epi8(signs); \
    v = LOAD256(p + 32); first | (uint64_t)(uint32_t)_mm256_movemask_epi8(signs) << 32; })
PRIMITIVE uint64_t mask_equal(const uint8_t *p, uint8_t c) {
    return BOTH_HALVES(_mm256_cmpeq_epi8(v, _mm256_set1_epi8((char)c)));
}
PRIMITIVE uint64_t mask_within(const uint8_t *p, uint8_t low, uint8_t high) {
    /* Moves `low` to -128, so that one signed compare checks both ends. */
    __m256i shift = _mm256_set1_epi8((char)(128 - low)), end = _mm256_set1_epi8((char)(high - low - 127));
    return BOTH_HALVES(_mm256_cmpgt_epi8(end, _mm256_add_epi8(v, shift)));
}
PRIMITIVE uint64_t mask_flag(const uint8_t *p, uint8_t flag) {
    return BOTH_HALVES(_mm256_slli_epi16(v, 7 - __builtin_ctz(flag)));
}
PRIMITIVE uint64_t mask_nibbles(const uint8_t *p, const uint8_t *table) {
    __m256i low = _mm256_broadcastsi128_si256(LOAD128(table)), four = _mm256_set1_epi8(15);
    __m256i high = _mm256_broadcastsi128_si256(LOAD128(table + 16));
    return ~BOTH_HALVES(_mm256_cmpeq_epi8(_mm256_setzero_si256(),
        _mm256_shuffle_epi8(low, v & four) & _mm256_shuffle_epi8(high, _mm256_srli_epi16(v, 4) & four)));
}
#endif

PRIMITIVE uint64_t crc(uint64_t seed, uint64_t v) { return _mm_crc32_u64(seed, v); }
PRIMITIVE void key_pack(void *key, const uint8_t *p, const uint8_t *mask) {
    __m128i last = _mm_set_epi64x((int64_t)(0xFFULL << 56), 0);
    _mm_storeu_si128((__m128i *)key, (LOAD128(p) | last) & LOAD128(mask));
}
PRIMITIVE size_t key_match(const void *keys, const void *key) {
    /* x86 keeps loads in order, and with AVX it reads an aligned 16 bytes at once. */
    __m256i same = _mm256_cmpeq_epi64(LOAD256(keys), _mm256_broadcastsi128_si256(LOAD128(key)));
    static const uint8_t by_halves[16] = {0, 0, 0, 32, 0, 0, 0, 32, 0, 0, 0, 32, 48, 48, 48, 32};
    return by_halves[(unsigned)_mm256_movemask_pd(_mm256_castsi256_pd(same))];
}
PRIMITIVE void copy_hit(void *out, const void *line, const void *key) {
    __m256i same = _mm256_cmpeq_epi64(LOAD256(line), _mm256_broadcastsi128_si256(LOAD128(key)));
    __asm__("" : "+r"(line) : "x"(same)); /* the ids are read after the keys */
    /* If a race has stored a word in both slots, both have the same ids. */
    __m256i both = same & _mm256_shuffle_epi32(same, 0x4E) & LOAD256((const uint8_t *)line + 32);
    _mm_storeu_si128((__m128i *)out, _mm256_castsi256_si128(both) | _mm256_extracti128_si256(both, 1));
}
PRIMITIVE void key_pack8(void *keys, const uint8_t *text, const uint32_t *edges, const uint8_t *masks) {
    __m256i sizes = _mm256_sub_epi32(LOAD256(edges + 1), LOAD256(edges));
    sizes |= _mm256_cmpgt_epi32(sizes, _mm256_set1_epi32(15)); /* -1, so a long word keeps no byte */
    sizes = _mm256_permutevar8x32_epi32(sizes, _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7));
    __m256i places = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 99));
    __m256i last = _mm256_setr_epi64x(0, (int64_t)(0xFFULL << 56), 0, (int64_t)(0xFFULL << 56));
    for (int i = 0; i < 4; i++) {
        __m256i size = _mm256_shuffle_epi8(sizes, _mm256_set1_epi8((char)(4 * i)));
        __m256i v = _mm256_set_m128i(LOAD128(text + edges[2 * i + 1]), LOAD128(text + edges[2 * i]));
        _mm256_storeu_si256((__m256i *)keys + i, (v & _mm256_cmpgt_epi8(size, places)) | (size & last));
    }
}
PRIMITIVE unsigned find8(const uint32_t *p, uint32_t v) {
    __m256i same = _mm256_cmpeq_epi32(LOAD256(p), _mm256_set1_epi32((int)v));
    return (unsigned)__builtin_ctz((unsigned)_mm256_movemask_ps(_mm256_castsi256_ps(same)) | 0x80);
}
PRIMITIVE uint32_t least(const uint32_t *p, size_t n) {
    __m256i wide = _mm256_min_epu32(LOAD256(p), LOAD256(p + 8));
    for (size_t i = 16; i < n; i += 16)
        wide = _mm256_min_epu32(wide, _mm256_min_epu32(LOAD256(p + i), LOAD256(p + i + 8)));
    __m128i v = _mm_min_epu32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1));
    v = _mm_min_epu32(v, _mm_shuffle_epi32(v, 0x4E));
    return (uint32_t)_mm_cvtsi128_si32(_mm_min_epu32(v, _mm_shuffle_epi32(v, 0xB1)));
}
PRIMITIVE void widen8(uint32_t *out, const uint8_t *p, uint32_t base, uint32_t more) {
    __m256i v = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)p));
    *(Eight *)out = ((Eight)v + base) | more;
}
PRIMITIVE size_t spell8(uint8_t *out, const uint16_t *units, const uint8_t *gapless) {
#define ALL(n) _mm256_set1_epi32(n)
    __m256i v = _mm256_cvtepu16_epi32(LOAD128(units));
    __m256i two = _mm256_cmpgt_epi32(v, ALL(0x7F)), three = _mm256_cmpgt_epi32(v, ALL(0x7FF));
    __m256i parts = _mm256_srli_epi32(v, 12) | (_mm256_slli_epi32(v, 2) & ALL(0x3F00))
                    | (_mm256_slli_epi32(v, 16) & ALL(0x3F0000)) | (ALL(0x80C0E0) ^ (three & ALL(0x4000)));
    v = (two & parts) | (~two & _mm256_slli_epi32(v, 16)); /* gcc 12 gets blendv wrong if char is unsigned */
    unsigned sizes = (unsigned)_mm256_movemask_epi8(_mm256_packs_epi16(_mm256_packs_epi32(two, three), ALL(0)));
    unsigned first = sizes & 0xFF, second = sizes >> 16, middle = 4 + (unsigned)__builtin_popcount(first);
    v = _mm256_shuffle_epi8(v, _mm256_set_m128i(LOAD128(gapless + 16 * second), LOAD128(gapless + 16 * first)));
    _mm_storeu_si128((__m128i *)out, _mm256_castsi256_si128(v));
    _mm_storeu_si128((__m128i *)(out + middle), _mm256_extracti128_si256(v, 1));
    return 8 + (size_t)__builtin_popcount(sizes);
}
#define HAS_SPELL8 1

#elif !defined(FASTBPE_SCALAR) && defined(__ARM_FEATURE_CRC32) /* ------------------------------- NEON */
#include <arm_acle.h>
#include <arm_neon.h>

/* NEON has no move-mask: each byte keeps its own bit, and neighbours are summed until 64 bits remain. */
#define ALL_QUARTERS(test) __extension__({ \
    uint8x16_t v, q[4], bits = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201ULL)); \
    for (int i = 0; i < 4; i++) { v = vld1q_u8(p + 16 * i); q[i] = vandq_u8(test, bits); } \
    v = vpaddq_u8(vpaddq_u8(q[0], q[1]), vpaddq_u8(q[2], q[3])); \
    vgetq_lane_u64(vreinterpretq_u64_u8(vpaddq_u8(v, v)), 0); })
#define BOTH_HALVES(test) __extension__({ \
    uint32x4_t bits = {1, 2, 4, 8}, w = vld1q_u32(p), first = vandq_u32(test, bits); \
    w = vld1q_u32(p + 4); vaddvq_u32(vorrq_u32(first, vandq_u32(test, vshlq_n_u32(bits, 4)))); })
PRIMITIVE uint64_t mask_equal(const uint8_t *p, uint8_t c) { return ALL_QUARTERS(vceqq_u8(v, vdupq_n_u8(c))); }
PRIMITIVE uint64_t mask_within(const uint8_t *p, uint8_t low, uint8_t high) {
    return ALL_QUARTERS(vcleq_u8(vsubq_u8(v, vdupq_n_u8(low)), vdupq_n_u8((uint8_t)(high - low))));
}
PRIMITIVE uint64_t mask_flag(const uint8_t *p, uint8_t flag) {
    return ALL_QUARTERS(vtstq_u8(v, vdupq_n_u8(flag)));
}
PRIMITIVE uint64_t mask_nibbles(const uint8_t *p, const uint8_t *table) {
    return ALL_QUARTERS(vtstq_u8(vqtbl1q_u8(vld1q_u8(table), vandq_u8(v, vdupq_n_u8(15))),
                                 vqtbl1q_u8(vld1q_u8(table + 16), vshrq_n_u8(v, 4))));
}
PRIMITIVE uint64_t crc(uint64_t seed, uint64_t v) { return __crc32cd((uint32_t)seed, v); }
PRIMITIVE unsigned find8(const uint32_t *p, uint32_t v) {
    return (unsigned)__builtin_ctz(BOTH_HALVES(vceqq_u32(w, vdupq_n_u32(v))) | 0x80);
}
PRIMITIVE uint32_t least(const uint32_t *p, size_t n) {
    uint32x4_t v = vld1q_u32(p);
    for (size_t i = 4; i < n; i += 4) v = vminq_u32(v, vld1q_u32(p + i));
    return vminvq_u32(v);
}
PRIMITIVE size_t spell8(uint8_t *out, const uint16_t *units, const uint8_t *gapless) {
    size_t size = 0;
    for (int half = 0; half < 8; half += 4) {
        uint32x4_t v = vmovl_u16(vld1_u16(units + half)), bits = {1, 2, 4, 8};
        uint32x4_t two = vcgtq_u32(v, vdupq_n_u32(0x7F)), three = vcgtq_u32(v, vdupq_n_u32(0x7FF));
        uint32x4_t parts = v >> 12 | (v << 2 & 0x3F00) | (v << 16 & 0x3F0000) | (0x80C0E0 ^ (three & 0x4000));
        unsigned sizes = vaddvq_u32((two & bits) | (three & bits << 4));
        v = vbslq_u32(two, parts, v << 16);
        vst1q_u8(out + size, vqtbl1q_u8(vreinterpretq_u8_u32(v), vld1q_u8(gapless + 16 * sizes)));
        size += 4 + (size_t)__builtin_popcount(sizes);
    }
    return size;
}
#define HAS_SPELL8 1
#define PORTABLE_KEYS

#else /* ---------------------------------------------------- Any CPU: eight bytes at a time in a register */
#define ONES 0x0101010101010101ULL
#define SIGNS (ONES * 0x80)
#define ALL_EIGHTHS(signs) __extension__({ \
    uint64_t mask = 0; \
    for (int i = 0; i < 64; i += 8) { \
        uint64_t v = load64(p + i); mask |= (((signs) & SIGNS) * 0x0002040810204081ULL >> 56) << i; } \
    mask; })
PRIMITIVE uint64_t mask_within(const uint8_t *p, uint8_t low, uint8_t high) {
    /* Compares the low seven bits, where no borrow leaves a byte, then the sign. */
    return ALL_EIGHTHS(((v | SIGNS) - ONES * (low & 127)) & (ONES * (high | 128) - (v & ~SIGNS))
                       & (low & 128 ? v : ~v));
}
PRIMITIVE uint64_t mask_equal(const uint8_t *p, uint8_t c) { return mask_within(p, c, c); }
PRIMITIVE uint64_t mask_flag(const uint8_t *p, uint8_t flag) { return ALL_EIGHTHS(v << (7 - __builtin_ctz(flag))); }
PRIMITIVE uint64_t mask_nibbles(const uint8_t *p, const uint8_t *table) {
    uint64_t mask = 0;
    for (int i = 0; i < 64; i++) mask |= (uint64_t)((table[p[i] & 15] & table[16 + (p[i] >> 4)]) != 0) << i;
    return mask;
}
PRIMITIVE uint64_t crc(uint64_t seed, uint64_t v) { /* a multiplicative hash stands in */
    v = (v ^ (v >> 29) ^ seed << 13) * 0x9E3779B97F4A7C15ULL;
    return (v ^ v >> 32) * 0xD6E8FEB86659FD93ULL >> 32;
}
PRIMITIVE unsigned find8(const uint32_t *p, uint32_t v) {
    unsigned same = 0x80;
    for (int i = 0; i < 7; i++) same |= (unsigned)(p[i] == v) << i;
    return (unsigned)__builtin_ctz(same);
}
PRIMITIVE uint32_t least(const uint32_t *p, size_t n) {
    uint32_t v = p[0];
    for (size_t i = 1; i < n; i++) v = p[i] < v ? p[i] : v;
    return v;
}
#define HAS_SPELL8 0
#define spell8(out, units, gapless) ((void)(units), 0)
#define PORTABLE_KEYS
#endif

#ifndef OWN_HASH
PRIMITIVE uint32_t key_hash(uint64_t low, uint64_t high) { return (uint32_t)crc(crc(0, low), high); }
#endif

#ifdef PORTABLE_KEYS
PRIMITIVE void key_pack(void *key, const uint8_t *p, const uint8_t *mask) {
    uint64_t halves[2] = {load64(p) & load64(mask), (load64(p + 8) | 0xFFULL << 56) & load64(mask + 8)};
    memcpy(key, halves, 16);
}
PRIMITIVE size_t key_match(const void *keys, const void *key) {
    const uint64_t *a = (const uint64_t *)keys, *b = (const uint64_t *)key;
    uint64_t first = __atomic_load_n(a + 1, __ATOMIC_ACQUIRE) ^ b[1];
    uint64_t second = __atomic_load_n(a + 3, __ATOMIC_ACQUIRE) ^ b[1];
    first |= __atomic_load_n(a, __ATOMIC_RELAXED) ^ b[0];
    second |= __atomic_load_n(a + 2, __ATOMIC_RELAXED) ^ b[0];
    return (size_t)!first * 32 | (size_t)!second * 48;
}
PRIMITIVE void copy_hit(void *out, const void *line, const void *key) {
    size_t offset = key_match(line, key);
    uint64_t found = -(uint64_t)(offset != 0);
    const uint8_t *ids = (const uint8_t *)line + offset;
    uint64_t halves[2] = {load64(ids) & found, load64(ids + 8) & found};
    memcpy(out, halves, 16);
}
PRIMITIVE void key_pack8(void *keys, const uint8_t *text, const uint32_t *edges, const uint8_t *masks) {
    for (int i = 0; i < 8; i++) {
        uint32_t size = edges[i + 1] - edges[i];
        key_pack((uint8_t *)keys + 16 * i, text + edges[i], masks + 16 * (size < 16 ? size : 16));
    }
}
PRIMITIVE void widen8(uint32_t *out, const uint8_t *p, uint32_t base, uint32_t more) {
    for (int i = 0; i < 8; i++) out[i] = (base + p[i]) | more;
}
#endif

#endif

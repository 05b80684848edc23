/* Lists a frame's events, which are its nonzero values, by position and with channels last. */
#include <stdint.h>
#include <string.h>

/* Ice Lake, Zen 4 and later. The first processors with AVX-512 lack these parts, and use AVX2. */
#if defined __AVX512BW__ && defined __AVX512VBMI2__ && defined __AVX512VNNI__
#include <immintrin.h>
#define HAS_AVX512 1
#else
#define HAS_AVX512 0
#endif
#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "events are found eight bytes at a time, the lowest first"
#endif

#include "staer_arithmetic.h"

#define SPARE 32 /* words after a list, since whole vectors are stored in it */

typedef struct {
    const uint8_t *values;
    int32_t *active; /* the offsets of the values that aren't zero */
    int32_t *first;  /* for each position, where its part of `active` starts */
    int32_t *quads;  /* if an event is a quad of four channels, the values of each in `active` */
} Events;

INLINE int is_silent(const uint8_t *values, long count) {
    uint8_t any = 0;
    for (long i = 0; i < count; i++) any |= values[i];
    return !any;
}

#if HAS_AVX512
typedef int32_t Ints __attribute__((vector_size(64), aligned(4), may_alias));
static const Ints PLACES = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

/* Loads up to 64 of `count` values, and zeros after them. */
INLINE __m512i up_to_64(const uint8_t *values, int count) {
    return _mm512_maskz_loadu_epi8(count < 64 ? (1ull << count) - 1 : -1, values);
}

/* Takes 64 values at a time, whichever positions they belong to. Counts need no special care. */
INLINE void list_events(Shape source, const Events *events, int graded) {
    const int channels = source.channels, size = channels * source.height * source.width;
    const __m512i places = (__m512i)(PLACES * 0x04040404 + 0x03020100); /* the bytes 0 to 63 */
    const uint8_t *values = events->values;
    int32_t *active = events->active, *first = events->first, n = 0;
    for (long i = 0, position = 0; i < size; i += 64) {
        const __m512i some = up_to_64(values + i, size - i);
        const uint64_t set = _mm512_test_epi8_mask(some, some);
        for (; position < LEAST(i + 64, size); position += channels)
            *first++ = n + __builtin_popcountll(set & ((1ull << (position - i)) - 1));
        /* Storing more than is usual at the rate so far makes the next loop's end predictable. */
        const int count = __builtin_popcountll(set), stored = MOST(count, n > i / 8 ? 32 : 16);
        __m512i found = _mm512_maskz_compress_epi8(set, places);
        for (int k = 0; k < stored; k += 16, found = _mm512_alignr_epi32(found, found, 4))
            *(Ints *)(active + n + k) = (Ints)_mm512_cvtepu8_epi32(_mm512_castsi512_si128(found)) + (int)i;
        n += count;
    }
    *first = n;
}

/* Here an event is a quad of four channels that aren't all zero. A position's last is padded. */
static void list_quads(Shape source, const Events *events) {
    const int positions = source.height * source.width, channels = source.channels;
    const int each = (channels + 3) / 4;
    int n = 0;
    for (int p = 0, next_row = 0, silent = 0; p < positions; p++) {
        events->first[p] = n;
        if (p == next_row) {
            next_row += source.width;
            silent = is_silent(events->values + p * channels, source.width * channels);
        }
        for (int c = 0; c < channels && !silent; c += 64) {
            const __m512i quads = up_to_64(events->values + p * channels + c, channels - c);
            const __mmask16 set = _mm512_test_epi32_mask(quads, quads);
            const Ints offsets = PLACES + (p * each + c / 4);
            if (!set) continue;
            *(Ints *)(events->active + n) = (Ints)_mm512_maskz_compress_epi32(set, (__m512i)offsets);
            *(Ints *)(events->quads + n) = (Ints)_mm512_maskz_compress_epi32(set, quads);
            n += __builtin_popcount(set);
        }
    }
    events->first[positions] = n;
}
#else
typedef int32_t Eight __attribute__((vector_size(32), aligned(4), may_alias));
static Eight places_of_bits[256];

__attribute__((constructor)) static void find_places_of_bits(void) {
    for (int byte = 0; byte < 256; byte++)
        for (int bit = 0, found = 0; bit < 8; bit++)
            if (byte >> bit & 1) places_of_bits[byte][found++] = bit;
}

/* Returns a mask of which of eight values are nonzero. The product gathers it in the top byte. */
INLINE int set_among(const uint8_t *values, int graded) {
    const uint64_t lows = 0x7f7f7f7f7f7f7f7f;
    uint64_t eight;
    memcpy(&eight, values, 8);
    if (graded) eight = ((((eight & lows) + lows) | eight) & ~lows) >> 7;
    return eight * 0x0102040810204080 >> 56;
}

INLINE void list_events(Shape source, const Events *events, int graded) {
    const int positions = source.height * source.width, channels = source.channels;
    const uint8_t *values = events->values;
    int32_t *restrict active = events->active, *restrict first = events->first, n = 0;
    for (int p = 0, next_row = 0, silent = 0; p < positions; p++) {
        int i = p * channels, end = i + channels;
        first[p] = n;
        if (p == next_row) {
            next_row += source.width;
            silent = is_silent(values + i, source.width * channels);
        }
        if (silent) continue;
        for (Eight offset = (Eight){0} + i; i + 8 <= end; i += 8, offset += 8) {
            const int set = set_among(values + i, graded);
            *(Eight *)(active + n) = places_of_bits[set] + offset;
            n += __builtin_popcount(set);
        }
        for (; i < end; i++) active[n] = i, n += values[i] != 0;
    }
    first[positions] = n;
}
#endif

/* SIMD vectors as wide as the processor's, and their loads from feature maps.
 *
 * Feature maps are channels last, in fp32 or bf16, or spikes as bits. A vector is always in fp32.
 */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "threads.h"

/* Tests define LANES, USES_PAIRS and EMULATED, to try another processor's kernels in plain C. */
#ifdef LANES
#elif defined __AVX512F__
#define LANES 16
#elif defined __AVX2__
#define LANES 8
#else
#define LANES 4
#endif

#ifdef __AVX__
#include <immintrin.h>
#endif
#if LANES == 16 && defined __AVX512BW__ && !defined EMULATED
#define HAS_AVX512
#ifdef __AVX512BF16__
#define HAS_BF16
#endif
#endif

#ifdef USES_PAIRS
#elif defined HAS_BF16
#define USES_PAIRS 1
#else
#define USES_PAIRS 0
#endif

#define UNROLLED _Pragma("GCC unroll 36") for
#define LEAST(a, b) ((a) < (b) ? (a) : (b))
#define VECTOR_OF(type) __attribute__((vector_size(LANES * sizeof(type)), aligned(2), may_alias))
#define ONE 0x3f800000 /* the bits of 1.0f */
#define ALIGNED __attribute__((aligned(64)))
#define AT(address) (*(Vector *)(address))

typedef float Vector VECTOR_OF(float);
typedef uint32_t Words VECTOR_OF(uint32_t);
typedef uint16_t Halves VECTOR_OF(uint16_t);

INLINE long groups_of(long count, long size) { return (count + size - 1) / size; }
INLINE float *new_floats(long count) { return aligned_alloc(64, 64 * groups_of(count, 16)); }

INLINE Vector load(const void *map, long i, int bf16) {
    if (!bf16) return AT((const float *)map + i);
    const Halves halves = *(Halves *)((uint16_t *)map + i);
#ifdef HAS_AVX512 /* GCC would widen each half of the vector apart */
    return (Vector)((Words)_mm512_cvtepu16_epi32((__m256i)halves) << 16);
#else
    return (Vector)(__builtin_convertvector(halves, Words) << 16);
#endif
}

INLINE Halves to_bf16(Vector value) {
#ifdef HAS_BF16
    return (Halves)_mm512_cvtneps_pbh((__m512)value);
#else
    const Words bits = (Words)value;
    return __builtin_convertvector((bits + 0x7fff + (bits >> 16 & 1)) >> 16, Halves);
#endif
}

INLINE void store(void *map, long i, Vector value, int bf16) {
    if (bf16) *(Halves *)((uint16_t *)map + i) = to_bf16(value);
    else AT((float *)map + i) = value;
}

/* Transposes 16×16 floats. Each matrix comes with the distance between its rows. */
INLINE void transpose(const float *from, long from_down, float *to, long to_down) {
#ifdef HAS_AVX512
    /* Interleaving each row of the upper half with one of the lower, four times, transposes. */
    const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
    __m512 rows[5][16];
    UNROLLED (int i = 0; i < 16; i++) rows[0][i] = _mm512_loadu_ps(from + i * from_down);
    UNROLLED (int pass = 0; pass < 4; pass++)
        UNROLLED (int i = 0; i < 16; i++)
            rows[pass + 1][i] = _mm512_permutex2var_ps(rows[pass][i / 2], i % 2 ? high : low, rows[pass][i / 2 + 8]);
    UNROLLED (int i = 0; i < 16; i++) _mm512_storeu_ps(to + i * to_down, rows[4][i]);
#else
    for (int row = 0; row < 16; row++)
        for (int column = 0; column < 16; column++) to[column * to_down + row] = from[row * from_down + column];
#endif
}

/* Returns a bit for each lane that is above the threshold. */
INLINE uint32_t lanes_above(Vector values, float threshold) {
#ifdef HAS_AVX512
    return _mm512_cmp_ps_mask((__m512)values, _mm512_set1_ps(threshold), _CMP_GT_OQ);
#elif LANES == 8 && defined __AVX__
    return _mm256_movemask_ps((__m256)(values > threshold));
#else
    uint32_t bits = 0;
    UNROLLED (int i = 0; i < LANES; i++) bits |= (uint32_t)(values[i] > threshold) << i;
    return bits;
#endif
}

/* Returns the spikes from the i-th on, as 0s and 1s. They are packed 16 to a word. */
INLINE Vector spikes_at(const uint16_t *spikes, long i) {
#ifdef HAS_AVX512
    return (Vector)_mm512_maskz_mov_ps(spikes[i >> 4], _mm512_set1_ps(1));
#else
    static const uint32_t lanes[] = {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
    return (Vector)((Words)((*(Words *)(lanes + (i & 15)) & (uint32_t)spikes[i >> 4]) != 0) & ONE);
#endif
}

/* The widest vectors of the processor at hand, read from and written to maps of fp32 or bf16. */
#pragma once
#include <stdint.h>

#ifdef LANES /* given, to try the width of another processor */
#elif defined __AVX512F__
#define LANES 16
#elif defined __AVX2__
#define LANES 8
#else
#define LANES 4
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16") for
#define LEAST(a, b) ((a) < (b) ? (a) : (b))
#define VECTOR_OF(type) __attribute__((vector_size(LANES * sizeof(type)), aligned(2), may_alias))
#define AT(address) (*(Vector *)(address))

typedef float Vector VECTOR_OF(float);
typedef uint32_t Words VECTOR_OF(uint32_t);
typedef uint16_t Halves VECTOR_OF(uint16_t);

INLINE Vector load(const void *map, long i, int bf16) {
    if (!bf16) return AT((const float *)map + i);
    return (Vector)(__builtin_convertvector(*(Halves *)((uint16_t *)map + i), Words) << 16);
}

INLINE void store(void *map, long i, Vector value, int bf16) {
    const Words bits = (Words)value, nearest = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    if (bf16) *(Halves *)((uint16_t *)map + i) = __builtin_convertvector(nearest, Halves);
    else AT((float *)map + i) = value;
}

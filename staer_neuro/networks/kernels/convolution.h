/* What `sparse.c` and `winograd.c` share.
 *
 * Maps are channels last, in fp32 or bf16, with a multiple of 16 channels. Weights are fp32,
 * `[outputs, rows, columns, inputs]`, and so is all arithmetic.
 *
 * A product is cut into jobs that share nothing: a slab of output channels, for one of `parts`
 * of the positions. Each part has a weight gradient of its own, and the caller adds those.
 */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef __AVX512F__
#define LANES 16
#elif defined __AVX2__
#define LANES 8
#else
#define LANES 4
#endif
#define SLAB 64

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16") for
#define LEAST(a, b) ((a) < (b) ? (a) : (b))
#define VECTOR_OF(type) __attribute__((vector_size(LANES * sizeof(type)), aligned(2), may_alias))
#define AT(address) (*(Vector *)(address))

typedef float Vector VECTOR_OF(float);
typedef uint32_t Words VECTOR_OF(uint32_t);
typedef uint16_t Halves VECTOR_OF(uint16_t);

typedef struct {
    long channels, height, width;
} Shape;

typedef struct {
    Shape source, result;
    long rows, columns, down, across, top, left; /* the window's size, stride and padding */
    long frames, is_bf16, threads, parts;
} Convolution;

typedef struct {
    long part, first, count; /* the last two are its output channels */
} Job;

typedef int Work(const Convolution *, Job, const void *, const void *, void *);

INLINE Vector load(const void *map, long i, int bf16) {
    if (!bf16) return AT((const float *)map + i);
    return (Vector)(__builtin_convertvector(*(Halves *)((uint16_t *)map + i), Words) << 16);
}

INLINE void store(void *map, long i, Vector value, int bf16) {
    const Words bits = (Words)value, nearest = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    if (bf16) *(Halves *)((uint16_t *)map + i) = __builtin_convertvector(nearest, Halves);
    else AT((float *)map + i) = value;
}

INLINE long groups_of(long count, long size) { return (count + size - 1) / size; }
INLINE float *new_floats(long count) { return aligned_alloc(64, 64 * groups_of(count, 16)); }

/* Returns nonzero when out of memory, as `work` does. */
static int run_jobs(Work *work, const Convolution *c, const void *a, const void *b, void *result) {
    const long outputs = c->result.channels, slabs = groups_of(outputs, SLAB);
    int failed = 0;
#pragma omp parallel for num_threads(c->threads) schedule(static) reduction(| : failed)
    for (long job = 0; job < slabs * c->parts; job++) {
        const long first = job % slabs * SLAB;
        failed |= work(c, (Job){job / slabs, first, LEAST(SLAB, outputs - first)}, a, b, result);
    }
    return failed;
}

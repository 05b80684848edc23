/* What the kernels share: SIMD vectors, and the division of a convolution among threads.
 *
 * Feature maps are channels last, in fp32 or bf16. A convolution's maps have a multiple of 16
 * channels. Its weights, `[outputs, rows, columns, inputs]`, and all arithmetic are in fp32.
 *
 * A convolution is cut into independent jobs. A job computes one slab of output channels for one
 * of `parts` ranges of positions. Each part has its own weight gradient, and the caller adds those.
 */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef LANES /* tests define it, to try the vector width of another processor */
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

#define SLAB 64 /* output channels in one job */

typedef struct {
    long channels, height, width;
} Shape;

typedef struct {
    Shape source, result;
    long rows, columns, down, across, top, left; /* the window's size, stride and padding */
    long frames, is_bf16, threads, parts;
} Convolution;

typedef struct {
    long part, first, count; /* `first` and `count` give the job's output channels */
} Job;

typedef int Work(const Convolution *, Job, const void *, const void *, void *);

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

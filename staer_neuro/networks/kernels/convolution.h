/* What `sparse.c` and `winograd.c` share.
 *
 * Maps are channels last, in fp32 or bf16, with a multiple of 16 channels. Weights are fp32,
 * `[outputs, rows, columns, inputs]`, and so is all arithmetic.
 *
 * A product is cut into jobs that share nothing: a slab of output channels, for one of `parts`
 * of the positions. Each part has a weight gradient of its own, and the caller adds those.
 */
#include <stdlib.h>
#include <string.h>

#include "vectors.h"

#define SLAB 64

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

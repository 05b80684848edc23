/* What the convolutions share: their description, and their division among threads.
 *
 * A convolution's maps have a multiple of 16 channels. Its weights, `[outputs, rows, columns,
 * inputs]`, and all sums are in fp32.
 *
 * A convolution is cut into independent jobs. A job computes one slab of output channels for one
 * of `parts` sets of positions. Each part has its own weight gradient, and those are added in order.
 */
#include "vectors.h"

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

/* The sparse forms deal their rows to the parts in turns, since later time steps have more spikes.
 * This is the most rows in a turn for which the parts still get about the same work. */
INLINE long turn_of(const Convolution *c, long rows) {
    return c->parts > 1 ? groups_of(rows, 8 * c->parts) : rows;
}

typedef struct {
    Work *work;
    const Convolution *c;
    const void *a, *b;
    void *result;
    float *others; /* the weight gradients of the parts after the first */
} Product;

INLINE long weights_in(const Convolution *c) {
    return c->result.channels * c->rows * c->columns * c->source.channels;
}

static int run_job(const void *arguments, long job) {
    const Product *p = arguments;
    const long outputs = p->c->result.channels, slabs = groups_of(outputs, SLAB), first = job % slabs * SLAB;
    const long part = job / slabs;
    void *result = p->others && part ? p->others + (part - 1) * weights_in(p->c) : p->result;
    return p->work(p->c, (Job){part, first, LEAST(SLAB, outputs - first)}, p->a, p->b, result);
}

INLINE long jobs_in(const Convolution *c) { return groups_of(c->result.channels, SLAB) * c->parts; }

/* Both functions return nonzero when out of memory, as `work` does. */
INLINE int run_jobs(Work *work, const Convolution *c, const void *a, const void *b, void *result) {
    return in_parallel(run_job, &(Product){work, c, a, b, result}, jobs_in(c), c->threads);
}

static int add_others(const void *arguments, long job) {
    const Product *p = arguments;
    const long size = weights_in(p->c), vectors = size / LANES, jobs = p->c->threads;
    const long start = vectors * job / jobs * LANES, end = vectors * (job + 1) / jobs * LANES;
    for (long part = 0; part < p->c->parts - 1; part++)
        for (long i = start; i < end; i += LANES) AT((float *)p->result + i) += AT(p->others + part * size + i);
    return 0;
}

INLINE int run_gradient_jobs(Work *work, const Convolution *c, const void *a, const void *b, void *d_weight) {
    if (c->parts == 1) return run_jobs(work, c, a, b, d_weight);
    const Product product = {work, c, a, b, d_weight, new_floats((c->parts - 1) * weights_in(c))};
    const int failed = !product.others || in_parallel(run_job, &product, jobs_in(c), c->threads);
    if (!failed) in_parallel(add_others, &product, c->threads, c->threads);
    return free(product.others), failed;
}

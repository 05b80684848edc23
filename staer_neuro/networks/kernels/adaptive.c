/* Batch norm and all time steps of the adaptive neuron, fused, forward and backward, in fp32.
 *
 * `constants` has a row of channels for each of α, β, the coupling a and the jump b:
 *
 *     u = α·v + (1 − α)·(current − w);   s = u > threshold;   v = s ? 0 : u
 *     w = β·w + (1 − β)·(a·v + b·s)
 *
 * The backward pass computes u and w again, a block at a time, so that they stay in the cache.
 */
#include "neurons.h"

#define BLOCK 64 /* neurons of a tile that are stepped together; their history fits the L1 cache */
#define AHEAD 3  /* steps by which memory is fetched early */

enum { SCALE, SHIFT, MEAN, ALPHA, BETA, COUPLING, JUMP, ROWS };
enum { CONSTANTS = ROWS - ALPHA };

typedef float Row[BLOCK] ALIGNED;

typedef struct {
    const Layer *layer;
    const float *drive, *folded, *constants;
    float *result; /* the spikes, or the gradient of the input current */
    const float *d_spikes;
    double *norm_sums, *d_constants;
} Pass;

/* A tile's constants, or their gradients, are `[blocks][ROWS]` rows. */
static long rows_in_tile(const Layer *l) { return (tile_size(l) + BLOCK - 1) / BLOCK * ROWS; }

static void repeat_rows(const Layer *l, const float *folded, const float *constants, Row *rows) {
    for (int row = 0; row < ROWS; row++) {
        const float *values = row < ALPHA ? folded + row * l->channels
                                          : constants + (row - ALPHA) * l->channels;
        for (long i = 0; i < tile_size(l); i++)
            rows[i / BLOCK * ROWS + row][i % BLOCK] = values[i % l->channels];
    }
}

static void add_row(const Layer *l, const Row *rows, int row, double *by_channel) {
    for (long i = 0; i < tile_size(l); i++)
        by_channel[i % l->channels] += rows[i / BLOCK * ROWS + row][i % BLOCK];
}

/* A block's steps lie too far apart for the processor to fetch them ahead by itself. */
INLINE void fetch(const Layer *l, const float *values, long at, long t) {
    if (t >= 0 && t < l->steps)
        for (long i = 0; i < BLOCK; i += 16) __builtin_prefetch(values + t * l->size + at + i);
}

/* Steps from the state in `u0` and `w0` to that in `u` and `w`. */
INLINE void advance(const Row *k, long count, float threshold, const float *drive, const float *u0,
                    const float *w0, float *u, float *w) {
    EACH {
        const float alpha = k[ALPHA][i], beta = k[BETA][i], before = w0[i];
        const float v0 = u0[i] > threshold ? 0.f : u0[i];
        const float now = alpha * v0 + (1 - alpha) * (drive[i] * k[SCALE][i] + k[SHIFT][i] - before);
        const float jump = k[JUMP][i], coupled = k[COUPLING][i] * now;
        u[i] = now, w[i] = beta * before + (1 - beta) * (now > threshold ? jump : coupled);
    }
}

static int fire(const void *arguments, long part) {
    const Pass *p = arguments;
    const Layer *l = p->layer;
    const float *drive = p->drive;
    float *spikes = p->result;
    const long tile = tile_size(l);
    const float threshold = l->threshold;
    Row rows[rows_in_tile(l)], u, w;
    repeat_rows(l, p->folded, p->constants, rows);
    TILES(part) for (long first = 0, whole = count; first < whole; first += BLOCK) {
        const long count = whole - first < BLOCK ? whole - first : BLOCK, start = at + first;
        EACH u[i] = w[i] = 0;
        for (long t = 0, here = start; t < l->steps; t++, here += l->size) {
            fetch(l, drive, start, t + AHEAD), fetch(l, spikes, start, t + AHEAD);
            advance(rows + first / BLOCK * ROWS, count, threshold, drive + here, u, w, u, w);
            EACH spikes[here + i] = u[i] > threshold ? 1.f : 0.f;
        }
    }
    return 0;
}

void adaptive_forward(const Layer *l, const float *drive, const float *constants,
                      const float *weight, const float *bias, float *running_mean,
                      float *running_var, float *folded, float *spikes, int training,
                      float momentum, float eps) {
    fold_norm(l, drive, weight, bias, running_mean, running_var, folded, training, momentum, eps);
    in_parts(fire, &(Pass){l, drive, folded, constants, spikes}, l);
}

/* Backpropagates one block through time. `us` and `ws` have a row for each step, and one more. */
INLINE void through_time(const Layer *l, const Row *k, long start, long count, const float *drive,
                         const float *d_spikes, float *d_current, Row *sums, Row *us, Row *ws) {
    const float threshold = l->threshold;
    Row slopes, d_u, d_w;
    EACH us[0][i] = ws[0][i] = d_u[i] = d_w[i] = 0;
    for (long t = 0; t < l->steps; t++) {
        fetch(l, drive, start, t + AHEAD);
        advance(k, count, threshold, drive + t * l->size + start, us[t], ws[t], us[t + 1], ws[t + 1]);
    }
    for (long t = l->steps - 1; t >= 0; t--) {
        const float *u0 = us[t], *w0 = ws[t], *u = us[t + 1];
        const long here = t * l->size + start;
        fetch(l, drive, start, t - AHEAD);
        fetch(l, d_spikes, start, t - AHEAD), fetch(l, d_current, start, t - AHEAD);
        surrogate(l, u, slopes, count);
        EACH {
            const float alpha = k[ALPHA][i], beta = k[BETA][i];
            const float coupling = k[COUPLING][i], jump = k[JUMP][i];
            const float spike = u[i] > threshold ? 1.f : 0.f, v = u[i] - spike * u[i];
            const float v0 = u0[i] > threshold ? 0.f : u0[i], x = drive[here + i];
            const float by_w = beta * d_w[i] - (1 - alpha) * d_u[i], gained = (1 - beta) * by_w;
            const float by_v = alpha * d_u[i] + coupling * gained; /* the reset has no gradient */
            const float by_u = (d_spikes[here + i] + jump * gained) * slopes[i] + (1 - spike) * by_v;
            const float d = (1 - alpha) * by_u;
            d_u[i] = by_u, d_w[i] = by_w, d_current[here + i] = d;
            sums[SHIFT][i] += d;
            sums[SCALE][i] += d * (x - k[MEAN][i]);
            sums[ALPHA][i] += by_u * (v0 + w0[i] - x * k[SCALE][i] - k[SHIFT][i]);
            sums[BETA][i] += by_w * (w0[i] - coupling * v - jump * spike);
            sums[COUPLING][i] += gained * v;
            sums[JUMP][i] += gained * spike;
        }
    }
}

static int through_tiles(const void *arguments, long part) {
    const Pass *p = arguments;
    const Layer *l = p->layer;
    const long tile = tile_size(l);
    Row rows[rows_in_tile(l)], sums[rows_in_tile(l)];
    Row *us = (Row *)new_floats(2L * (l->steps + 1) * BLOCK);
    if (!us) return 1;
    repeat_rows(l, p->folded, p->constants, rows);
    memset(sums, 0, sizeof sums);
    TILES(part) for (long first = 0; first < count; first += BLOCK) {
        const long own = first / BLOCK * ROWS;
        through_time(l, rows + own, at + first, LEAST(BLOCK, count - first), p->drive, p->d_spikes,
                     p->result, sums + own, us, us + l->steps + 1);
    }
    add_row(l, sums, SHIFT, p->norm_sums + 2 * part * l->channels);
    add_row(l, sums, SCALE, p->norm_sums + (2 * part + 1) * l->channels);
    for (int row = 0; row < CONSTANTS; row++)
        add_row(l, sums, ALPHA + row, p->d_constants + (CONSTANTS * part + row) * l->channels);
    return free(us), 0;
}

/* `d_constants`, which must be zero, gets each thread's part of the constants' gradient.
 * Returns nonzero when out of memory. */
int adaptive_backward(const Layer *l, const float *drive, const float *folded,
                      const float *constants, const float *d_spikes, float *d_drive,
                      double *d_constants, float *d_weight, float *d_bias, int training) {
    double sums[2L * l->channels * l->threads];
    memset(sums, 0, sizeof sums);
    const Pass pass = {l, drive, folded, constants, d_drive, d_spikes, sums, d_constants};
    if (in_parts(through_tiles, &pass, l)) return 1;
    norm_backward(l, drive, folded, sums, d_drive, d_drive, d_weight, d_bias, training);
    return 0;
}

/* Batch norm and all time steps of the adaptive neuron, fused, forward and backward, in fp32.
 *
 * `constants` has a row of channels for each of α, β, the coupling a and the jump b:
 *
 *     u = α·v + (1 − α)·(current − w);   s = u > threshold;   v = s ? 0 : u
 *     w = β·w + (1 − β)·(a·v + b·s)
 *
 * The backward pass computes u and w again, a tile at a time, so that they stay in the cache.
 */
#include "neurons.h"

enum { SCALE, SHIFT, MEAN, ALPHA, BETA, COUPLING, JUMP, ROWS };
enum { CONSTANTS = ROWS - ALPHA };

static void repeat_rows(const Layer *l, const float *folded, const float *constants, float *rows) {
    for (int row = 0; row < ROWS; row++) {
        const float *values = row < ALPHA ? folded : constants - ALPHA * l->channels;
        repeat(rows + row * tile_size(l), values + row * l->channels, l);
    }
}

#define K(row) rows[(row) * tile + i]

/* A tile's steps lie too far apart for the processor to fetch them ahead by itself. */
INLINE void fetch(const float *values, long count) {
    for (long i = 0; i < count; i += 16) __builtin_prefetch(values + i);
}

/* Steps from the state in `u0` and `w0` to that in `u` and `w`. */
INLINE void advance(const float *rows, long tile, long count, float threshold, const float *drive,
                    const float *u0, const float *w0, float *u, float *w) {
    LANES {
        const float v0 = u0[i] > threshold ? 0.f : u0[i], before = w0[i];
        const float input = drive[i] * K(SCALE) + K(SHIFT) - before;
        const float now = K(ALPHA) * v0 + (1 - K(ALPHA)) * input;
        const float jump = K(JUMP), coupled = K(COUPLING) * now;
        u[i] = now, w[i] = K(BETA) * before + (1 - K(BETA)) * (now > threshold ? jump : coupled);
    }
}

static void fire(const Layer *l, const float *drive, const float *folded, const float *constants,
                 float *spikes) {
    const long tile = tile_size(l);
    const float threshold = l->threshold;
    float rows[ROWS * tile], u[tile], w[tile];
    repeat_rows(l, folded, constants, rows);
    TILES(l->size) {
        LANES u[i] = w[i] = 0;
        for (long here = at; here < drive_size(l); here += l->size) {
            if (here + l->size < drive_size(l))
                fetch(drive + here + l->size, count), fetch(spikes + here + l->size, count);
            advance(rows, tile, count, threshold, drive + here, u, w, u, w);
            LANES spikes[here + i] = u[i] > threshold ? 1.f : 0.f;
        }
    }
}

void adaptive_forward(const Layer *l, const float *drive, const float *constants,
                      const float *weight, const float *bias, float *running_mean,
                      float *running_var, float *folded, float *spikes, int training,
                      float momentum, float eps) {
    fold_norm(l, drive, weight, bias, running_mean, running_var, folded, training, momentum, eps);
#pragma omp parallel num_threads(l->threads)
    fire(l, drive, folded, constants, spikes);
}

static void through_time(const Layer *l, const float *drive, const float *folded,
                         const float *constants, const float *d_spikes, float *d_current,
                         double *norm_sums, double *d_constants, float *scratch) {
    const long tile = tile_size(l), history = tile * (l->steps + 1), thread = omp_get_thread_num();
    const float threshold = l->threshold;
    float rows[ROWS * tile], sums[ROWS * tile], slopes[tile], d_u[tile], d_w[tile];
    float *us = scratch + 2 * history * thread, *ws = us + history; /* each starts at rest */
    repeat_rows(l, folded, constants, rows);
    memset(sums, 0, sizeof sums);
    TILES(l->size) {
        LANES us[i] = ws[i] = d_u[i] = d_w[i] = 0;
        for (long t = 0; t < l->steps; t++) {
            float *u = us + t * tile, *w = ws + t * tile;
            if (t + 1 < l->steps) fetch(drive + (t + 1) * l->size + at, count);
            advance(rows, tile, count, threshold, drive + t * l->size + at, u, w, u + tile, w + tile);
        }
        for (long t = l->steps - 1; t >= 0; t--) {
            const float *u0 = us + t * tile, *w0 = ws + t * tile, *u = u0 + tile;
            const long here = t * l->size + at;
            if (t) fetch(d_spikes + here - l->size, count), fetch(d_current + here - l->size, count);
            surrogate(l, u, slopes, count);
            LANES {
                const float alpha = K(ALPHA), beta = K(BETA), coupling = K(COUPLING), jump = K(JUMP);
                const float spike = u[i] > threshold ? 1.f : 0.f, v = u[i] - spike * u[i];
                const float v0 = u0[i] > threshold ? 0.f : u0[i], x = drive[here + i];
                const float by_w = beta * d_w[i] - (1 - alpha) * d_u[i], gained = (1 - beta) * by_w;
                const float by_v = alpha * d_u[i] + coupling * gained; /* the reset has no gradient */
                const float by_u = (d_spikes[here + i] + jump * gained) * slopes[i] + (1 - spike) * by_v;
                const float d = (1 - alpha) * by_u;
                d_u[i] = by_u, d_w[i] = by_w, d_current[here + i] = d;
                sums[SHIFT * tile + i] += d;
                sums[SCALE * tile + i] += d * (x - K(MEAN));
                sums[ALPHA * tile + i] += by_u * (v0 + w0[i] - x * K(SCALE) - K(SHIFT));
                sums[BETA * tile + i] += by_w * (w0[i] - coupling * v - jump * spike);
                sums[COUPLING * tile + i] += gained * v;
                sums[JUMP * tile + i] += gained * spike;
            }
        }
    }
    add_by_channel(norm_sums + 2 * thread * l->channels, sums + SHIFT * tile, l);
    add_by_channel(norm_sums + (2 * thread + 1) * l->channels, sums + SCALE * tile, l);
    for (int row = 0; row < CONSTANTS; row++)
        add_by_channel(d_constants + (CONSTANTS * thread + row) * l->channels,
                       sums + (ALPHA + row) * tile, l);
}

/* `d_constants`, which must be zero, gets each thread's part of the constants' gradient.
 * Returns nonzero when out of memory. */
int adaptive_backward(const Layer *l, const float *drive, const float *folded,
                      const float *constants, const float *d_spikes, float *d_drive,
                      double *d_constants, float *d_weight, float *d_bias, int training) {
    double sums[2L * l->channels * l->threads];
    float *scratch = malloc(2 * sizeof(float) * tile_size(l) * (l->steps + 1) * l->threads);
    if (!scratch) return 1;
    memset(sums, 0, sizeof sums);
#pragma omp parallel num_threads(l->threads)
    through_time(l, drive, folded, constants, d_spikes, d_drive, sums, d_constants, scratch);
    free(scratch);
    norm_backward(l, drive, folded, sums, d_drive, d_drive, d_weight, d_bias, training);
    return 0;
}

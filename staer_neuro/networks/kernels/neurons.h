/* What the neuron kernels share: tiles, batch norm and the surrogate gradients.
 *
 * Tensors are channels last, with time outermost. They are walked in tiles: a whole number of
 * pixels, with the per-channel constants repeated along the tile, so that every inner loop is
 * flat and vectorises at any width. The tiles are divided into one part for each thread, and sums
 * are added in the parts' order, so that a result depends on the thread count alone.
 */
#include <math.h>

#include "vectors.h"

#define EACH _Pragma("omp simd") for (long i = 0; i < count; i++)

enum { ARCTAN, SIGMOID, TRIANGLE, STRAIGHT_THROUGH };

typedef struct {
    long size; /* neurons in one step of the batch */
    int channels, steps, is_static, is_bf16, hard_reset, surrogate, threads;
    float decay, current_decay, threshold, drop;
    float slope, height; /* `height` scales the triangle and straight-through surrogates */
} Layer;

INLINE float value_at(const void *data, long i, int bf16) {
    if (!bf16) return ((const float *)data)[i];
    union { uint32_t bits; float value; } x = {(uint32_t)((const uint16_t *)data)[i] << 16};
    return x.value;
}

INLINE void store_all(void *map, long at, const float *values, long count, int bf16) {
    long i = 0;
    for (; i + LANES <= count; i += LANES) store(map, at + i, AT(values + i), bf16);
    for (; i < count; i++)
        if (bf16) ((uint16_t *)map)[at + i] = to_bf16((Vector){values[i]})[0];
        else ((float *)map)[at + i] = values[i];
}

static long tile_size(const Layer *l) { return (long)l->channels * (1 + 255 / l->channels); }
static long drive_steps(const Layer *l) { return l->is_static ? 1 : l->steps; }

static void repeat(float *tile, const float *values, const Layer *l) {
    for (long i = 0; i < tile_size(l); i += l->channels)
        memcpy(tile + i, values, l->channels * sizeof(float));
}

static void add_by_channel(double *sums, const float *tile, const Layer *l) {
    for (long i = 0; i < tile_size(l); i += l->channels)
        for (int c = 0; c < l->channels; c++) sums[c] += tile[i + c];
}

/* Loops over a part's tiles of one step. Every pass divides them alike, so they stay in its cache. */
#define TILES(part)                                                                            \
    for (long tiles = groups_of(l->size, tile), at = tiles * (part) / l->threads * tile, count, \
              end = tiles * ((part) + 1) / l->threads * tile;                                  \
         count = LEAST(tile, l->size - at), at < end; at += tile)

/* Makes the task `function_part` of an inline function, which is compiled for bf16 and for fp32. */
#define IN_BOTH_FORMATS(function, Arguments)                                          \
    static int function##_part(const void *arguments, long part) {                    \
        const Arguments *own = arguments;                                             \
        return own->layer->is_bf16 ? function(own, part, 1) : function(own, part, 0); \
    }

static int in_parts(Task *task, const void *arguments, const Layer *l) {
    return in_parallel(task, arguments, l->threads, l->threads);
}

typedef struct {
    const Layer *layer;
    const void *drive;
    const float *terms; /* rows of a value for each channel */
    double *sums;
    const void *d_current;
    void *d_drive;
} NormPass;

/* Sums x and x² relative to `terms`, a value near the mean, which keeps the variance accurate. */
INLINE int moments(const NormPass *p, long part, int bf16) {
    const Layer *l = p->layer;
    const long tile = tile_size(l);
    const void *drive = p->drive;
    float centre[tile] ALIGNED, first[tile] ALIGNED, second[tile] ALIGNED;
    repeat(centre, p->terms, l);
    memset(first, 0, sizeof first), memset(second, 0, sizeof second);
    for (long t = 0, step = 0; t < drive_steps(l); t++, step += l->size)
        TILES(part) EACH {
            float x = value_at(drive, step + at + i, bf16) - centre[i];
            first[i] += x, second[i] += x * x;
        }
    double *sums = p->sums + 2L * l->channels * part;
    add_by_channel(sums, first, l), add_by_channel(sums + l->channels, second, l);
    return 0;
}
IN_BOTH_FORMATS(moments, NormPass)

static void add_parts(const Layer *l, double *sums) {
    for (long i = 2L * l->channels; i < 2L * l->channels * l->threads; i++)
        sums[i % (2 * l->channels)] += sums[i];
}

/* `folded` receives four rows: batch norm's scale, shift, mean and 1/deviation. */
static void fold_norm(const Layer *l, const void *drive, const float *weight, const float *bias,
                      float *running_mean, float *running_var, float *folded, int training,
                      float momentum, float eps) {
    const int channels = l->channels;
    float *mean = folded + 2 * channels, *inverse = folded + 3 * channels;
    if (training) {
        double sums[2L * channels * l->threads], n = drive_steps(l) * l->size / channels;
        memset(sums, 0, sizeof sums);
        for (int c = 0; c < channels; c++) mean[c] = value_at(drive, c, l->is_bf16);
        in_parts(moments_part, &(NormPass){l, drive, mean, sums}, l);
        add_parts(l, sums);
        for (int c = 0; c < channels; c++) {
            double offset = sums[c] / n, variance = sums[channels + c] / n - offset * offset;
            if (variance < 0) variance = 0;
            mean[c] += offset, inverse[c] = 1 / sqrt(variance + eps);
            running_mean[c] += momentum * (mean[c] - running_mean[c]);
            running_var[c] += momentum * (variance * n / (n - 1) - running_var[c]);
        }
    } else {
        for (int c = 0; c < channels; c++)
            mean[c] = running_mean[c], inverse[c] = 1 / sqrtf(running_var[c] + eps);
    }
    for (int c = 0; c < channels; c++) {
        folded[c] = weight[c] * inverse[c];
        folded[channels + c] = bias[c] - mean[c] * folded[c];
    }
}

INLINE int through_norm(const NormPass *p, long part, int bf16) {
    const Layer *l = p->layer;
    const long tile = tile_size(l);
    const void *drive = p->drive, *d_current = p->d_current;
    float a[tile] ALIGNED, b[tile] ALIGNED, c[tile] ALIGNED, d[tile] ALIGNED;
    repeat(a, p->terms, l), repeat(b, p->terms + l->channels, l), repeat(c, p->terms + 2 * l->channels, l);
    for (long t = 0, step = 0; t < drive_steps(l); t++, step += l->size)
        TILES(part) {
            EACH d[i] = a[i] * value_at(d_current, step + at + i, bf16) + b[i] * value_at(drive, step + at + i, bf16) + c[i];
            store_all(p->d_drive, step + at, d, count, bf16);
        }
    return 0;
}
IN_BOTH_FORMATS(through_norm, NormPass)

/* Each part's `sums` are two rows: of the current's gradient d, and of d·(drive − mean). */
static void norm_backward(const Layer *l, const void *drive, const float *folded, double *sums,
                          const void *d_current, void *d_drive, float *d_weight, float *d_bias,
                          int training) {
    const int channels = l->channels;
    const double n = drive_steps(l) * l->size / channels;
    float terms[3 * channels];
    add_parts(l, sums);
    for (int c = 0; c < channels; c++) {
        const double scale = folded[c], mean = folded[2 * channels + c], inverse = folded[3 * channels + c];
        d_bias[c] = sums[c], d_weight[c] = sums[channels + c] * inverse;
        const double by_drive = training ? -scale * inverse * d_weight[c] / n : 0;
        terms[c] = scale, terms[channels + c] = by_drive;
        terms[2 * channels + c] = training ? -scale * sums[c] / n - by_drive * mean : 0;
    }
    in_parts(through_norm_part, &(NormPass){l, drive, terms, NULL, d_current, d_drive}, l);
}

INLINE void surrogate(const Layer *l, const float *potential, float *out, long count) {
    const float threshold = l->threshold, slope = l->slope, max_height = l->height;
    if (l->surrogate == ARCTAN) {
        EACH {
            float z = (potential[i] - threshold) * (slope * 1.57079632679f);
            out[i] = 0.5f * slope / (1 + z * z);
        }
    } else if (l->surrogate == SIGMOID) {
        EACH {
            float e = expf(-fabsf(slope * (potential[i] - threshold)));
            out[i] = slope * e / ((1 + e) * (1 + e));
        }
    } else if (l->surrogate == TRIANGLE) {
        EACH {
            float height = 1 - slope * fabsf(potential[i] - threshold);
            out[i] = height > 0 ? height * max_height : 0;
        }
    } else {
        EACH out[i] = max_height;
    }
}

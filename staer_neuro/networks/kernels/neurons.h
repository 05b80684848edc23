/* What the neuron kernels share: tiles, batch norm and the surrogate gradients.
 *
 * Tensors are channels last, with time outermost. They are walked in tiles: a whole number of
 * pixels, with the per-channel constants repeated along the tile, so that every inner loop is
 * flat and vectorises at any width. Sums are added in thread order, so that a result depends on
 * the thread count alone.
 */
#include <math.h>
#include <omp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define LANES _Pragma("omp simd") for (long i = 0; i < count; i++)

enum { ARCTAN, SIGMOID, TRIANGLE, STRAIGHT_THROUGH };

typedef struct {
    long size; /* neurons in one step of the batch */
    int channels, steps, is_static, is_bf16, hard_reset, surrogate, threads;
    float decay, current_decay, threshold, drop;
    float slope, height; /* `height` scales the triangle and straight-through surrogates */
} Layer;

INLINE float load(const void *data, long i, int bf16) {
    if (!bf16) return ((const float *)data)[i];
    union { uint32_t bits; float value; } x = {(uint32_t)((const uint16_t *)data)[i] << 16};
    return x.value;
}

INLINE void store(void *data, long i, float value, int bf16) {
    union { float value; uint32_t bits; } x = {value};
    if (bf16) ((uint16_t *)data)[i] = (x.bits + 0x7fff + (x.bits >> 16 & 1)) >> 16;
    else ((float *)data)[i] = value;
}

static long tile_size(const Layer *l) { return (long)l->channels * (1 + 255 / l->channels); }
static long drive_size(const Layer *l) { return l->is_static ? l->size : l->size * l->steps; }

static void repeat(float *tile, const float *values, const Layer *l) {
    for (long i = 0; i < tile_size(l); i += l->channels)
        memcpy(tile + i, values, l->channels * sizeof(float));
}

static void add_by_channel(double *sums, const float *tile, const Layer *l) {
    for (long i = 0; i < tile_size(l); i += l->channels)
        for (int c = 0; c < l->channels; c++) sums[c] += tile[i + c];
}

/* Loops over this thread's share of the tiles that cover `size` elements. */
#define TILES(size)                                                                  \
    const long tiles = ((size) + tile - 1) / tile, team = omp_get_num_threads();     \
    for (long at = tiles * omp_get_thread_num() / team * tile, count,                \
              end = tiles * (omp_get_thread_num() + 1) / team * tile;                \
         count = (size) - at < tile ? (size) - at : tile, at < end; at += tile)

/* Runs a function on every thread. It is compiled twice: for bf16 and for fp32. */
#define IN_PARALLEL(function, ...)                     \
    _Pragma("omp parallel num_threads(l->threads)") {  \
        if (l->is_bf16) function(l, __VA_ARGS__, 1);   \
        else function(l, __VA_ARGS__, 0);              \
    }

/* Sums x and x² relative to `origin`, a value near the mean, which keeps the variance accurate. */
INLINE void moments(const Layer *l, const void *drive, const float *origin, double *sums, int bf16) {
    const long tile = tile_size(l);
    float centre[tile], first[tile], second[tile];
    repeat(centre, origin, l);
    memset(first, 0, sizeof first), memset(second, 0, sizeof second);
    TILES(drive_size(l)) LANES {
        float x = load(drive, at + i, bf16) - centre[i];
        first[i] += x, second[i] += x * x;
    }
    sums += 2L * l->channels * omp_get_thread_num();
    add_by_channel(sums, first, l), add_by_channel(sums + l->channels, second, l);
}

static void add_threads(const Layer *l, double *sums) {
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
        double sums[2L * channels * l->threads], n = drive_size(l) / channels;
        memset(sums, 0, sizeof sums);
        for (int c = 0; c < channels; c++) mean[c] = load(drive, c, l->is_bf16);
        IN_PARALLEL(moments, drive, mean, sums)
        add_threads(l, sums);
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

INLINE void through_norm(const Layer *l, const void *drive, const void *d_current,
                         const float *terms, void *d_drive, int bf16) {
    const long tile = tile_size(l);
    float a[tile], b[tile], c[tile];
    repeat(a, terms, l), repeat(b, terms + l->channels, l), repeat(c, terms + 2 * l->channels, l);
    TILES(drive_size(l)) LANES {
        float d = a[i] * load(d_current, at + i, bf16) + b[i] * load(drive, at + i, bf16) + c[i];
        store(d_drive, at + i, d, bf16);
    }
}

/* Each thread's `sums` are two rows: of the current's gradient d, and of d·(drive − mean). */
static void norm_backward(const Layer *l, const void *drive, const float *folded, double *sums,
                          const void *d_current, void *d_drive, float *d_weight, float *d_bias,
                          int training) {
    const int channels = l->channels;
    const double n = drive_size(l) / channels;
    float terms[3 * channels];
    add_threads(l, sums);
    for (int c = 0; c < channels; c++) {
        const double scale = folded[c], mean = folded[2 * channels + c], inverse = folded[3 * channels + c];
        d_bias[c] = sums[c], d_weight[c] = sums[channels + c] * inverse;
        const double by_drive = training ? -scale * inverse * d_weight[c] / n : 0;
        terms[c] = scale, terms[channels + c] = by_drive;
        terms[2 * channels + c] = training ? -scale * sums[c] / n - by_drive * mean : 0;
    }
    IN_PARALLEL(through_norm, drive, d_current, terms, d_drive)
}

INLINE void surrogate(const Layer *l, const float *potential, float *out, long count) {
    const float threshold = l->threshold, slope = l->slope, max_height = l->height;
    if (l->surrogate == ARCTAN) {
        LANES {
            float z = (potential[i] - threshold) * (slope * 1.57079632679f);
            out[i] = 0.5f * slope / (1 + z * z);
        }
    } else if (l->surrogate == SIGMOID) {
        LANES {
            float e = expf(-fabsf(slope * (potential[i] - threshold)));
            out[i] = slope * e / ((1 + e) * (1 + e));
        }
    } else if (l->surrogate == TRIANGLE) {
        LANES {
            float height = 1 - slope * fabsf(potential[i] - threshold);
            out[i] = height > 0 ? height * max_height : 0;
        }
    } else {
        LANES out[i] = max_height;
    }
}

/* Soft-DTW of long traces: each pair's value, and the probability that two steps are matched.
 *
 * A cell depends on its neighbours, so the vectors' lanes are different pairs of traces. The
 * forward pass keeps each cell's shares of the paths from its three neighbours, and the backward
 * pass hands the probabilities back along those shares.
 */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "threads.h"

#define PAIRS 16
#define EACH _Pragma("omp simd") for (int p = 0; p < PAIRS; p++)

typedef struct {
    long pairs, rows, columns, classes, threads;
} Sizes;

/* libm's functions don't vectorise, so these two stand in for them, to float's precision. */
INLINE float exp_of_negative(float x) {
    const int32_t twos = (int32_t)((x > -40 ? x : -40) * 1.44269504f - 0.5f);
    const float r = (x > -40 ? x : -40) - twos * 0.693147181f;
    const union { int32_t bits; float value; } power = {(twos + 127) << 23};
    const float tail = 1 / 24.f + r * (1 / 120.f + r * (1 / 720.f));
    return power.value * (1 + r * (1 + r * (0.5f + r * (1 / 6.f + r * tail))));
}

INLINE float log_up_to_3(float x) {
    const float z = (x - 1.73205081f) / (x + 1.73205081f), q = z * z;
    return 0.549306144f + 2 * z * (1 + q * (1 / 3.f + q * (0.2f + q * (1 / 7.f + q * (1 / 9.f)))));
}

/* Copies `count` traces of `size` values into lanes. Spare lanes repeat the last trace. */
static void interleave(const float *traces, long count, long size, float (*lanes)[PAIRS]) {
    for (int p = 0; p < PAIRS; p++)
        for (long i = 0; i < size; i++) lanes[i][p] = traces[(p < count ? p : count - 1) * size + i];
}

static int align_group(Sizes n, long count, const float *x, const float *y, double gamma,
                       double *values, float *matches) {
    const long cells = n.rows * n.columns, both = (n.rows + n.columns) * n.classes;
    /* The logarithm of the sum over paths, for the row above and for this row. */
    double (*sums)[PAIRS] = malloc(2 * (n.columns + 1) * sizeof *sums);
    float (*xs)[PAIRS] = malloc((both + 3 * cells) * sizeof *xs);
    if (!sums || !xs) return free(sums), free(xs), 1;
    float (*ys)[PAIRS] = xs + n.rows * n.classes, (*shares)[3][PAIRS] = (void *)(xs + both);
    const double scale = -0.5 / gamma, never = -1e30;
    interleave(x, count, n.rows * n.classes, xs), interleave(y, count, n.columns * n.classes, ys);

    double (*above)[PAIRS] = sums, (*here)[PAIRS] = sums + n.columns + 1;
    for (long j = 0; j <= n.columns; j++) EACH here[j][p] = j ? never : 0;
    for (long i = 0; i < n.rows; i++) {
        double (*older)[PAIRS] = above;
        above = here, here = older;
        EACH here[0][p] = never;
        for (long j = 0; j < n.columns; j++) {
            float distance[PAIRS] = {0}, (*share)[PAIRS] = shares[i * n.columns + j];
            for (long k = 0; k < n.classes; k++) EACH {
                const float difference = xs[i * n.classes + k][p] - ys[j * n.classes + k][p];
                distance[p] += difference * difference;
            }
            EACH {
                const double left = here[j][p], up = above[j + 1][p], corner = above[j][p];
                const double side = left > up ? left : up, most = side > corner ? side : corner;
                const float a = exp_of_negative(left - most), b = exp_of_negative(up - most);
                const float c = exp_of_negative(corner - most), whole = 1 / (a + b + c);
                share[0][p] = a * whole, share[1][p] = b * whole, share[2][p] = c * whole;
                here[j + 1][p] = most + log_up_to_3(a + b + c) + scale * distance[p];
            }
        }
    }
    for (int p = 0; p < count; p++) values[p] = -gamma * here[n.columns][p];

    /* The same two rows now hold probabilities. */
    memset(sums, 0, 2 * (n.columns + 1) * sizeof *sums);
    EACH above[n.columns][p] = 1;
    for (long i = n.rows - 1; matches && i >= 0; i--) {
        double (*done)[PAIRS] = here;
        here = above, above = memset(done, 0, (n.columns + 1) * sizeof *sums);
        for (long j = n.columns - 1; j >= 0; j--) {
            float (*share)[PAIRS] = shares[i * n.columns + j], found[PAIRS];
            EACH { /* a negligible probability is dropped before it becomes a slow denormal */
                const double own = here[j + 1][p] < 1e-15 ? 0 : here[j + 1][p];
                here[j][p] += own * share[0][p], above[j + 1][p] += own * share[1][p];
                above[j][p] += own * share[2][p], found[p] = own;
            }
            for (int p = 0; p < count; p++) matches[p * cells + i * n.columns + j] = found[p];
        }
    }
    return free(sums), free(xs), 0;
}

typedef struct {
    Sizes n;
    const float *x, *y;
    double gamma, *values;
    float *matches;
} Alignment;

static int align_job(const void *arguments, long job) {
    const Alignment *a = arguments;
    const Sizes n = a->n;
    const long at = job * PAIRS;
    return align_group(n, n.pairs - at < PAIRS ? n.pairs - at : PAIRS, a->x + at * n.rows * n.classes,
                       a->y + at * n.columns * n.classes, a->gamma, a->values + at,
                       a->matches ? a->matches + at * n.rows * n.columns : NULL);
}

/* `matches` may be null. Returns nonzero when out of memory. */
int align(const Sizes *n, const float *x, const float *y, double gamma, double *values,
          float *matches) {
    const Alignment all = {*n, x, y, gamma, values, matches};
    return in_parallel(align_job, &all, (n->pairs + PAIRS - 1) / PAIRS, n->threads);
}

/* A dense layer that reads spikes, and its weight gradient, as sums of rows in fp32.
 *
 * The forward product adds a row of the transposed weights for each spike of an input row. The
 * weight gradient adds a row of the result's gradient for each spike of an input column. Spikes
 * are bits, and inputs and outputs are multiples of 16.
 */
#include "vectors.h"

#define ROWS 128 /* input rows whose spikes are listed at once */

typedef struct {
    long rows, inputs, outputs, threads;
} Dense;

/* `lists` has `room` places for each of `count` sums. Each entry is the start of a row in `table`. */
INLINE void add_vectors(const float *table, const int32_t *lists, const int32_t *lengths, long room,
                        long count, float *sums, long width, int vectors, int keeps) {
    for (long i = 0; i < count; i++, lists += room, sums += width) {
        Vector total[8];
        UNROLLED (int v = 0; v < vectors; v++) total[v] = keeps ? AT(sums + v * LANES) : (Vector){0};
        for (long k = 0; k < lengths[i]; k++)
            UNROLLED (int v = 0; v < vectors; v++) total[v] += AT(table + lists[k] + v * LANES);
        UNROLLED (int v = 0; v < vectors; v++) AT(sums + v * LANES) = total[v];
    }
}

INLINE void add_rows(const float *table, const int32_t *lists, const int32_t *lengths, long room,
                     long count, float *sums, long width, int keeps) {
    long at = 0;
    for (; at + 8 * LANES <= width; at += 8 * LANES)
        add_vectors(table + at, lists, lengths, room, count, sums + at, width, 8, keeps);
    for (; at < width; at += 16)
        add_vectors(table + at, lists, lengths, room, count, sums + at, width, 16 / LANES, keeps);
}

typedef struct {
    const Dense *sizes;
    const uint16_t *spikes;
    const float *table;
    float *sums;
} Product;

INLINE int multiply(const Product *p, long part, int backward) {
    const Dense *d = p->sizes;
    const uint16_t *spikes = p->spikes;
    const float *table = p->table;
    float *sums = p->sums;
    const long inputs = d->inputs, outputs = d->outputs, words = inputs / 16;
    int32_t *lists = malloc(sizeof *lists * (ROWS * inputs + ROWS + inputs));
    if (lists) {
        int32_t *lengths = lists + ROWS * inputs;
        for (long first = part * ROWS; first < d->rows; first += d->threads * ROWS) {
            const long count = LEAST(ROWS, d->rows - first);
            memset(lengths, 0, sizeof *lengths * inputs);
            for (long row = 0; row < count; row++) {
                int32_t found = 0;
                for (long word = 0; word < words; word += 4) {
                    uint64_t bits = 0;
                    UNROLLED (int i = 0; i < 4; i++) if (word + i < words)
                        bits |= (uint64_t)spikes[(first + row) * words + word + i] << 16 * i;
                    for (; bits; bits &= bits - 1) {
                        const long input = 16 * word + __builtin_ctzll(bits);
                        if (backward) lists[input * ROWS + lengths[input]++] = row * outputs;
                        else lists[row * inputs + found++] = input * outputs;
                    }
                }
                if (!backward) lengths[row] = found;
            }
            if (backward)
                add_rows(table + first * outputs, lists, lengths, ROWS, inputs,
                         sums + part * inputs * outputs, outputs, 1);
            else add_rows(table, lists, lengths, inputs, count, sums + first * outputs, outputs, 0);
        }
    }
    const int failed = !lists;
    return free(lists), failed;
}

static int forward_part(const void *product, long part) { return multiply(product, part, 0); }
static int gradient_part(const void *product, long part) { return multiply(product, part, 1); }

/* `weight` is `[inputs, outputs]`. Both functions return nonzero when out of memory. */
int forward(const Dense *d, const uint16_t *spikes, const float *weight, float *result) {
    return in_parallel(forward_part, &(Product){d, spikes, weight, result}, d->threads, d->threads);
}

/* `parts`, `[threads, inputs, outputs]`, must be zero. The caller adds them up. */
int weight_gradient(const Dense *d, const uint16_t *spikes, const float *d_result, float *parts) {
    return in_parallel(gradient_part, &(Product){d, spikes, d_result, parts}, d->threads, d->threads);
}

/* A convolution of spikes, and its weight gradient, as sums of rows: one for each spike and tap.
 *
 * Weights are cut into tables of 32 inputs by 32 outputs, each about as large as an L1 cache.
 * The spikes under a row of windows are listed column after column, so that those of one window
 * are one run of the list. The forward product adds that run's rows of a table to the window's
 * sums, and the weight gradient adds the window's gradient to those rows.
 */
#include "convolution.h"

#define BLOCK 32
#define VECTORS (BLOCK / LANES)
#define BAND 256 /* positions that are computed with one table before the next table is used */

typedef int32_t Eight __attribute__((vector_size(32), aligned(4), may_alias));
static Eight places_of_bits[256]; /* the indices of each byte's set bits, times BLOCK */

__attribute__((constructor)) static void find_places_of_bits(void) {
    for (int byte = 0; byte < 256; byte++)
        for (int bit = 0, found = 0; bit < 8; bit++)
            if (byte >> bit & 1) places_of_bits[byte][found++] = bit * BLOCK;
}

/* A range of the result's rows, counted through all frames, and the spikes in their windows. */
typedef struct {
    long start, rows;
    int32_t *listed; /* for each spike, its place in a table whose window starts at column 0 */
    int32_t *first;  /* for each row and padded column, where its part of `listed` starts */
} Band;

INLINE long padded_width(const Convolution *c) { return c->source.width + 2 * c->left; }
INLINE long table_size(const Convolution *c) { return c->columns * c->rows * BLOCK * BLOCK; }

/* Lists the band's spikes in the block of input channels that starts at `input`. */
static void list_spikes(const Convolution *c, const uint16_t *spikes, long input, Band band) {
    const Shape source = c->source;
    const long words = source.channels / 16, own = LEAST(BLOCK, source.channels - input) / 16;
    const long rows = c->rows, left = c->left, columns = padded_width(c);
    int32_t count = 0;
    for (long row = band.start; row < band.start + band.rows; row++) {
        const long frame = row / c->result.height, top = row % c->result.height * c->down - c->top;
        const long y0 = top < 0 ? -top : 0, y1 = LEAST(rows, source.height - top);
        for (long x = 0; x < columns; x++) {
            *band.first++ = count;
            for (long y = y0; y < y1 && x >= left && x < left + source.width; y++) {
                const long position = (frame * source.height + top + y) * source.width + x - left;
                const uint16_t *here = spikes + position * words + input / 16;
                const uint32_t bits = here[0] | (own > 1 ? (uint32_t)here[1] << 16 : 0);
                const Eight tap = (Eight){0} + (int32_t)((x * rows + y) * BLOCK * BLOCK);
                UNROLLED (int bit = 0; bit < BLOCK; bit += 8) {
                    const int byte = bits >> bit & 255;
                    *(Eight *)(band.listed + count) = places_of_bits[byte] + tap + bit * BLOCK;
                    count += __builtin_popcount(byte);
                }
            }
        }
    }
    *band.first = count;
}

INLINE void gather(const float *table, const int32_t *next, const int32_t *end, float *sums) {
    static const float nothing[BLOCK] __attribute__((aligned(64)));
    /* Rows go in pairs, so that an addition need not wait for the one before. */
    const float *odd = (end - next) & 1 ? table + *next : nothing;
    Vector total[VECTORS];
    UNROLLED (int v = 0; v < VECTORS; v++) total[v] = AT(sums + v * LANES) + AT(odd + v * LANES);
    for (next += (end - next) & 1; next < end; next += 2) {
        const float *a = table + next[0], *b = table + next[1];
        UNROLLED (int v = 0; v < VECTORS; v++) total[v] += AT(a + v * LANES) + AT(b + v * LANES);
    }
    UNROLLED (int v = 0; v < VECTORS; v++) AT(sums + v * LANES) = total[v];
}

INLINE void scatter(float *table, const int32_t *next, const int32_t *end, const float *gradient) {
    Vector each[VECTORS];
    UNROLLED (int v = 0; v < VECTORS; v++) each[v] = AT(gradient + v * LANES);
    for (; next < end; next++) {
        float *row = table + *next;
        UNROLLED (int v = 0; v < VECTORS; v++) AT(row + v * LANES) += each[v];
    }
}

/* `values` has a block of sums, or of gradients, for each position of the band. */
INLINE void add_rows(const Convolution *c, Band band, float *table, float *values, int backward) {
    const long width = c->result.width, across = c->across, columns = c->columns;
    const long column = c->rows * BLOCK * BLOCK;
    for (long row = 0; row < band.rows; row++, band.first += padded_width(c))
        for (long x = 0; x < width * across; x += across, values += BLOCK) {
            const int32_t *next = band.listed + band.first[x];
            const int32_t *end = band.listed + band.first[x + columns];
            if (backward) scatter(table - x * column, next, end, values);
            else gather(table - x * column, next, end, values);
        }
}

/* Copies the weights to the job's tables, `[input block, output block, column, row, input,
 * output]`. With `backward`, copies the tables to the weight gradient. */
INLINE void move_weights(const Convolution *c, Job job, float *weight, float *tables, int backward) {
    const long inputs = c->source.channels, taps = c->rows * c->columns;
    for (long input = 0; input < inputs; input += BLOCK)
        for (long output = 0; output < job.count; output += BLOCK, tables += table_size(c))
            for (long tap = 0; tap < taps; tap++) {
                float *rows = tables + (tap % c->columns * c->rows + tap / c->columns) * BLOCK * BLOCK;
                for (long o = 0; o < LEAST(BLOCK, job.count - output); o += 16) {
                    float *own = weight + ((job.first + output + o) * taps + tap) * inputs + input;
                    for (long i = 0; i < LEAST(BLOCK, inputs - input); i += 16)
                        if (backward) transpose(rows + i * BLOCK + o, BLOCK, own + i, taps * inputs);
                        else transpose(own + i, taps * inputs, rows + i * BLOCK + o, BLOCK);
                }
            }
}

/* Copies `values`, `[output block, position, output]`, to the map, or with `backward` from it. */
INLINE void move_values(const Convolution *c, Job job, Band band, void *map, float *values,
                        int backward) {
    const long positions = band.rows * c->result.width, outputs = c->result.channels;
    const int bf16 = c->is_bf16;
    for (long p = 0, at = band.start * c->result.width * outputs + job.first; p < positions; p++)
        for (long o = 0; o < job.count; o += LANES) {
            float *own = values + (o / BLOCK * positions + p) * BLOCK + o % BLOCK;
            if (backward) AT(own) = load(map, at + p * outputs + o, bf16);
            else store(map, at + p * outputs + o, AT(own), bf16);
        }
}

INLINE int convolve(const Convolution *c, Job job, const uint16_t *spikes, float *weight, void *map,
                    int backward) {
    const long width = c->result.width, rows = c->frames * c->result.height;
    const long most = LEAST(groups_of(BAND, width), turn_of(c, rows)), columns = most * padded_width(c);
    const long blocks = groups_of(job.count, BLOCK);
    const long weights = groups_of(c->source.channels, BLOCK) * blocks * table_size(c);
    const long listed = columns * c->rows * BLOCK + 8; /* whole vectors are stored in the list */
    float *tables = new_floats(weights + blocks * most * width * BLOCK);
    Band band = {job.part * most, 0, malloc(sizeof(int32_t) * (listed + columns + 1))};
    if (!tables || !band.listed) return free(tables), free(band.listed), 1;
    float *values = tables + weights;
    band.first = band.listed + listed;

    memset(tables, 0, sizeof(float) * weights);
    if (!backward) move_weights(c, job, weight, tables, 0);
    for (; band.start < rows; band.start += c->parts * most) {
        band.rows = LEAST(most, rows - band.start);
        const long size = band.rows * width * BLOCK;
        if (!backward || job.count % BLOCK) memset(values, 0, sizeof(float) * blocks * size);
        if (backward) move_values(c, job, band, map, values, 1);
        float *table = tables;
        for (long input = 0; input < c->source.channels; input += BLOCK) {
            list_spikes(c, spikes, input, band);
            for (long b = 0; b < blocks; b++, table += table_size(c))
                add_rows(c, band, table, values + b * size, backward);
        }
        if (!backward) move_values(c, job, band, map, values, 0);
    }
    if (backward) move_weights(c, job, weight, tables, 1);
    return free(tables), free(band.listed), 0;
}

static int forward_job(const Convolution *c, Job job, const void *spikes, const void *weight,
                       void *result) {
    return convolve(c, job, spikes, (float *)weight, result, 0);
}

static int gradient_job(const Convolution *c, Job job, const void *spikes, const void *d_result,
                        void *d_weight) {
    return convolve(c, job, spikes, d_weight, (void *)d_result, 1);
}

int forward(const Convolution *c, const void *spikes, const void *weight, void *result) {
    return run_jobs(forward_job, c, spikes, weight, result);
}

int weight_gradient(const Convolution *c, const void *spikes, const void *d_result, void *d_weight) {
    return run_gradient_jobs(gradient_job, c, spikes, d_result, d_weight);
}

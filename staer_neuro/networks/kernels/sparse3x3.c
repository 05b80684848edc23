/* The sparse products of a 3×3 window with stride 1 and padding 1, for 32 registers of 16 floats.
 *
 * There, the sums of all nine taps for 32 outputs fit in registers, so a spike is visited once and
 * costs 18 loads and no store. The forward product slides those sums along a row of the input. The
 * weight gradient lists the spikes of one input channel, and adds the gradients around each.
 *
 * Frames are stacked, with an empty row below each, which pads both it and the next. Taps are
 * counted from the spike to the results that it reaches, which is the reverse of the weights' order.
 */
#include "convolution.h"

#define BLOCK 32
#define VECTORS (BLOCK / LANES)
#define SUMS (9 * VECTORS)
#define TABLE (BLOCK * 9 * BLOCK) /* `[input, tap, output]`, about as large as an L1 cache */
#define FORWARD_BAND 1200         /* positions whose sums stay in the L2 cache */
#define GRADIENT_BAND 232         /* positions whose gradients stay in the L1 cache */

/* Returns the first position of a stacked row, or -1 for an empty row. */
INLINE long row_at(const Convolution *c, long row) {
    const long height = c->source.height, frame = row / (height + 1), y = row % (height + 1);
    return row < 0 || y == height || frame >= c->frames ? -1 : (row - frame) * c->source.width;
}

INLINE long stacked_rows(const Convolution *c) { return c->frames * (c->source.height + 1); }

/* The rows of a band are whole frames if possible, so that no row is needed by two bands. */
INLINE long rows_in(const Convolution *c, long positions, long least) {
    const long frame = c->source.height + 1;
    const long rows = LEAST(positions / (c->source.width + 1), turn_of(c, stacked_rows(c)));
    return rows >= frame ? rows - rows % frame : rows > least ? rows : LEAST(least, frame);
}

INLINE uint32_t block_of(const uint16_t *spikes, int is_whole) {
    return spikes[0] | (is_whole ? (uint32_t)spikes[1] << 16 : 0);
}

/* Copies the weights to the job's tables, `[output block, input block]`, or with `backward` the
 * tables to the weight gradient. */
INLINE void move_weights(const Convolution *c, Job job, float *weight, float *tables, int backward) {
    const long inputs = c->source.channels, block = groups_of(inputs, BLOCK) * TABLE;
    for (long output = 0; output < job.count; output += 16)
        for (long tap = 0; tap < 9; tap++)
            for (long input = 0; input < inputs; input += 16) {
                float *own = weight + ((job.first + output) * 9 + tap) * inputs + input;
                float *rows = tables + output / BLOCK * block + (input * 9 + 8 - tap) * BLOCK + output % BLOCK;
                if (backward) transpose(rows, 9 * BLOCK, own, 9 * inputs);
                else transpose(own, 9 * inputs, rows, 9 * BLOCK);
            }
}

/* Adds a row's spikes to three rows of `sums`, each of which starts with a column of padding. */
INLINE void add_row(const uint16_t *spikes, long words, int is_whole, long width, const float *table,
                    float *sums) {
    const long down = (width + 1) * BLOCK;
    Vector near[SUMS] = {0};
    for (long x = 0; x <= width; x++, spikes += words, sums += BLOCK) {
        for (uint32_t bits = x < width ? block_of(spikes, is_whole) : 0; bits; bits &= bits - 1) {
            const float *row = table + __builtin_ctz(bits) * 9 * BLOCK;
            UNROLLED (int i = 0; i < SUMS; i++) near[i] += AT(row + i * LANES);
        }
        UNROLLED (int y = 0; y < 3; y++)
            UNROLLED (int v = 0; v < VECTORS; v++) {
                Vector *left = near + 3 * y * VECTORS + v;
                AT(sums + y * down + v * LANES) += *left;
                *left = left[VECTORS], left[VECTORS] = left[2 * VECTORS], left[2 * VECTORS] = (Vector){0};
            }
    }
}

/* Copies a row of a block of outputs to the map, or with `backward` from it. */
INLINE void move_row(const Convolution *c, void *map, long position, long output, float *values,
                     int backward) {
    const long outputs = c->result.channels, width = c->result.width;
    const int bf16 = c->is_bf16, count = LEAST(BLOCK, outputs - output);
    for (long x = 0, at = position * outputs + output; x < width; x++, at += outputs, values += BLOCK)
        UNROLLED (int o = 0; o < BLOCK; o += LANES)
            if (backward) AT(values + o) = o < count ? load(map, at + o, bf16) : (Vector){0};
            else if (o < count) store(map, at + o, AT(values + o), bf16);
}

/* Computes the stacked rows from `start` to `end`, for one block of outputs. */
static void convolve_band(const Convolution *c, const uint16_t *spikes, const float *table, void *result,
                          long output, long start, long end, float *sums) {
    const long inputs = c->source.channels, words = inputs / 16, width = c->source.width;
    const long down = (width + 1) * BLOCK;
    memset(sums, 0, sizeof(float) * 2 * down);
    for (long input = 0; input < inputs; input += BLOCK, table += TABLE) {
        float *above = sums;
        for (long row = start - 1, before = -1; row <= end; row++, above += down) {
            const long position = row_at(c, row);
            if (!input) memset(above + 2 * down, 0, sizeof(float) * down);
            if (position >= 0) {
                const uint16_t *own = spikes + position * words + input / 16;
                if (input + BLOCK <= inputs) add_row(own, words, 1, width, table, above);
                else add_row(own, words, 0, width, table, above);
            }
            if (input + BLOCK >= inputs && row > start && before >= 0)
                move_row(c, result, before, output, above + BLOCK, 0);
            before = position;
        }
    }
}

static int forward_job(const Convolution *c, Job job, const void *spikes, const void *weight,
                       void *result) {
    const long block = groups_of(c->source.channels, BLOCK) * TABLE, blocks = groups_of(job.count, BLOCK);
    const long most = rows_in(c, FORWARD_BAND, 16), end = stacked_rows(c);
    float *tables = new_floats(blocks * block + (most + 4) * (c->source.width + 1) * BLOCK);
    if (!tables) return 1;
    if (job.count % BLOCK) memset(tables, 0, sizeof(float) * blocks * block);
    move_weights(c, job, (float *)weight, tables, 0);
    for (long start = job.part * most; start < end; start += c->parts * most)
        for (long b = 0; b < blocks; b++)
            convolve_band(c, spikes, tables + b * block, result, job.first + b * BLOCK, start,
                          LEAST(start + most, end), tables + blocks * block);
    return free(tables), 0;
}

/* Lists those of `count` places whose word has the bit, and returns how many they are. Both
 * arrays are filled up to a multiple of 16, and so must the list be. */
INLINE long list_places(const uint32_t *words, const int32_t *places, long count, uint32_t bit,
                        int32_t *list) {
    long found = 0;
#ifdef HAS_AVX512
    for (long i = 0; i < count; i += 16) {
        const __mmask16 fires = _mm512_test_epi32_mask(_mm512_loadu_si512(words + i), _mm512_set1_epi32(bit));
        _mm512_storeu_si512(list + found, _mm512_maskz_compress_epi32(fires, _mm512_loadu_si512(places + i)));
        found += __builtin_popcount(fires);
    }
#else
    for (long i = 0; i < count; i++) list[found] = places[i], found += (words[i] & bit) != 0;
#endif
    return found;
}

/* Adds the 3×3 gradients whose corners are listed to one input's row of a table. */
INLINE void add_gradients(const float *gradients, long down, const int32_t *list, long count, float *row) {
    Vector sums[SUMS];
    UNROLLED (int i = 0; i < SUMS; i++) sums[i] = AT(row + i * LANES);
    for (long k = 0; k < count; k++)
        UNROLLED (int y = 0; y < 3; y++)
            UNROLLED (int i = 0; i < 3 * VECTORS; i++)
                sums[3 * y * VECTORS + i] += AT(gradients + list[k] + y * down + i * LANES);
    UNROLLED (int i = 0; i < SUMS; i++) AT(row + i * LANES) = sums[i];
}

/* The spikes of a band by input channel. Each is the place of its window's corner in the gradients. */
typedef struct {
    int32_t *lists, *lengths, *places;
    uint32_t *words;
    long room;
} Lists;

static void list_spikes(const Convolution *c, const uint16_t *spikes, long start, long end, Lists l) {
    const long inputs = c->source.channels, width = c->source.width;
    for (long input = 0; input < inputs; input += BLOCK) {
        long count = 0;
        for (long row = start; row < end; row++)
            for (long x = 0, position = row_at(c, row); x < width && position >= 0; x++, count++) {
                l.words[count] = block_of(spikes + ((position + x) * inputs + input) / 16, input + BLOCK <= inputs);
                l.places[count] = ((row - start) * (width + 1) + x) * BLOCK;
            }
        memset(l.words + count, 0, sizeof *l.words * 16);
        for (long i = input; i < LEAST(inputs, input + BLOCK); i++)
            l.lengths[i] = list_places(l.words, l.places, count, 1u << (i - input), l.lists + i * l.room);
    }
}

static int gradient_job(const Convolution *c, Job job, const void *spikes, const void *d_result,
                        void *d_weight) {
    const long inputs = c->source.channels, down = (c->source.width + 1) * BLOCK;
    const long block = groups_of(inputs, BLOCK) * TABLE, blocks = groups_of(job.count, BLOCK);
    const long most = rows_in(c, GRADIENT_BAND, 4), end = stacked_rows(c);
    const long room = most * c->source.width + 16, floats = blocks * block + (most + 2) * down + BLOCK;
    float *tables = new_floats(floats), *gradients = tables + blocks * block;
    int32_t *lists = malloc(sizeof *lists * ((inputs + 2) * room + inputs));
    if (!tables || !lists) return free(tables), free(lists), 1;
    int32_t *places = lists + inputs * room;
    const Lists l = {lists, places + 2 * room, places, (uint32_t *)places + room, room};

    memset(tables, 0, sizeof(float) * floats);
    for (long start = job.part * most; start < end; start += c->parts * most) {
        const long rows = LEAST(most, end - start);
        list_spikes(c, spikes, start, start + rows, l);
        for (long b = 0; b < blocks; b++) {
            for (long row = 0; row < rows + 2; row++) {
                const long position = row_at(c, start + row - 1);
                if (position < 0) memset(gradients + row * down, 0, sizeof(float) * down);
                else move_row(c, (void *)d_result, position, job.first + b * BLOCK, gradients + row * down + BLOCK, 1);
            }
            for (long i = 0; i < inputs; i++)
                if (l.lengths[i])
                    add_gradients(gradients, down, lists + i * room, l.lengths[i], tables + b * block + i * 9 * BLOCK);
        }
    }
    move_weights(c, job, d_weight, tables, 1);
    return free(tables), free(lists), 0;
}

int forward(const Convolution *c, const void *spikes, const void *weight, void *result) {
    return run_jobs(forward_job, c, spikes, weight, result);
}

int weight_gradient(const Convolution *c, const void *spikes, const void *d_result, void *d_weight) {
    return run_gradient_jobs(gradient_job, c, spikes, d_result, d_weight);
}

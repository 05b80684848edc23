/* Sums a layer's synaptic input from its sources' events, which are their nonzero values.
 *
 * A step's events are first listed by position, channels last, so silent inputs cost nothing. The
 * events under one row of a kernel are then one run of that list. Each event adds its weights to
 * sums held in registers, for all the rows of the layer that it reaches at once.
 */
#include <limits.h>
#include <stdint.h>
#include <string.h>
/* AVX-512 also uses 32 bytes: a row of 32 outputs would leave half of a wider vector empty. */
#ifdef __AVX2__
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "events are found eight bytes at a time, the lowest first"
#endif

#include "staer_arithmetic.h"

#if WIDE
typedef int32_t Sum;
typedef uint32_t Word;
#else
typedef int16_t Sum;
typedef uint16_t Word;
#endif
typedef Word Words __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(Word)), may_alias));
#define LANES (VECTOR_BYTES / (int)sizeof(Word))
#define HALF (4 * (int)sizeof(Word)) /* bits */
#define MOST_VECTORS 6                /* the most vectors of pairs whose sums fit in registers */

/* Weights are even, so weight / 2 + 128 fits a byte. Without groups, a word holds a pair of these,
 * for two outputs that are `lanes` apart. Twice as many rows then stay in the cache. */
const int lanes = LANES;

typedef struct {
    const Sum *weight;     /* [columns, source's channels, rows, outputs]; NULL for a skip */
    const int32_t *places; /* each kernel row's index in `weight`; rows that one input meets are adjacent */
    Shape source;
    Window window;
    int outputs; /* in words: one group's weights, or whole vectors of pairs */
    int groups, gain, graded;
    int is_residual; /* the source outputs 32-bit potentials, in 64ths of a weight */
} Synapses;

typedef struct {
    const uint8_t *values;
    int32_t *active; /* the offsets of the values that aren't zero */
    int32_t *first;  /* for each position, where its part of `active` starts */
} Events;

INLINE int is_silent(const uint8_t *values, long count) {
    uint8_t any = 0;
    for (long i = 0; i < count; i++) any |= values[i];
    return !any;
}

typedef int32_t Eight __attribute__((vector_size(32), aligned(4), may_alias));
static Eight places_of_bits[256];

__attribute__((constructor)) static void find_places_of_bits(void) {
    for (int byte = 0; byte < 256; byte++)
        for (int bit = 0, found = 0; bit < 8; bit++)
            if (byte >> bit & 1) places_of_bits[byte][found++] = bit;
}

/* Returns a mask of which of eight values are nonzero. The product gathers it in the top byte. */
INLINE int set_among(const uint8_t *values, int graded) {
    const uint64_t lows = 0x7f7f7f7f7f7f7f7f;
    uint64_t eight;
    memcpy(&eight, values, 8);
    if (graded) eight = ((((eight & lows) + lows) | eight) & ~lows) >> 7;
    return eight * 0x0102040810204080 >> 56;
}

/* `active` has 8 words to spare, since whole vectors are stored in it. */
INLINE void list_events(Shape source, const Events *events, int graded) {
    const int positions = source.height * source.width, channels = source.channels;
    const uint8_t *values = events->values;
    int32_t *restrict active = events->active, *restrict first = events->first, n = 0;
    for (int p = 0, next_row = 0, silent = 0; p < positions; p++) {
        int i = p * channels, end = i + channels;
        first[p] = n;
        if (p == next_row) {
            next_row += source.width;
            silent = is_silent(values + i, source.width * channels);
        }
        if (silent) continue;
        for (Eight offset = (Eight){0} + i; i + 8 <= end; i += 8, offset += 8) {
            const int set = set_among(values + i, graded);
            *(Eight *)(active + n) = places_of_bits[set] + offset;
            n += __builtin_popcount(set);
        }
        for (; i < end; i++) active[n] = i, n += values[i] != 0;
    }
    first[positions] = n;
}

/* A range of offsets along a row. */
typedef struct {
    int start, stop;
} Span;

#define EMPTY ((Span){INT_MAX, 0})

INLINE Span joined(Span a, Span b) { return (Span){LEAST(a.start, b.start), MOST(a.stop, b.stop)}; }

/* A ring buffer of one frame's sums, for the rows of a layer that are being computed. */
typedef struct {
    Sum *sums;
    Span *reached; /* for each row, the span that may be nonzero */
    long rows, apart;
} Ring;

INLINE Sum *sums_of(Ring ring, int y) { return ring.sums + y % ring.rows * ring.apart; }
INLINE Span *reach_of(Ring ring, int y) { return ring.reached + y % ring.rows; }

/* Returns a frame's ring. The rings of all frames lie one after another in memory. */
INLINE Ring ring_of(Ring first, long frame) {
    const long rows = frame * first.rows;
    return (Ring){first.sums + rows * first.apart, first.reached + rows, first.rows, first.apart};
}

INLINE void clear_row(Ring ring, int y) {
    if (reach_of(ring, y)->stop) memset(sums_of(ring, y), 0, sizeof(Sum) * ring.apart);
    *reach_of(ring, y) = EMPTY;
}

/* How many rows of a layer one row of the source can reach. */
INLINE int rows_reached(const Synapses *s) {
    return s->weight ? (s->window.rows - 1) / s->window.down + 1 : 1;
}

/* The input that one row of a source gives to the rows of a layer, from row `y` on. */
typedef struct {
    const Synapses *s;
    const Events *events;
    const Sum *weight; /* for row `y`. The next row's are `outputs` further on */
    int row, y, x0, x1, channels; /* the source's row, and the layer's columns that it reaches */
} RowInput;

/* The events under one row of a window. An event's offset times `length` leads to its weights. */
typedef struct {
    const int32_t *next, *end;
    const Sum *weight;
    long length;
} Run;

INLINE Run run_under(RowInput in, int x) {
    const Synapses *s = in.s;
    const Patch p = patch_at(&s->window, &s->source, 0, x);
    const long start = (long)in.row * s->source.width, length = (long)s->window.rows * s->outputs;
    const int32_t *active = in.events->active, *first = in.events->first + start;
    const Sum *weight = in.weight - (start + p.left) * s->source.channels * length;
    return (Run){active + first[p.x0], active + first[p.x1], weight, length};
}

/* Adds `vectors` vectors of weight pairs, from word `from` on. The last two arguments are constants
 * once inlined. Whole words and their high halves are summed apart, and the difference gives the
 * low halves. A vector may reach past a position's channels, where the weights are zero. */
INLINE void gather(RowInput in, Ring ring, int from, int vectors, int graded) {
    Sum *sums[MOST_VECTORS];
    for (int v = 0, at = from, outputs = in.s->outputs; v < vectors; v++, at += LANES)
        sums[v] = sums_of(ring, in.y + at / outputs) + at % outputs * 2;
    in.weight += from;
    for (int x = in.x0; x < in.x1; x++) {
        Run run = run_under(in, x);
        Words whole[MOST_VECTORS] = {0}, high[MOST_VECTORS] = {0};
        Word count = graded ? 0 : run.end - run.next;
        if (run.next == run.end) continue;
        for (; run.next < run.end; run.next++) {
            const Words *pairs = (const Words *)(run.weight + *run.next * run.length);
            const Word value = graded ? in.events->values[*run.next] : 1;
            for (int v = 0; v < vectors; v++)
                whole[v] += pairs[v] * value, high[v] += (pairs[v] >> HALF) * value;
            if (graded) count += value;
        }
        const Word raised = 128 * count;
        for (int v = 0; v < vectors; v++) {
            Words *own = (Words *)(sums[v] + (long)x * in.channels);
            own[0] += 2 * (whole[v] - (high[v] << HALF) - raised), own[1] += 2 * (high[v] - raised);
        }
    }
}

INLINE void gather_all(RowInput in, Ring ring, int rows, int graded) {
    for (int from = 0, left = rows * in.s->outputs / LANES, done; left; left -= done, from += done * LANES)
        if (left >= MOST_VECTORS) gather(in, ring, from, done = MOST_VECTORS, graded);
        else if (left == 4) gather(in, ring, from, done = 4, graded);
        else if (left >= 3) gather(in, ring, from, done = 3, graded);
        else if (left == 2) gather(in, ring, from, done = 2, graded);
        else gather(in, ring, from, done = 1, graded);
}

/* With groups, each event reaches only its own group's sums. */
static void scatter(RowInput in, Ring ring, int rows) {
    const int channels = in.s->source.channels, inputs = channels / in.s->groups;
    const int outputs = in.s->outputs;
    for (int y = in.y; y < in.y + rows; y++, in.weight += outputs)
        for (int x = in.x0; x < in.x1; x++)
            for (Run run = run_under(in, x); run.next < run.end; run.next++) {
                const Sum *weight = run.weight + *run.next * run.length;
                const long first = (long)x * in.channels + *run.next % channels / inputs * outputs;
                Sum *restrict sums = sums_of(ring, y) + first;
                for (int c = 0; c < outputs; c++) sums[c] += weight[c] * in.events->values[*run.next];
            }
}

/* Adds a row of the source to all the rows of the layer that read it, of which `y` is the first. */
static void add_row(const Synapses *s, const Events *events, int row, Shape shape, int y, Ring ring) {
    const Window w = s->window;
    const int32_t *first = events->first + row * s->source.width, *end = first + s->source.width;
    if (*first == *end) return;
    /* In padded columns, from its first event to its last. */
    const int shift = w.left - row * s->source.width, channels = s->source.channels;
    const int left = events->active[*first] / channels + shift;
    const int right = events->active[*end - 1] / channels + shift;
    const int x0 = left < w.columns ? 0 : (left - w.columns) / w.across + 1;
    const int x1 = LEAST(right / w.across + 1, shape.width), tap = row + w.top - y * w.down;
    const int rows = LEAST(tap / w.down + 1, shape.height - y);
    const Sum *weight = s->weight + (long)s->places[tap] * s->outputs;
    const RowInput in = {s, events, weight, row, y, x0, x1, shape.channels};
    if (x0 >= x1) return;
    if (s->groups > 1) scatter(in, ring, rows);
    else if (s->graded) gather_all(in, ring, rows, 1);
    else gather_all(in, ring, rows, 0);
    const Span span = {x0 * shape.channels, x1 * shape.channels};
    for (int i = y; i < y + rows; i++) *reach_of(ring, i) = joined(*reach_of(ring, i), span);
}

/* Adds the input from one source that row `y` of a layer has not received yet. */
static void add_input(const Synapses *s, const Events *events, Shape shape, int y, Ring ring) {
    if (s->weight) {
        const Patch p = patch_at(&s->window, &s->source, y, 0);
        const int added = y ? p.top + s->window.rows - s->window.down : 0;
        for (int row = MOST(p.y0, added); row < p.y1; row++) add_row(s, events, row, shape, y, ring);
        return;
    }
    const long row = (long)shape.width * shape.channels;
    Sum *restrict sums = sums_of(ring, y);
    if (s->is_residual)
        for (long i = 0; i < row; i++) sums[i] += ((const int32_t *)events->values)[y * row + i] / 64;
    else
        for (long i = 0; i < row; i++) sums[i] += s->gain * events->values[y * row + i];
    *reach_of(ring, y) = (Span){0, row};
}

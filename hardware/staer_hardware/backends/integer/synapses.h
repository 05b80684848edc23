/* Sums a layer's synaptic input from its sources' events, which are their nonzero values.
 *
 * A step's events are first listed by position, channels last, so silent inputs cost nothing. The
 * events under one row of a kernel are then one run of that list. Each event adds its weights to
 * sums held in registers, for all the rows of the layer that it reaches at once.
 */
#include <limits.h>

#include "events.h"

#ifdef __AVX2__
#define BLOCK_BYTES 32
#else
#define BLOCK_BYTES 16
#endif
/* A row of 32 outputs fills half of an AVX-512 vector, so that takes two blocks, of any rows. */
#define BLOCKS (1 + HAS_AVX512)
/* GCC would load a vector again for each use, and loads are what limits `gather`. */
#ifdef __AVX2__
#define IN_REGISTER(vector) __asm__("" : "+v"(vector))
#else
#define IN_REGISTER(vector) ((void)0)
#endif

#if WIDE
typedef int32_t Sum;
typedef uint32_t Word;
#else
typedef int16_t Sum;
typedef uint16_t Word;
#endif
typedef Word Words __attribute__((vector_size(BLOCKS * BLOCK_BYTES), aligned(sizeof(Word)), may_alias));
#define LANES (BLOCK_BYTES / (int)sizeof(Word))
#define HALF (4 * (int)sizeof(Word)) /* bits */
#define MOST_VECTORS 6                /* the most vectors of pairs whose sums fit in registers */

/* Weights are even, so weight / 2 + 128 fits a byte. Without groups, a word holds a pair of these,
 * for two outputs that are `lanes` apart. Twice as many rows then stay in the cache. */
const int lanes = LANES, vector_words = BLOCKS * LANES;
/* With VNNI, counts are read in quads. A weight is then the four bytes weight / 2 of one output. */
const int has_quads = HAS_AVX512;

typedef struct {
    const Sum *weight;     /* [columns, units, rows, outputs]; NULL for a skip */
    const int32_t *places; /* each kernel row's index in `weight`; rows that one input meets are adjacent */
    Shape source;
    Window window;
    int units;   /* at one position of the source: its channels, or its quads */
    int outputs; /* in words: one group's weights, whole blocks of pairs, or whole vectors of quads */
    int length;  /* the words of one unit: its rows, and any padding */
    int groups, gain, graded, in_quads;
    int is_residual; /* the source outputs 32-bit potentials, in 64ths of a weight */
} Synapses;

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
    long rows, apart; /* `rows` is a power of two */
} Ring;

INLINE Sum *sums_of(Ring ring, int y) { return ring.sums + (y & (ring.rows - 1)) * ring.apart; }
INLINE Span *reach_of(Ring ring, int y) { return ring.reached + (y & (ring.rows - 1)); }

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
    const char *weight;
    long length; /* in bytes */
} Run;

INLINE Run run_under(RowInput in, int x) {
    const Synapses *s = in.s;
    const Patch p = patch_at(&s->window, &s->source, 0, x);
    const long start = (long)in.row * s->source.width, length = s->length;
    const int32_t *active = in.events->active, *first = in.events->first + start;
    const Sum *weight = in.weight - (start + p.left) * s->units * length;
    __asm__("" : "+r"(weight)); /* or GCC would repeat the subtraction for each event */
    return (Run){active + first[p.x0], active + first[p.x1], (const char *)weight, length * sizeof(Sum)};
}

/* Finds where `count` pieces of weights add their sums, at the first column. The pieces start at
 * word `from` of a unit, and each has `words` words that hold the weights of `outputs` outputs. */
INLINE void find_sums(RowInput in, Ring ring, int from, int count, int words, int outputs, Sum **sums) {
    int y = in.y, at = from;
    for (int i = 0; i < count; i++, at += words) {
        for (; at >= in.s->outputs; at -= in.s->outputs) y++;
        sums[i] = sums_of(ring, y) + at / words * outputs;
    }
}

/* Adds `blocks` blocks of weight pairs, from word `from` on. The last two arguments are constants
 * once inlined. Whole words and their high halves are summed apart, and the difference gives the
 * low halves. A block may reach past a position's channels, where the weights are zero. */
INLINE void gather(RowInput in, Ring ring, int from, int blocks, int graded) {
    const int vectors = (blocks + BLOCKS - 1) / BLOCKS;
    Sum *sums[BLOCKS * MOST_VECTORS];
    find_sums(in, ring, from, blocks, LANES, 2 * LANES, sums);
    in.weight += from;
    for (long x = in.x0; x < in.x1; x++) {
        Run run = run_under(in, x);
        Words whole[MOST_VECTORS] = {0}, high[MOST_VECTORS] = {0};
        Word count = graded ? 0 : run.end - run.next;
        if (run.next == run.end) continue;
        for (; run.next < run.end; run.next++) {
            const Words *pairs = (const Words *)(run.weight + *run.next * run.length);
            const Word value = graded ? in.events->values[*run.next] : 1;
            for (int v = 0; v < vectors; v++) {
                Words pair = pairs[v];
                IN_REGISTER(pair);
                whole[v] += pair * value, high[v] += (pair >> HALF) * value;
            }
            if (graded) count += value;
        }
        const Word raised = 128 * count;
        for (int v = 0; v < vectors; v++) {
            const Words lows = 2 * (whole[v] - (high[v] << HALF) - raised), highs = 2 * (high[v] - raised);
            Words *own = (Words *)(sums[BLOCKS * v] + x * in.channels);
#if HAS_AVX512
            *own += (Words)_mm512_shuffle_i64x2((__m512i)lows, (__m512i)highs, 0x44);
            if (2 * v + 1 == blocks) break;
            own = (Words *)(sums[2 * v + 1] + x * in.channels);
            *own += (Words)_mm512_shuffle_i64x2((__m512i)lows, (__m512i)highs, 0xee);
#else
            own[0] += lows, own[1] += highs;
#endif
        }
    }
}

INLINE void gather_all(RowInput in, Ring ring, int rows, int graded) {
    for (int from = 0, left = rows * in.s->outputs / LANES, done; left; left -= done, from += done * LANES)
        if (left >= BLOCKS * MOST_VECTORS) gather(in, ring, from, done = BLOCKS * MOST_VECTORS, graded);
        else if (BLOCKS > 1 && left == 8) gather(in, ring, from, done = 8, graded);
        else if (BLOCKS > 1 && left >= 6) gather(in, ring, from, done = 6, graded);
        else if (left == 4) gather(in, ring, from, done = 4, graded);
        else if (left >= 3) gather(in, ring, from, done = 3, graded);
        else if (left == 2) gather(in, ring, from, done = 2, graded);
        else gather(in, ring, from, done = 1, graded);
}

#if HAS_AVX512
#define QUAD_WORDS (64 / (int)sizeof(Word)) /* a vector: four weights for each of 16 outputs */
#define MOST_QUAD_VECTORS 12
typedef Word Sixteen __attribute__((vector_size(16 * sizeof(Word)), aligned(sizeof(Word)), may_alias));

/* Like `gather`, but one instruction multiplies the four counts of an event, for 16 outputs. */
INLINE void multiply(RowInput in, Ring ring, int from, int vectors) {
    Sum *sums[MOST_QUAD_VECTORS];
    find_sums(in, ring, from, vectors, QUAD_WORDS, 16, sums);
    in.weight += from;
    for (long x = in.x0; x < in.x1; x++) {
        Run run = run_under(in, x);
        const int32_t *quad = in.events->quads + (run.next - in.events->active);
        Ints halves[MOST_QUAD_VECTORS] = {0};
        if (run.next == run.end) continue;
        for (; run.next < run.end; run.next++) {
            const __m512i *weights = (const __m512i *)(run.weight + *run.next * run.length);
            const __m512i counts = _mm512_set1_epi32(*quad++);
            for (int v = 0; v < vectors; v++)
                halves[v] = (Ints)_mm512_dpbusd_epi32((__m512i)halves[v], counts, weights[v]);
        }
        for (int v = 0; v < vectors; v++)
            *(Sixteen *)(sums[v] + x * in.channels) += 2 * __builtin_convertvector(halves[v], Sixteen);
    }
}

static void multiply_all(RowInput in, Ring ring, int rows) {
    int left = rows * in.s->outputs / QUAD_WORDS;
    for (int from = 0, done; left; left -= done, from += done * QUAD_WORDS)
        if (left >= MOST_QUAD_VECTORS) multiply(in, ring, from, done = MOST_QUAD_VECTORS);
        else if (left >= 6) multiply(in, ring, from, done = 6);
        else if (left == 4) multiply(in, ring, from, done = 4);
        else if (left >= 3) multiply(in, ring, from, done = 3);
        else if (left == 2) multiply(in, ring, from, done = 2);
        else multiply(in, ring, from, done = 1);
}
#endif

/* With groups, each event reaches only its own group's sums. */
static void scatter(RowInput in, Ring ring, int rows) {
    const int channels = in.s->source.channels, inputs = channels / in.s->groups;
    const int outputs = in.s->outputs;
    for (int y = in.y; y < in.y + rows; y++, in.weight += outputs)
        for (int x = in.x0; x < in.x1; x++)
            for (Run run = run_under(in, x); run.next < run.end; run.next++) {
                const Sum *weight = (const Sum *)(run.weight + *run.next * run.length);
                const long first = (long)x * in.channels + *run.next % channels / inputs * outputs;
                Sum *restrict sums = sums_of(ring, y) + first;
                for (int c = 0; c < outputs; c++) sums[c] += weight[c] * in.events->values[*run.next];
            }
}

/* Adds a row of the source to all the rows of the layer that read it, of which `y` is the first. */
INLINE void add_row(const Synapses *s, const Events *events, int row, Shape shape, int y, Ring ring) {
    const Window w = s->window;
    const int32_t *first = events->first + row * s->source.width, *end = first + s->source.width;
    if (*first == *end) return;
    /* In padded columns, from its first event to its last. */
    const int shift = w.left - row * s->source.width;
    const int left = events->active[*first] / s->units + shift;
    const int right = events->active[*end - 1] / s->units + shift;
    const int x0 = left < w.columns ? 0 : (left - w.columns) / w.across + 1;
    const int x1 = LEAST(right / w.across + 1, shape.width), tap = row + w.top - y * w.down;
    const int rows = LEAST(tap / w.down + 1, shape.height - y);
    const Sum *weight = s->weight + (long)s->places[tap] * s->outputs;
    const RowInput in = {s, events, weight, row, y, x0, x1, shape.channels};
    if (x0 >= x1) return;
    if (s->groups > 1) scatter(in, ring, rows);
#if HAS_AVX512
    else if (s->in_quads) multiply_all(in, ring, rows);
#else
    else if (s->graded) gather_all(in, ring, rows, 1);
#endif
    else gather_all(in, ring, rows, 0);
    const Span span = {x0 * shape.channels, x1 * shape.channels};
    for (int i = y; i < y + rows; i++) *reach_of(ring, i) = joined(*reach_of(ring, i), span);
}

/* Adds the input from one source that row `y` of a layer has not received yet, in one frame. */
NOINLINE void add_input(const Synapses *s, const Events *events, Shape shape, int y, const Ring *rings,
                        int frame) {
    const Ring ring = ring_of(*rings, frame);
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

/* Layers of Lava's fixed-point neurons, driven by events, and the pools between them.
 *
 * A step's inputs are first listed by position, channels last, so silent ones cost nothing. The
 * inputs under one row of a kernel are then one run of that list. Each adds its weights to sums
 * held in registers, for all the rows of the layer that it reaches at once.
 * `IntegerGraph` guarantees that shapes agree, that an offset in one frame fits an int, and that
 * sums fit 16 bits. For the layers where they take 32, this file is built a second time, with WIDE.
 */
#include <limits.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
/* AVX-512 gets no more: a row of 32 outputs would leave half of its vector empty. */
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
#define MOST_VECTORS 6                /* of pairs, whose sums fit in the registers */

/* Weights are even, so that each, halved and raised by 128, fits a byte. Without groups, a word
 * holds two such, `lanes` outputs apart: twice as many rows then stay in the cache. */
const int lanes = LANES;

typedef struct {
    const Sum *weight;     /* [columns, source's channels, rows, outputs]; NULL for a skip */
    const int32_t *places; /* of the kernel's rows in `weight`. Those that one input meets follow each other */
    Shape source;
    Window window;
    int outputs; /* in words: one group's weights, or whole vectors of pairs */
    int groups, gain, graded;
} Synapses;

typedef struct {
    const Synapses *synapses;
    const int32_t *bias;      /* repeated along a row */
    const int32_t *constants; /* [height, CONSTANTS, row] */
    long constants_stride;    /* 0 where all rows have the same */
    Shape shape;
    int count, kind, max_spikes, lasting;
    int plain; /* one spike a step, one set of constants, no floor, and a reset to rest */
    int rests; /* with no input, a neuron stays as it is, unless it last sent all that it may */
} Layer;

typedef struct {
    const uint8_t *values; /* [samples, frames, height, width, channels] */
    int frames;            /* 1 stands for every step */
} Input;

typedef struct {
    const uint8_t *values;
    int32_t *active; /* the offsets of the values that aren't zero */
    int32_t *first;  /* for each position, where its part of `active` starts */
} Events;

INLINE long size_of(Shape shape) { return (long)shape.channels * shape.height * shape.width; }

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

/* A bit for each of eight values that isn't zero. The product brings them together in its top byte. */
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

/* Offsets along a row. */
typedef struct {
    int start, stop;
} Span;

#define EMPTY ((Span){INT_MAX, 0})

INLINE Span joined(Span a, Span b) { return (Span){LEAST(a.start, b.start), MOST(a.stop, b.stop)}; }

/* One frame's sums for the rows of a layer that are under way. They take turns in a ring. */
typedef struct {
    Sum *sums;
    Span *reached; /* where each row may not be zero */
    long rows, apart;
} Ring;

/* What one row of a source sends to the rows of a layer, from row `y` on. */
typedef struct {
    const Synapses *s;
    const Events *events;
    const Sum *weight; /* for row `y`. The next row's are `outputs` further on */
    int row, y, x0, x1, channels; /* the source's row, and the layer's columns that it reaches */
} Sent;

/* The events under one row of a window. An event's offset times `length` leads to its weights. */
typedef struct {
    const int32_t *next, *end;
    const Sum *weight;
    long length;
} Run;

INLINE Run run_under(Sent sent, int x) {
    const Synapses *s = sent.s;
    const Patch p = patch_at(&s->window, &s->source, 0, x);
    const long start = (long)sent.row * s->source.width, length = (long)s->window.rows * s->outputs;
    const int32_t *active = sent.events->active, *first = sent.events->first + start;
    const Sum *weight = sent.weight - (start + p.left) * s->source.channels * length;
    return (Run){active + first[p.x0], active + first[p.x1], weight, length};
}

/* Adds `vectors` of pairs, from word `from` on. The last two are constants when inlined. Whole
 * words and their high halves are summed apart, and what is left of the first is the low. Vectors
 * reach past a position's channels, where the weights are zero. */
INLINE void gather(Sent sent, Ring ring, int from, int vectors, int graded) {
    Sum *sums[MOST_VECTORS];
    for (int v = 0, at = from, outputs = sent.s->outputs; v < vectors; v++, at += LANES)
        sums[v] = ring.sums + (sent.y + at / outputs) % ring.rows * ring.apart + at % outputs * 2;
    sent.weight += from;
    for (int x = sent.x0; x < sent.x1; x++) {
        Run run = run_under(sent, x);
        Words whole[MOST_VECTORS] = {0}, high[MOST_VECTORS] = {0};
        Word count = graded ? 0 : run.end - run.next;
        if (run.next == run.end) continue;
        for (; run.next < run.end; run.next++) {
            const Words *pairs = (const Words *)(run.weight + *run.next * run.length);
            const Word value = graded ? sent.events->values[*run.next] : 1;
            for (int v = 0; v < vectors; v++)
                whole[v] += pairs[v] * value, high[v] += (pairs[v] >> HALF) * value;
            if (graded) count += value;
        }
        const Word raised = 128 * count;
        for (int v = 0; v < vectors; v++) {
            Words *own = (Words *)(sums[v] + (long)x * sent.channels);
            own[0] += 2 * (whole[v] - (high[v] << HALF) - raised), own[1] += 2 * (high[v] - raised);
        }
    }
}

INLINE void gather_all(Sent sent, Ring ring, int rows, int graded) {
    for (int from = 0, left = rows * sent.s->outputs / LANES, done; left; left -= done, from += done * LANES)
        if (left >= MOST_VECTORS) gather(sent, ring, from, done = MOST_VECTORS, graded);
        else if (left == 4) gather(sent, ring, from, done = 4, graded);
        else if (left >= 3) gather(sent, ring, from, done = 3, graded);
        else if (left == 2) gather(sent, ring, from, done = 2, graded);
        else gather(sent, ring, from, done = 1, graded);
}

/* With groups, each event reaches only its own group's sums. */
static void scatter(Sent sent, Ring ring, int rows) {
    const int outputs = sent.s->outputs, channels = sent.s->source.channels, inputs = channels / sent.s->groups;
    for (int y = sent.y; y < sent.y + rows; y++, sent.weight += outputs)
        for (int x = sent.x0; x < sent.x1; x++)
            for (Run run = run_under(sent, x); run.next < run.end; run.next++) {
                const Sum *weight = run.weight + *run.next * run.length;
                const long first = (long)x * sent.channels + *run.next % channels / inputs * outputs;
                Sum *restrict sums = ring.sums + y % ring.rows * ring.apart + first;
                for (int c = 0; c < outputs; c++) sums[c] += weight[c] * sent.events->values[*run.next];
            }
}

/* Adds a row of the source to all the rows of the layer that read it, of which `y` is the first. */
static void add_row(const Synapses *s, const Events *events, int row, Shape shape, int y, Ring ring) {
    const Window w = s->window;
    const int32_t *first = events->first + row * s->source.width, *end = first + s->source.width;
    if (*first == *end) return;
    /* In padded columns, from its first event to its last. */
    const int shift = w.left - row * s->source.width, channels = s->source.channels;
    const int left = events->active[*first] / channels + shift, right = events->active[*end - 1] / channels + shift;
    const int x0 = left < w.columns ? 0 : (left - w.columns) / w.across + 1;
    const int x1 = LEAST(right / w.across + 1, shape.width), tap = row + w.top - y * w.down;
    const int rows = LEAST(tap / w.down + 1, shape.height - y);
    const Sent sent = {s, events, s->weight + (long)s->places[tap] * s->outputs, row, y, x0, x1, shape.channels};
    if (x0 >= x1) return;
    if (s->groups > 1) scatter(sent, ring, rows);
    else if (s->graded) gather_all(sent, ring, rows, 1);
    else gather_all(sent, ring, rows, 0);
    for (int i = y; i < y + rows; i++) {
        Span *reached = ring.reached + i % ring.rows;
        *reached = joined(*reached, (Span){x0 * shape.channels, x1 * shape.channels});
    }
}

/* Adds what row `y` of a layer still lacks of one source. */
static void add_input(const Synapses *s, const Events *events, Shape shape, int y, Ring ring) {
    if (s->weight) {
        const Patch p = patch_at(&s->window, &s->source, y, 0);
        const int added = y ? p.top + s->window.rows - s->window.down : 0;
        for (int row = MOST(p.y0, added); row < p.y1; row++) add_row(s, events, row, shape, y, ring);
        return;
    }
    const long row = (long)shape.width * shape.channels;
    Sum *restrict sums = ring.sums + y % ring.rows * ring.apart;
    for (long i = 0; i < row; i++) sums[i] += s->gain * events->values[y * row + i];
    ring.reached[y % ring.rows] = (Span){0, row};
}

/* Both fit 24 bits, so a float's quotient is never rounded up to a whole number. One spike alone
 * needs more than the threshold. */
INLINE int32_t spikes_at(int32_t u, int32_t threshold, int32_t max_spikes) {
    const int32_t quotient = (float)(u - (max_spikes == 1)) / (float)threshold;
    return LEAST(MOST(quotient, 0), max_spikes);
}

/* One step of `span` in row `y`, as `arithmetic.py` defines it. The last three are constants when
 * inlined. */
INLINE void update(const Layer *l, int y, Span span, const Sum *restrict sums,
                   int32_t *restrict v, int32_t *restrict r, int32_t *restrict current,
                   uint8_t *restrict spikes, int kind, int lasting, int plain) {
    const long row = (long)l->shape.width * l->shape.channels;
    const int32_t *restrict bias = l->bias, *restrict c = l->constants + y * l->constants_stride;
    const int32_t max_spikes = l->max_spikes;
#define CONSTANT(name) c[name * row + (plain ? 0 : i)]
    for (long i = span.start; i < span.stop; i++) {
        const int32_t keep = CONSTANT(KEEP), threshold = CONSTANT(THRESHOLD);
        const int32_t reset_to = plain ? 0 : CONSTANT(RESET_TO);
        int32_t drive = 64 * (sums[i] + bias[i]);
        if (lasting) drive += leaked(current[i], CONSTANT(CURRENT_KEEP));
        if (lasting || WIDE) drive = saturated(drive);
        if (lasting) current[i] = drive;
        int32_t u = charged(kind, v[i], drive, keep);
        int32_t n = kind == ATRLIF ? fires_on_credit(u, threshold, r + i) : u > threshold;
        if (kind < ATRLIF && !plain) n = spikes_at(u, threshold, max_spikes);
        u = discharged(kind, u, n, plain ? (n ? threshold : 0) : n * threshold, keep, reset_to);
        v[i] = plain ? u : MOST(u, CONSTANT(FLOOR));
        if (kind != READOUT) spikes[i] = n;
    }
}

/* `state` is a row of v, with r and the current each `plane` further on. */
INLINE void update_kind(const Layer *l, int y, Span span, const Sum *sums, int32_t *state,
                        long plane, uint8_t *spikes, int kind) {
    int32_t *r = state + plane;
    if (l->lasting) update(l, y, span, sums, state, r, r + plane, spikes, kind, 1, 0);
    else if (l->plain && !WIDE) update(l, y, span, sums, state, r, NULL, spikes, kind, 0, 1);
    else update(l, y, span, sums, state, r, NULL, spikes, kind, 0, 0);
}

/* Inlined, it would double the time that building takes. */
__attribute__((noinline)) static void fire(const Layer *l, int y, Span span, const Sum *sums,
                                           int32_t *state, long plane, void *output, long at) {
    uint8_t *spikes = (uint8_t *)output + at;
    switch (l->kind) {
    case HARD: update_kind(l, y, span, sums, state, plane, spikes, HARD); break;
    case SUBTRACT: update_kind(l, y, span, sums, state, plane, spikes, SUBTRACT); break;
    case SOFT: update_kind(l, y, span, sums, state, plane, spikes, SOFT); break;
    case ATRLIF: update_kind(l, y, span, sums, state, plane, spikes, ATRLIF); break;
    default:
        update_kind(l, y, span, sums, state, plane, NULL, READOUT);
        memcpy((int32_t *)output + at, state, sizeof(int32_t) * l->shape.width * l->shape.channels);
    }
}

/* The words that one frame's events take. */
static long words_for(const Synapses *s) {
    return s->weight ? size_of(s->source) + 8 + s->source.height * s->source.width + 1 : 0;
}

/* Fills `events`, `[synapses, steps]`, for sample `n`. Their lists are put in `words`. */
static void list_sample(const Layer *l, const Input *inputs, long n, int steps, Events *events,
                        int32_t *words) {
    for (int k = 0; k < l->count; k++, events += steps) {
        const Synapses *s = l->synapses + k;
        const long size = size_of(s->source), frames = inputs[k].frames;
        for (int t = 0; t < frames; t++, words += words_for(s)) {
            events[t].values = inputs[k].values + (n * frames + t) * size;
            if (!s->weight) continue;
            events[t].active = words, events[t].first = words + size + 8;
            if (s->graded) list_events(s->source, events + t, 1);
            else list_events(s->source, events + t, 0);
        }
        for (int t = frames; t < steps; t++) events[t] = events[0];
    }
}

/* `state` may be NULL, to start at rest. Returns nonzero when out of memory. */
int run_layer(const Layer *l, const Input *inputs, long samples, int steps, int32_t *state,
              void *output) {
    const long row = (long)l->shape.width * l->shape.channels, neurons = size_of(l->shape);
    const int planes = l->lasting ? 3 : 2, used = l->lasting ? 3 : 1 + (l->kind == ATRLIF);
    long words = 0;
    long frames = 1, rows = 1;
    for (int k = 0; k < l->count; k++) {
        words += inputs[k].frames * words_for(l->synapses + k);
        frames = MOST(frames, inputs[k].frames);
        const Window w = l->synapses[k].window;
        if (l->synapses[k].weight) rows = MOST(rows, LEAST((w.rows - 1) / w.down + 1, l->shape.height));
    }
    Events *events = malloc(sizeof(Events) * l->count * steps);
    int32_t *scratch = malloc(sizeof(int32_t) * (planes * row + words));
    const long apart = row + 2 * LANES;
    Sum *sums = calloc(frames * rows * apart, sizeof(Sum));
    Span *reached = malloc(sizeof(Span) * frames * rows);
    const int failed = !events || !scratch || !sums || !reached;
    for (long i = 0; i < frames * rows && !failed; i++) reached[i] = EMPTY;

    for (long n = 0; n < samples && !failed; n++) {
        list_sample(l, inputs, n, steps, events, scratch + planes * row);
        for (int y = 0; y < l->shape.height; y++) {
            int32_t *kept = state ? state + n * planes * neurons + y * row : scratch;
            if (!state) memset(scratch, 0, sizeof(int32_t) * used * row);
            Span due = {0, row};
            for (int t = 0; t < steps; t++) {
                const long first = LEAST(t, frames - 1) * rows, own = first + y % rows;
                const Ring ring = {sums + first * apart, reached + first, rows, apart};
                for (long k = 0; k < l->count && t < frames; k++) /* an image's sums serve every step */
                    add_input(l->synapses + k, events + k * steps + t, l->shape, y, ring);
                const long at = (n * steps + t) * neurons + y * row;
                uint8_t *spikes = (uint8_t *)output + at;
                if (l->rests) memset(spikes, 0, row);
                due = joined(due, reached[own]);
                if (due.stop) fire(l, y, due, sums + own * apart, kept, state ? neurons : row, output, at);
                if (l->rests && !memchr(spikes, l->max_spikes, row)) due = EMPTY;
                if (reached[own].stop && (frames > 1 || t == steps - 1))
                    memset(sums + own * apart, 0, sizeof(Sum) * row), reached[own] = EMPTY;
            }
        }
    }
    free(events), free(scratch), free(sums), free(reached);
    return failed;
}

typedef struct {
    Shape source, shape;
    Window window;
    int is_max;
} Pool;

INLINE uint8_t counted(uint8_t count, uint8_t more) {
    const uint8_t room = UINT8_MAX - count;
    return count + LEAST(more, room);
}

/* Values are never negative, so a maximum can start from 0 as a sum does. A sum stops at 255. */
void run_pool(const Pool *pool, const uint8_t *input, long frames, uint8_t *restrict output) {
    const Shape source = pool->source, shape = pool->shape;
    const int channels = shape.channels, is_max = pool->is_max;
    memset(output, 0, frames * size_of(shape));
    for (long f = 0; f < frames; f++, input += size_of(source))
        for (int at = 0; at < shape.height * shape.width; at++, output += channels) {
            const Patch p = patch_at(&pool->window, &source, at / shape.width, at % shape.width);
            for (int y = p.y0; y < p.y1; y++)
                for (int x = p.x0; x < p.x1; x++) {
                    const uint8_t *values = input + (y * source.width + x) * channels;
                    for (int c = 0; c < channels; c++)
                        output[c] = is_max ? MOST(output[c], values[c]) : counted(output[c], values[c]);
                }
        }
}

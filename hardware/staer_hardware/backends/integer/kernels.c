/* The integer runtime's kernels: layers of fixed-point neurons, run row by row, and pools.
 *
 * `IntegerGraph` guarantees that shapes agree, that an offset in one frame fits an int, and that
 * sums fit 16 bits. For layers whose sums need 32 bits, this file is built again with WIDE.
 */
#include <stdlib.h>

#include "synapses.h"

typedef struct {
    const Synapses *synapses;
    const int32_t *bias;      /* repeated along a row */
    const int32_t *constants; /* [height, CONSTANTS, row] */
    long constants_stride;    /* 0 if all rows share their constants */
    Shape shape;
    int count, kind, max_spikes, keeps_current;
    int plain; /* one spike a step, one set of constants, no floor, and a reset to rest */
    int rests; /* without input a neuron doesn't change, unless it just fired max_spikes */
} Layer;

typedef struct {
    const uint8_t *values; /* [samples, frames, height, width, channels] */
    int frames;            /* 1 stands for every step */
} Input;

INLINE long size_of(Shape shape) { return (long)shape.channels * shape.height * shape.width; }

/* Counts a neuron's spikes. Both operands fit 24 bits, so the float quotient is never rounded up to
 * a whole number. If `max_spikes` is 1, the potential must be strictly above the threshold. */
INLINE int32_t spikes_at(int32_t u, int32_t threshold, int32_t max_spikes) {
    const int32_t quotient = (float)(u - (max_spikes == 1)) / (float)threshold;
    return LEAST(MOST(quotient, 0), max_spikes);
}

/* Runs one step of the neurons in `span` of row `y`, as staer_export/arithmetic.py defines it. The
 * last four arguments are compile-time constants once this is inlined. `from_rest` says that `v`
 * is all zero, which spares its leak. */
INLINE void update(const Layer *l, int y, Span span, const Sum *restrict sums,
                   int32_t *restrict v, int32_t *restrict r, int32_t *restrict current,
                   uint8_t *restrict spikes, int kind, int keeps_current, int plain,
                   int from_rest) {
    const long row = (long)l->shape.width * l->shape.channels;
    const int32_t *restrict bias = l->bias, *restrict c = l->constants + y * l->constants_stride;
    const int32_t max_spikes = l->max_spikes;
#define CONSTANT(name) c[name * row + (plain ? 0 : i)]
    for (long i = span.start; i < span.stop; i++) {
        const int32_t keep = CONSTANT(KEEP), threshold = CONSTANT(THRESHOLD);
        const int32_t reset_to = plain ? 0 : CONSTANT(RESET_TO);
        int32_t drive = 64 * (sums[i] + bias[i]);
        if (keeps_current) drive += leaked(current[i], CONSTANT(CURRENT_KEEP));
        if (keeps_current || WIDE) drive = saturated(drive);
        if (keeps_current) current[i] = drive;
        int32_t u = charged(kind, from_rest ? 0 : v[i], drive, keep);
        int32_t n = kind == ATRLIF ? fires_on_credit(u, threshold, r + i) : u > threshold;
        if (kind < ATRLIF && !plain) n = spikes_at(u, threshold, max_spikes);
        u = discharged(kind, u, n, plain ? (n ? threshold : 0) : n * threshold, keep, reset_to);
        v[i] = plain ? u : MOST(u, CONSTANT(FLOOR));
        if (kind != READOUT) spikes[i] = n;
    }
}

/* `state` is a row of v. The rows of r and of the synaptic current follow, `plane` apart. */
INLINE void update_kind(const Layer *l, int y, Span span, const Sum *sums, int32_t *state,
                        long plane, uint8_t *spikes, int from_rest, int kind) {
    int32_t *r = state + plane;
    const int plain = l->plain && !WIDE;
    if (l->keeps_current) update(l, y, span, sums, state, r, r + plane, spikes, kind, 1, 0, 0);
    else if (plain && from_rest) update(l, y, span, sums, state, r, NULL, spikes, kind, 0, 1, 1);
    else if (plain) update(l, y, span, sums, state, r, NULL, spikes, kind, 0, 1, 0);
    else update(l, y, span, sums, state, r, NULL, spikes, kind, 0, 0, 0);
}

/* The same for adaptive neurons, whose `w` is in the place of the synaptic current. */
INLINE void update_adaptive(const Layer *l, int y, Span span, const Sum *restrict sums,
                            int32_t *restrict v, int32_t *restrict w, uint8_t *restrict spikes) {
    const long row = (long)l->shape.width * l->shape.channels;
    const int32_t *restrict bias = l->bias, *restrict c = l->constants + y * l->constants_stride;
    const int plain = 0;
    for (long i = span.start; i < span.stop; i++) {
        const int32_t u = charged_against(v[i], w[i], sums[i] + bias[i], CONSTANT(KEEP));
        const int32_t fires = u > CONSTANT(THRESHOLD), jump = CONSTANT(JUMP) & -fires;
        v[i] = adaptive_saturated(u) & (fires - 1);
        w[i] = adapted(w[i], CONSTANT(CURRENT_KEEP), v[i], CONSTANT(COUPLING), jump);
        spikes[i] = fires;
    }
}

/* Inlining this function would double the compile time. */
NOINLINE void fire(const Layer *l, int y, Span span, const Sum *sums, int32_t *state, long plane,
                   void *output, long at, int from_rest) {
    uint8_t *spikes = (uint8_t *)output + at;
    switch (l->kind) {
    case HARD: update_kind(l, y, span, sums, state, plane, spikes, from_rest, HARD); break;
    case SUBTRACT: update_kind(l, y, span, sums, state, plane, spikes, from_rest, SUBTRACT); break;
    case SOFT: update_kind(l, y, span, sums, state, plane, spikes, from_rest, SOFT); break;
    case ATRLIF: update_kind(l, y, span, sums, state, plane, spikes, from_rest, ATRLIF); break;
    case ADAPTIVE: update_adaptive(l, y, span, sums, state, state + 2 * plane, spikes); break;
    case READOUT:
        update_kind(l, y, span, sums, state, plane, NULL, 0, READOUT);
        memcpy((int32_t *)output + at, state, sizeof(int32_t) * l->shape.width * l->shape.channels);
    }
}

INLINE long most_events(const Synapses *s) {
    return (long)s->units * s->source.height * s->source.width + SPARE;
}

/* The number of 32-bit words that list one frame's events. */
static long words_for(const Synapses *s) {
    return s->weight ? (1 + s->in_quads) * most_events(s) + s->source.height * s->source.width + 1 : 0;
}

/* Fills `events`, `[synapses, steps]`, for sample `n`. Their lists are put in `words`. */
static void list_sample(const Layer *l, const Input *inputs, long n, int steps, Events *events,
                        int32_t *words) {
    for (int k = 0; k < l->count; k++, events += steps) {
        const Synapses *s = l->synapses + k;
        const long size = size_of(s->source), bytes = s->is_residual ? 4 * size : size;
        const long frames = inputs[k].frames;
        for (int t = 0; t < frames; t++, words += words_for(s)) {
            events[t].values = inputs[k].values + (n * frames + t) * bytes;
            if (!s->weight) continue;
            events[t].active = words, events[t].quads = words + most_events(s);
            events[t].first = words + (1 + s->in_quads) * most_events(s);
#if HAS_AVX512
            if (s->in_quads) list_quads(s->source, events + t);
#else
            if (s->graded) list_events(s->source, events + t, 1);
#endif
            else list_events(s->source, events + t, 0);
        }
        for (int t = frames; t < steps; t++) events[t] = events[0];
    }
}

/* Runs all steps of row `y` of one sample. `events` and `rings` hold `frames` frames, and a single
 * frame serves every step. `at` is the offset of the row's first output. */
INLINE void run_row(const Layer *l, int y, const Events *events, Ring rings, int frames, int steps,
                    int32_t *state, long plane, void *output, long at, int from_rest) {
    const long row = (long)l->shape.width * l->shape.channels;
    Span due = {0, row};
    for (int t = 0; t < steps; t++, at += size_of(l->shape)) {
        const Ring ring = ring_of(rings, LEAST(t, frames - 1));
        for (long k = 0; k < l->count && t < frames; k++)
            add_input(l->synapses + k, events + k * steps + t, l->shape, y, &rings, t);
        uint8_t *spikes = (uint8_t *)output + at;
        if (l->rests) memset(spikes, 0, row);
        due = joined(due, *reach_of(ring, y));
        if (due.stop) fire(l, y, due, sums_of(ring, y), state, plane, output, at, from_rest && !t);
        if (l->rests && !memchr(spikes, l->max_spikes, row)) due = EMPTY;
        if (frames > 1 || t == steps - 1) clear_row(ring, y);
    }
}

/* Starts on a cache line, so that vectors don't straddle two. */
static void *allocate(size_t bytes) { return aligned_alloc(64, (bytes + 63) / 64 * 64); }

/* `state` may be NULL, to start at rest. Returns nonzero when out of memory. */
int run_layer(const Layer *l, const Input *inputs, long samples, int steps, int32_t *state,
              void *output) {
    const long row = (long)l->shape.width * l->shape.channels, neurons = size_of(l->shape);
    const int planes = l->keeps_current ? 3 : 2;
    const int used = l->keeps_current ? 3 : 1 + (l->kind == ATRLIF);
    long words = 0, frames = 1, rows = 1;
    for (int k = 0; k < l->count; k++) {
        words += inputs[k].frames * words_for(l->synapses + k);
        frames = MOST(frames, inputs[k].frames);
        while (rows < LEAST(rows_reached(l->synapses + k), l->shape.height)) rows *= 2;
    }
    Events *events = malloc(sizeof(Events) * l->count * steps);
    int32_t *scratch = allocate(sizeof(int32_t) * (planes * row + words));
    const long apart = row + 2 * LANES, all = frames * rows;
    const Ring rings = {allocate(all * apart * sizeof(Sum)), malloc(all * sizeof(Span)), rows, apart};
    const int failed = !events || !scratch || !rings.sums || !rings.reached;
    if (!failed) memset(rings.sums, 0, all * apart * sizeof(Sum));
    for (long i = 0; i < all && !failed; i++) rings.reached[i] = EMPTY;

    for (long n = 0; n < samples && !failed; n++) {
        list_sample(l, inputs, n, steps, events, scratch + planes * row);
        for (int y = 0; y < l->shape.height; y++) {
            int32_t *kept = state ? state + n * planes * neurons + y * row : scratch;
            if (!state) memset(scratch, 0, sizeof(int32_t) * used * row);
            run_row(l, y, events, rings, frames, steps, kept, state ? neurons : row, output,
                    n * steps * neurons + y * row, !state);
        }
    }
    free(events), free(scratch), free(rings.sums), free(rings.reached);
    return failed;
}

/* A layer in a chain. Activations lie in numbered slots, and the chain's input is in slot −1. */
typedef struct {
    __typeof__(run_layer) *run; /* of this build, or of the one with WIDE */
    const Layer *layer;
    const int32_t *sources; /* each synapse's slot */
    int slot;               /* the last layer writes the chain's output instead */
} Link;

typedef struct {
    const Link *links;
    long input_bytes, slot_bytes, output_bytes; /* for one frame */
    int count, slots, most_sources;
} Chain;

/* Samples that pass a chain together. They share the cached weights, and their slots fit the cache. */
#define TOGETHER 4

/* Runs layers from rest, and keeps only the last one's output. Returns nonzero when out of memory. */
int run_chain(const Chain *c, const uint8_t *input, int frames, long samples, int steps, uint8_t *output) {
    const long apart = (LEAST(samples, TOGETHER) * steps * c->slot_bytes + 63) / 64 * 64;
    uint8_t *slots = allocate(c->slots * apart);
    Input *inputs = malloc(sizeof(Input) * c->most_sources);
    int failed = !slots || !inputs;
    for (long n = 0; n < samples; n += TOGETHER)
        for (int i = 0; i < c->count && !failed; i++) {
            const Link link = c->links[i];
            for (int k = 0; k < link.layer->count; k++)
                inputs[k] = link.sources[k] < 0 ? (Input){input + n * frames * c->input_bytes, frames}
                                                : (Input){slots + link.sources[k] * apart, steps};
            uint8_t *to = slots + link.slot * apart;
            if (i == c->count - 1) to = output + n * steps * c->output_bytes;
            failed = link.run(link.layer, inputs, LEAST(samples - n, TOGETHER), steps, NULL, to);
        }
    free(slots), free(inputs);
    return failed;
}

typedef struct {
    Shape source, shape;
    Window window;
    int is_max;
} Pool;

INLINE uint8_t saturating_add(uint8_t count, uint8_t more) {
    const uint8_t headroom = UINT8_MAX - count;
    return count + LEAST(more, headroom);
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
                        output[c] = is_max ? MOST(output[c], values[c])
                                           : saturating_add(output[c], values[c]);
                }
        }
}

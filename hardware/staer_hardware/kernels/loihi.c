/* A layer of Lava's fixed-point neurons, driven by events: silent inputs cost nothing.
 *
 * A step's inputs are first listed by position, channels last. The inputs under one row of a
 * kernel are then one run of that list, and each adds a row of weights to sums held in
 * registers. Sums are 16 bits wide, which the graph's ranges guarantee to be enough.
 */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#ifdef __AVX512F__
#include <immintrin.h>
#define LANES 32
#elif defined __AVX2__
#define LANES 16
#else
#define LANES 8
#endif

#define INLINE static inline __attribute__((always_inline))
#define MAX_STATE ((1 << 23) - 1)

typedef int16_t Sums __attribute__((vector_size(2 * LANES), aligned(2)));

typedef struct {
    const int16_t *weight; /* [size, size, channels, padded]; NULL for an identity shortcut */
    const uint8_t *input;  /* [samples, frames, height, width, channels] */
    int frames, height, width, channels, size, stride, gain, graded;
} Synapses;

typedef struct {
    Synapses synapses[2];
    const int32_t *bias;
    int count, height, width, channels, padded, steps, keep, threshold, soft;
} Layer;

typedef struct {
    const uint8_t *values;
    int32_t *active; /* the offsets of the values that aren't zero */
    int32_t *first;  /* for each position, where its part of `active` starts */
} Events;

static void list_events(const Synapses *s, const uint8_t *values, Events *events) {
    const int positions = s->height * s->width, channels = s->channels;
    int32_t *restrict active = events->active, *restrict first = events->first, n = 0;
    events->values = values;
    for (int p = 0; p < positions; p++) {
        int i = p * channels, end = i + channels;
        first[p] = n;
#ifdef __AVX512F__
        const __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
        for (; i + 16 <= end; i += 16) {
            __m512i x = _mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)(values + i)));
            __mmask16 set = _mm512_test_epi32_mask(x, x);
            __m512i offsets = _mm512_add_epi32(lanes, _mm512_set1_epi32(i));
            _mm512_storeu_si512(active + n, _mm512_mask_compress_epi32(offsets, set, offsets));
            n += __builtin_popcount(set);
        }
#endif
        for (; i < end; i++) active[n] = i, n += values[i] != 0;
    }
    first[positions] = n;
}

/* `vectors` and `graded` are constants wherever this is inlined. */
INLINE void gather(const Synapses *s, const Events *events, int y, int x, long padded, long from,
                   int16_t *sums, int vectors, int graded) {
    const int top = y * s->stride - s->size / 2, left = x * s->stride - s->size / 2;
    const int x0 = left < 0 ? 0 : left, x1 = left + s->size > s->width ? s->width : left + s->size;
    Sums total[4];
    for (int v = 0; v < vectors; v++) total[v] = ((Sums *)(sums + from))[v];
    for (int row = top < 0 ? 0 : top; row < top + s->size && row < s->height; row++) {
        const long origin = ((long)(row - top) * s->size - row * s->width - left) * s->channels;
        const int32_t *next = events->active + events->first[row * s->width + x0];
        const int32_t *end = events->active + events->first[row * s->width + x1];
        for (; next < end; next++) {
            const Sums *weights = (const Sums *)(s->weight + (origin + *next) * padded + from);
            for (int v = 0; v < vectors; v++)
                total[v] += graded ? weights[v] * (int16_t)events->values[*next] : weights[v];
        }
    }
    for (int v = 0; v < vectors; v++) ((Sums *)(sums + from))[v] = total[v];
}

INLINE void add_input(const Layer *l, const Synapses *s, const Events *events, int y, int x,
                      int16_t *restrict sums) {
    const long padded = l->padded;
    long from = 0;
    if (!s->weight) {
        const uint8_t *restrict values = events->values + ((long)y * s->width + x) * s->channels;
        for (int c = 0; c < s->channels; c++) sums[c] += s->gain * values[c];
    } else if (s->graded) {
        for (; from < l->channels; from += LANES) gather(s, events, y, x, padded, from, sums, 1, 1);
    } else {
        for (; from + 3 * LANES < l->channels; from += 4 * LANES) gather(s, events, y, x, padded, from, sums, 4, 0);
        for (; from + LANES < l->channels; from += 2 * LANES) gather(s, events, y, x, padded, from, sums, 2, 0);
        for (; from < l->channels; from += LANES) gather(s, events, y, x, padded, from, sums, 1, 0);
    }
}

/* One step of a row of neurons. `v·keep/4096` is split so that it stays within 32 bits. */
static void fire(const Layer *l, long count, const int16_t *restrict sums, int32_t *restrict v,
                 int32_t *restrict r, uint8_t *restrict spikes) {
    const int32_t keep = l->keep, threshold = 64 * l->threshold, *restrict bias = l->bias;
    if (l->soft) {
        for (long i = 0; i < count; i++) {
            const int32_t now = v[i] / 2 + 64 * (sums[i] + bias[i]), owed = r[i] >> 1;
            const int fired = now - owed >= threshold;
            v[i] = now, r[i] = owed + (fired ? 2 * threshold : 0), spikes[i] = fired;
        }
        return;
    }
    for (long i = 0; i < count; i++) {
        const int32_t size = abs(v[i]), kept = (size >> 12) * keep + ((size & 4095) * keep >> 12);
        int32_t now = (v[i] < 0 ? -kept : kept) + 64 * (sums[i] + bias[i]);
        now = now < -MAX_STATE ? -MAX_STATE : now;
        v[i] = now > threshold ? 0 : now, spikes[i] = now > threshold;
    }
}

/* `bias` is repeated along a row. `state` may be NULL. Returns nonzero when out of memory. */
int run_layer(const Layer *l, long samples, int32_t *state, uint8_t *spikes) {
    const long row = (long)l->width * l->channels, neurons = row * l->height;
    long words = 2 * row + (row + l->padded) / 2 + 1, sizes[2];
    for (int k = 0; k < l->count; k++) {
        const Synapses *s = l->synapses + k;
        sizes[k] = (long)s->height * s->width * s->channels;
        if (s->weight) words += s->frames * (sizes[k] + 16 + s->height * s->width + 1);
    }
    int32_t *scratch = malloc(sizeof(int32_t) * words);
    if (!scratch) return 1;
    int16_t *sums = (int16_t *)(scratch + 2 * row);
    Events events[2][l->steps];
    const int is_static = l->count == 1 && l->synapses[0].frames == 1;

    for (long n = 0; n < samples; n++) {
        int32_t *spare = scratch + 2 * row + (row + l->padded) / 2 + 1;
        for (int k = 0; k < l->count; k++) {
            const Synapses *s = l->synapses + k;
            for (int t = 0; t < s->frames; t++) {
                Events *e = &events[k][t];
                e->values = s->input + (n * s->frames + t) * sizes[k];
                if (!s->weight) continue;
                e->active = spare, e->first = spare + sizes[k] + 16;
                spare = e->first + s->height * s->width + 1;
                list_events(s, e->values, e);
            }
        }
        for (int y = 0; y < l->height; y++) {
            int32_t *v = state ? state + 2 * n * neurons + y * row : scratch;
            int32_t *r = state ? v + neurons : scratch + row;
            if (!state) memset(scratch, 0, (l->soft ? 2 : 1) * row * sizeof(int32_t));
            for (int t = 0; t < l->steps; t++) {
                if (t == 0 || !is_static) {
                    memset(sums, 0, (row + l->padded) * sizeof(int16_t));
                    /* Vectors reach past a position's channels, where the weights are zero. */
                    for (int k = 0; k < l->count; k++) {
                        const Synapses *s = l->synapses + k;
                        for (int x = 0; x < l->width; x++)
                            add_input(l, s, &events[k][t % s->frames], y, x, sums + x * l->channels);
                    }
                }
                fire(l, row, sums, v, r, spikes + (n * l->steps + t) * neurons + y * row);
            }
        }
    }
    free(scratch);
    return 0;
}

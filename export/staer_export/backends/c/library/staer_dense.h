/* Sums the synapses of a dense layer that reads a vector, and of the head, in plain registers.
 *
 * The inputs that aren't zero are listed once. A few outputs at a time then pass over that list,
 * and their sums stay in registers until it ends. A pass may read weights beyond the last output.
 */
#ifndef STAER_DENSE_H
#define STAER_DENSE_H

#include "staer_network.h"

#define MAX_EVENTS 48 /* listed at once, on the stack; the sums below have room for 256 */
#define MAX_PASS 16   /* the most outputs of a pass */

typedef struct {
    int32_t row; /* where its weights start, in bytes */
    uint32_t count;
} Event;

/* Lists the values that aren't zero from index `*next` on, until nearly MAX_EVENTS are found. */
NOINLINE Event *list_events(const Frames *f, const uint8_t *frame, int32_t *next, int32_t apart,
                            Event *events) {
    const int32_t channels = f->shape.channels;
    const uint8_t *counts = has_counts(f) ? frame + f->bit_bytes : NULL;
    const Event *const full = events + MAX_EVENTS - 16;
    int32_t at = *next;
    for (; at < channels && events <= full; at += 16)
        for (Bits bits = bits_at(frame, at, LEAST(at + 16, channels)); bits; bits &= bits - 1) {
            const int32_t i = at + lowest_bit(bits);
            *events++ = (Event){i * apart, counts ? counts[i] : 1u};
        }
    *next = at;
    return events;
}

/* Bytes 0 and 2 of the words are summed in the halves of `even`. `upper` sums bytes 1 to 3 as one
 * number, from which byte 2's sum is later taken out. */
typedef struct {
    uint32_t even, upper;
} FourSums;

INLINE void add_word(FourSums *s, const uint8_t *weights, int k) {
    const uint32_t four = (uint32_t)word_at(weights, k);
    s->even += four & 0x00ff00ff, s->upper += four >> 8;
}

/* A byte is half a weight plus 128, and `raised` is what those offsets have added to a sum. */
INLINE void store_four(FourSums s, int32_t raised, int32_t *sums) {
    const uint32_t odd = s.upper - (s.even >> 16 << 8);
    sums[0] += 2 * (int32_t)(s.even & 0xffff) - raised;
    sums[1] += 2 * (int32_t)(odd & 0xffff) - raised;
    sums[2] += 2 * (int32_t)(s.even >> 16) - raised;
    sums[3] += 2 * (int32_t)(odd >> 16) - raised;
}

/* One pass of sixteen outputs over spikes. */
NOINLINE void add_spikes(const Event *e, const Event *end, const uint8_t *weights, int32_t raised,
                         int32_t *sums) {
    FourSums a = {0, 0}, b = a, c = a, d = a;
    do {
        const uint8_t *w = weights + e->row;
        add_word(&a, w, 0), add_word(&b, w, 1), add_word(&c, w, 2), add_word(&d, w, 3);
    } while (++e < end);
    store_four(a, raised, sums), store_four(b, raised, sums + 4);
    store_four(c, raised, sums + 8), store_four(d, raised, sums + 12);
}

/* One multiplication serves a word's first and last bytes, whose sums lie 24 bits apart. */
INLINE uint64_t outer_bytes(uint32_t four, uint32_t count) {
    return (uint64_t)(four & 0xff0000ff) * count;
}

INLINE void store_two(uint64_t two, int32_t raised, int32_t *first, int32_t *last) {
    *first += 2 * (int32_t)(two & 0xffffff) - raised;
    *last += 2 * (int32_t)(two >> 24) - raised;
}

/* One pass of eight outputs over counts. Swapping a word's halves puts its inner bytes outside. */
NOINLINE void add_counts(const Event *e, const Event *end, const uint8_t *weights, int32_t raised,
                         int32_t *sums) {
    uint64_t a = 0, b = 0, c = 0, d = 0;
    do {
        const uint8_t *w = weights + e->row;
        uint32_t four = (uint32_t)word_at(w, 0);
        a += outer_bytes(four, e->count), b += outer_bytes(four << 16 | four >> 16, e->count);
        four = (uint32_t)word_at(w, 1);
        c += outer_bytes(four, e->count), d += outer_bytes(four << 16 | four >> 16, e->count);
    } while (++e < end);
    store_two(a, raised, sums, sums + 3), store_two(b, raised, sums + 2, sums + 1);
    store_two(c, raised, sums + 4, sums + 7), store_two(d, raised, sums + 6, sums + 5);
}

INLINE int is_vector(const Frames *f) { return f->shape.height * f->shape.width == 1; }

INLINE int is_dense(const Input *in) {
    return is_vector(in->source) && in->groups == 1 && !in->window.top && !in->window.left;
}

NOINLINE void add_dense(const Frames *f, const uint8_t *frame, const uint8_t *weights,
                        int32_t outputs, int32_t *sums) {
    const int32_t pass = has_counts(f) ? 8 : 16;
    Event events[MAX_EVENTS];
    for (int32_t next = 0; next < f->shape.channels;) {
        const Event *end = list_events(f, frame, &next, outputs, events);
        int32_t raised = 0, k = 0;
        if (end == events) return;
        for (const Event *e = events; e < end; e++) raised += 256 * (int32_t)e->count;
        for (; k + pass <= outputs; k += pass)
            (pass == 8 ? add_counts : add_spikes)(events, end, weights + k, raised, sums + k);
        if (k == outputs) continue;
        int32_t last[MAX_PASS] = {0};
        (pass == 8 ? add_counts : add_spikes)(events, end, weights + k, raised, last);
        for (int32_t i = 0; k + i < outputs; i++) sums[k + i] += last[i];
    }
}

INLINE int32_t half_word_at(const uint8_t *halves, int32_t index) {
    int16_t half;
    memcpy(&half, halves + 2 * index, 2);
    return half;
}

/* One pass of eight classes over spikes. It fills `sums`. */
NOINLINE void sum_classes(const Event *e, const Event *end, const uint8_t *weights, int32_t *sums) {
    int32_t s0 = 0, s1 = 0, s2 = 0, s3 = 0, s4 = 0, s5 = 0, s6 = 0, s7 = 0;
    do {
        const uint8_t *w = weights + e->row;
        s0 += half_word_at(w, 0), s1 += half_word_at(w, 1), s2 += half_word_at(w, 2);
        s3 += half_word_at(w, 3), s4 += half_word_at(w, 4), s5 += half_word_at(w, 5);
        s6 += half_word_at(w, 6), s7 += half_word_at(w, 7);
    } while (++e < end);
    sums[0] = s0, sums[1] = s1, sums[2] = s2, sums[3] = s3;
    sums[4] = s4, sums[5] = s5, sums[6] = s6, sums[7] = s7;
}

/* Adds to the logits the head's weights for a vector of spikes. */
NOINLINE void add_to_logits(const Frames *f, const uint8_t *frame, const uint8_t *weights,
                            int32_t classes, int64_t *logits) {
    Event events[MAX_EVENTS];
    for (int32_t next = 0; next < f->shape.channels;) {
        const Event *end = list_events(f, frame, &next, 2 * classes, events);
        for (int32_t k = 0; k < classes && end > events; k += 8) {
            int32_t sums[8];
            sum_classes(events, end, weights + 2 * k, sums);
            for (int32_t i = 0; i < LEAST(8, classes - k); i++) logits[k + i] += sums[i];
        }
    }
}

#endif

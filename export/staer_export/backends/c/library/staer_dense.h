/* Sums the synapses of a dense layer that reads a vector, and of the head, in plain registers.
 *
 * The inputs that aren't zero are listed once. A few outputs at a time then pass over that list,
 * and their sums stay in registers until it ends. A pass may read weights beyond the last output.
 */
#ifndef STAER_DENSE_H
#define STAER_DENSE_H

#include "staer_network.h"

#define MAX_EVENTS 64 /* listed at once, on the stack; the sums below have room for 256 */

typedef struct {
    int32_t row; /* where its weights start, in bytes */
    uint32_t count;
} Event;

typedef struct {
    const Event *end;
    int32_t next;   /* the index of the first value that has not been listed */
    int32_t raised; /* a byte is half a weight plus 128, and those offsets add this to each sum */
    Event events[MAX_EVENTS];
} Events;

/* Lists the next values that aren't zero, whose weights lie `apart`. Returns 0 if none is left. */
NOINLINE int list_events(const Frames *f, const uint8_t *frame, int32_t apart, Events *list) {
    const int32_t channels = f->shape.channels;
    Event *const first = list->events, *e = first;
    int32_t i = list->next, total = 0;
    if (has_counts(f)) {
        for (frame += f->bit_bytes; i < channels && e < first + MAX_EVENTS; i++)
            if (frame[i]) total += frame[i], *e++ = (Event){i * apart, frame[i]};
    } else {
        for (; i < channels && e <= first + MAX_EVENTS - 32; i += 32) {
            uint32_t bits = (uint32_t)word_at(frame, i >> 5);
            if (channels - i < 32) bits &= (UINT32_C(1) << (channels - i)) - 1;
            for (; bits; bits &= bits - 1) *e++ = (Event){(i + lowest_bit(bits)) * apart, 1};
        }
        total = (int32_t)(e - first);
    }
    list->end = e, list->next = i, list->raised = 256 * total;
    return e > first;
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

INLINE void store_four(FourSums s, int32_t raised, int32_t *sums) {
    const uint32_t odd = s.upper - (s.even >> 16 << 8);
    sums[0] += 2 * (int32_t)(s.even & 0xffff) - raised;
    sums[1] += 2 * (int32_t)(odd & 0xffff) - raised;
    sums[2] += 2 * (int32_t)(s.even >> 16) - raised;
    sums[3] += 2 * (int32_t)(odd >> 16) - raised;
}

/* One pass of sixteen outputs over spikes. */
NOINLINE void add_spikes(const Events *list, const uint8_t *weights, int32_t *sums) {
    const Event *e = list->events, *const end = list->end;
    const int32_t raised = list->raised;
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
NOINLINE void add_counts(const Events *list, const uint8_t *weights, int32_t *sums) {
    const Event *e = list->events, *const end = list->end;
    const int32_t raised = list->raised;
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
    void (*const add)(const Events *, const uint8_t *, int32_t *) =
        has_counts(f) ? add_counts : add_spikes;
    const int32_t pass = has_counts(f) ? 8 : 16;
    Events list;
    for (list.next = 0; list_events(f, frame, outputs, &list);) {
        int32_t k = 0;
        for (; k + pass <= outputs; k += pass) add(&list, weights + k, sums + k);
        if (k == outputs) continue;
        int32_t last[16] = {0};
        add(&list, weights + k, last);
        for (int32_t i = 0; k + i < outputs; i++) sums[k + i] += last[i];
    }
}

INLINE int32_t half_word_at(const uint8_t *halves, int32_t index) {
    int16_t half;
    memcpy(&half, halves + 2 * index, 2);
    return half;
}

/* One pass of eight classes over spikes. It fills `sums`. */
NOINLINE void sum_classes(const Events *list, const uint8_t *weights, int32_t *sums) {
    const Event *e = list->events, *const end = list->end;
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
    Events list;
    for (list.next = 0; list_events(f, frame, 2 * classes, &list);)
        for (int32_t k = 0; k < classes; k += 8) {
            int32_t sums[8];
            sum_classes(&list, weights + 2 * k, sums);
            for (int32_t i = 0; i < LEAST(8, classes - k); i++) logits[k + i] += sums[i];
        }
}

#endif

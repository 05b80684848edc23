/* Sums the synapses of a column of neurons in one step. Each spike adds a row of weights.
 *
 * The part of a source's row under the column's windows is one run of bits. It feeds several
 * vertically adjacent positions, and is read once for all of them. Weights are stored to match:
 * [columns][the source's channels][rows, from the last][one group's outputs].
 */
#ifndef STAER_SYNAPSES_H
#define STAER_SYNAPSES_H

#include "staer_lanes.h"
#include "staer_network.h"

typedef struct {
    const uint8_t *bits, *counts; /* the source's row; spikes have no counts */
    int32_t start, stop;
    int32_t origin, apart; /* value i's weights start at (i - origin) * apart */
} Run;

/* One weight at a time, in 32 bits. Each spike reaches only its own group's sums. */
NOINLINE void add_slowly(const Input *in, const Run *run, const uint8_t *weights, int32_t length,
                         int32_t *restrict sums) {
    const int32_t channels = in->source->shape.channels, inputs = channels / in->groups;
    EACH_NONZERO(i, run->bits, run->start, run->stop) {
        const uint8_t *w = weights + (i - run->origin) * run->apart;
        const int32_t count = run->counts ? run->counts[i] : 1;
        int32_t *group = sums + i % channels / inputs * length;
        for (int32_t k = 0; k < length; k++) group[k] += weight_of(w[k]) * count;
    }
}

/* Adds a run's weights to lanes, and counts its spikes. `sets` and `is_counted` are constants. */
INLINE uint32_t gather(const Run *run, const uint8_t *weights, Lanes *lanes, int sets,
                       int is_counted) {
    uint32_t spikes = 0;
    for (int32_t at = run->start; at < run->stop; at += BITS_AT_ONCE) {
        const uint8_t *first = weights + (at - run->origin) * run->apart;
        for (Bits bits = bits_at(run->bits, at, run->stop); bits; bits &= bits - 1) {
            const int32_t i = lowest_bit(bits);
            const uint32_t count = is_counted ? run->counts[at + i] : 1;
            const uint8_t *w = first + i * run->apart;
            for (int k = 0; k < sets; k++) add_to_lanes(lanes + k, w + k * LANES, count);
            spikes += count;
        }
    }
    return spikes;
}

/* Returns how many sums it has covered. Lanes past `length` read further weights, and are
 * unused. */
INLINE int32_t add_sets(const Input *in, const Run *run, const uint8_t *weights, int32_t length,
                        int32_t *sums, int is_wide, int sets) {
    Lanes lanes[MAX_SETS];
    memset(lanes, 0, sizeof lanes);
    const uint32_t spikes = run->counts ? gather(run, weights, lanes, sets, 1)
                                        : gather(run, weights, lanes, sets, 0);
    if (is_wide && spikes > SAFE_SPIKES) {
        add_slowly(in, run, weights, length, sums);
        return length;
    }
    for (int k = 0; k < sets; k++, length -= LANES, sums += LANES) {
        if (length >= LANES) {
            empty_lanes(lanes + k, spikes, sums);
        } else if (length > 0) {
            int32_t last[LANES] = {0};
            empty_lanes(lanes + k, spikes, last);
            for (int32_t i = 0; i < length; i++) sums[i] += last[i];
        }
    }
    return sets * LANES;
}

INLINE void add_span(const Input *in, const Run *run, const uint8_t *weights, int32_t length,
                     int32_t *sums, int is_wide) {
    for (int32_t done; length > 0; length -= done, weights += done, sums += done) {
        if (MAX_SETS == 1 || length <= LANES)
            done = add_sets(in, run, weights, length, sums, is_wide, 1);
        else if (length <= MAX_SETS / 2 * LANES)
            done = add_sets(in, run, weights, length, sums, is_wide, MAX_SETS / 2);
        else
            done = add_sets(in, run, weights, length, sums, is_wide, MAX_SETS);
    }
}

/* Adds one input's convolution to column `x`, and marks the positions that it reaches as due. */
NOINLINE void convolve(const Input *in, const uint8_t *frame, int32_t x, const uint8_t *weights,
                       int is_wide, Shape shape, int32_t *sums, uint8_t *is_due) {
    const Frames f = *in->source;
    const Window w = in->window;
    const Patch p = patch_at(&w, &f.shape, 0, x);
    const int32_t outputs = shape.channels / in->groups, channels = f.shape.channels;
    const int is_gapless = w.down == 1 && in->groups == 1;
    Run run = {frame, NULL, p.x0 * channels, p.x1 * channels, p.left * channels, w.rows * outputs};
    int32_t lowest = 0; /* the last position whose window starts at or above this row */
    for (int32_t at = w.top; at < w.top + f.shape.height; at++, run.bits += f.row_bytes) {
        if (is_silent(run.bits, run.start, run.stop)) continue;
        if (has_counts(&f)) run.counts = run.bits + f.bit_bytes;
        while (lowest < shape.height - 1 && at - lowest * w.down >= w.down) lowest++;
        for (int32_t y = lowest, tap = at - y * w.down; y >= 0 && tap < w.rows;) {
            const int32_t count = is_gapless ? LEAST(y + 1, w.rows - tap) : 1;
            const uint8_t *first = weights + (w.rows - tap - count) * outputs;
            y -= count, tap += count * w.down;
            int32_t *to = sums + (y + 1) * shape.channels;
            if (in->groups > 1) add_slowly(in, &run, first, outputs, to);
            else add_span(in, &run, first, count * outputs, to, is_wide);
            for (int32_t k = 1; is_due && k <= count; k++) is_due[y + k] = 1;
        }
    }
}

/* Adds a shortcut, which has one gain for each channel. */
NOINLINE void add_shortcut(const Frames *source, const uint8_t *row, int32_t x,
                           const uint8_t *gains, int32_t *restrict sums, uint8_t *is_due) {
    const Frames f = *source;
    const int32_t channels = f.shape.channels, start = x * channels;
    for (int32_t y = 0; y < f.shape.height; y++, row += f.row_bytes, sums += channels)
        EACH_NONZERO(i, row, start, start + channels) {
            const int32_t count = has_counts(&f) ? row[f.bit_bytes + i] : 1;
            sums[i - start] += weight_of(gains[i - start]) * count;
            if (is_due) is_due[y] = 1;
        }
}

/* Adds a residual node's potentials, which are in 64ths of a weight at this layer's scale. */
NOINLINE void add_residual(const Frames *source, const uint8_t *row, int32_t x,
                           int32_t *restrict sums, uint8_t *is_due) {
    const Frames f = *source;
    const int32_t channels = f.shape.channels;
    for (int32_t y = 0; y < f.shape.height; y++, row += f.row_bytes, sums += channels) {
        for (int32_t c = 0; c < channels; c++) sums[c] += word_at(row, x * channels + c) / 64;
        if (is_due) is_due[y] = 1;
    }
}

#endif

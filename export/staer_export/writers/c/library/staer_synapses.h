/* What a row of neurons is sent in one step. Each spike adds a row of weights, and silence nothing.
 *
 * Weights are even, so a byte holds half of one. They are [rows][columns][the source's channels]
 * [one group's outputs], so that the bits under a row of a window count off their rows of weights.
 */
#ifndef STAER_SYNAPSES_H
#define STAER_SYNAPSES_H

#include "staer_network.h"

/* So many sums stay in registers. Most layers' fit 16 bits, of which a vector holds more. */
#if defined __SSE2__ || defined __ARM_NEON || defined __ARM_FEATURE_MVE
#define LANES 16
#define HAS_VECTORS 1
#else
#define LANES 8
#define HAS_VECTORS 0
#endif

/* Adds to `lanes` sums, or to as many as are `left`. The others read the weights that follow,
 * where the weights always have bytes to spare. The last three are constants. */
INLINE void gather(const Input *in, const uint8_t *frame, Patch p, const int8_t *weights,
                   int32_t outputs, int32_t *sums, int32_t left, int32_t lanes, int is_narrow,
                   int is_counted) {
    const Frames *f = in->source;
    const int32_t channels = f->shape.channels;
    int16_t narrow[2 * LANES] = {0};
    int32_t wide[LANES] = {0};
    for (int32_t y = p.y0; y < p.y1; y++) {
        const uint8_t *row = frame + y * f->row_bytes;
        const int32_t origin = ((y - p.top) * in->window.columns - p.left) * channels;
        EACH_SENT(i, row, p.x0 * channels, p.x1 * channels) {
            const int8_t *w = weights + (origin + i) * outputs;
            const int32_t count = is_counted ? row[f->bit_bytes + i] : 1;
            for (int32_t k = 0; k < lanes; k++) {
                if (is_narrow) narrow[k] = (int16_t)(narrow[k] + w[k] * count);
                else wide[k] += w[k] * count;
            }
        }
    }
    for (int32_t k = 0; k < lanes; k++)
        if (left >= lanes || k < left) sums[k] += 2 * (is_narrow ? narrow[k] : wide[k]);
}

INLINE void convolve(const Input *in, const uint8_t *frame, int32_t y, const int8_t *weights,
                     Shape to, int32_t *sums, int is_narrow, int is_counted) {
    for (int32_t x = 0; x < to.width; x++, sums += to.channels) {
        const Patch p = patch_at(&in->window, &in->source->shape, y, x);
        int32_t c = 0;
        for (; is_narrow && c + LANES < to.channels; c += 2 * LANES)
            gather(in, frame, p, weights + c, to.channels, sums + c, to.channels - c, 2 * LANES,
                   is_narrow, is_counted);
        for (; c < to.channels; c += LANES)
            gather(in, frame, p, weights + c, to.channels, sums + c, to.channels - c, LANES,
                   is_narrow, is_counted);
    }
}

/* Each spike reaches only its own group's neurons. */
static void convolve_groups(const Input *in, const uint8_t *frame, int32_t y,
                            const int8_t *weights, Shape to, int32_t *sums) {
    const Frames *f = in->source;
    const int32_t channels = f->shape.channels;
    const int32_t inputs = channels / in->groups, outputs = to.channels / in->groups;
    for (int32_t x = 0; x < to.width; x++, sums += to.channels) {
        const Patch p = patch_at(&in->window, &f->shape, y, x);
        for (int32_t at = p.y0; at < p.y1; at++) {
            const uint8_t *row = frame + at * f->row_bytes;
            const int32_t origin = ((at - p.top) * in->window.columns - p.left) * channels;
            EACH_SENT(i, row, p.x0 * channels, p.x1 * channels) {
                const int8_t *w = weights + (origin + i) * outputs;
                const int32_t twice = 2 * value_at(f, row, i);
                int32_t *group = sums + i % channels / inputs * outputs;
                for (int32_t k = 0; k < outputs; k++) group[k] += w[k] * twice;
            }
        }
    }
}

/* A shortcut, with a gain for each channel. */
static void pass_on(const Frames *f, const uint8_t *row, const int8_t *gains, int32_t *sums) {
    EACH_SENT(i, row, 0, row_length(f))
        sums[i] += 2 * gains[i % f->shape.channels] * value_at(f, row, i);
}

/* Whether anything was sent to row `y`. */
static int reaches(const Input *in, const uint8_t *frame, int32_t y) {
    const Patch p = patch_at(&in->window, &in->source->shape, y, 0);
    for (int32_t at = p.y0; at < p.y1; at++)
        if (!is_silent(in->source, frame + at * in->source->row_bytes)) return 1;
    return 0;
}

static void add_input(const Input *in, const uint8_t *frame, int32_t y, const int8_t *weights,
                      int is_wide, Shape to, int32_t *sums) {
    const int is_narrow = HAS_VECTORS && !is_wide, is_counted = has_counts(in->source);
    if (!in->groups) pass_on(in->source, frame + y * in->source->row_bytes, weights, sums);
    else if (in->groups > 1) convolve_groups(in, frame, y, weights, to, sums);
    else if (is_narrow && is_counted) convolve(in, frame, y, weights, to, sums, 1, 1);
    else if (is_narrow) convolve(in, frame, y, weights, to, sums, 1, 0);
    else if (is_counted) convolve(in, frame, y, weights, to, sums, 0, 1);
    else convolve(in, frame, y, weights, to, sums, 0, 0);
}

#endif

/* The input gradient of any convolution, as one matrix product and a sum over taps ("col2im").
 *
 * The product gives what each position of the result sends back through each tap. Each position of
 * the input then adds up the taps that reach it. With a stride, no zeros are multiplied.
 */
#include "convolution.h"
#include "matrices.h"

#define BAND 200 /* positions whose taps stay in the L2 cache */

/* Copies the job's weights to `[tap, input panel, output or pair of outputs, input]`. */
INLINE void read_weights(const Convolution *c, Job job, const float *weight, int in_pairs, float *panels) {
    const long inputs = c->result.channels, taps = c->rows * c->columns, next = taps * inputs;
    for (long tap = 0; tap < taps; tap++)
        for (long input = job.first; input < job.first + job.count; input += PANEL)
            for (long output = 0; output < c->source.channels; output += 1 + in_pairs)
                UNROLLED (int i = 0; i < PANEL; i += LANES, panels += LANES) {
                    const float *own = weight + output * next + tap * inputs + input + i;
                    AT(panels) = in_pairs ? paired(AT(own), AT(own + next)) : AT(own);
                }
}

/* Writes row `y` of a frame of the input gradient. `sent` starts at row `first` of that frame's result. */
INLINE void add_taps(const Convolution *c, Job job, const float *sent, long first, long y, float *sums,
                     void *d_source, long at) {
    const long width = c->result.width, size = c->rows * c->columns * job.count;
    memset(sums, 0, sizeof(float) * width * job.count);
    for (long row = (y + c->top) % c->down; row < c->rows; row += c->down) {
        const long from = (y + c->top - row) / c->down;
        for (long column = 0; column < c->columns && from >= 0 && from < c->source.height; column++) {
            const float *own = sent + (from - first) * c->source.width * size + (row * c->columns + column) * job.count;
            for (long k = 0, x = column - c->left; k < c->source.width && x < width; k++, x += c->across, own += size)
                for (long i = 0; i < job.count && x >= 0; i += LANES) AT(sums + x * job.count + i) += AT(own + i);
        }
    }
    const long inputs = c->result.channels, bf16 = c->is_bf16;
    for (long x = 0; x < width; x++, at += inputs)
        for (long i = 0; i < job.count; i += LANES) store(d_source, at + i, AT(sums + x * job.count + i), bf16);
}

INLINE int send_back(const Convolution *c, Job job, const void *d_result, const float *weight,
                     void *d_source, int in_pairs) {
    const long height = c->source.height, width = c->source.width, outputs = c->source.channels;
    const long depth = outputs >> in_pairs, size = c->rows * c->columns * job.count;
    const long reach = groups_of(c->rows, c->down), fit = BAND / width; /* in rows of the result */
    const long most = fit >= height ? fit - fit % height : fit > 4 * reach ? fit : 4 * reach;
    float *panels = new_floats(depth * size + most * width * (size + outputs) + c->result.width * job.count);
    if (!panels) return 1;
    float *sent = panels + depth * size, *widened = sent + most * width * size, *sums = widened + most * width * outputs;
    read_weights(c, job, weight, in_pairs, panels);

    const long rows = c->frames * c->result.height, end = rows * (job.part + 1) / c->parts;
    const long last = groups_of(end, c->result.height) * height;
    long first = 0, count = 0; /* the rows of the result, through all frames, that are in `sent` */
    for (long row = rows * job.part / c->parts; row < end; row++) {
        const long top = row / c->result.height * height, y = row % c->result.height;
        const long lowest = (y + c->top) / c->down, highest = lowest < reach ? 0 : lowest - reach + 1;
        if (top + LEAST(lowest, height - 1) >= first + count) {
            first = top + LEAST(highest, height - 1), count = LEAST(most, last - first);
            float *gradients = (float *)d_result + first * width * depth;
            if (c->is_bf16 && !in_pairs) {
                for (long i = 0; i < count * width * outputs; i += LANES)
                    AT(widened + i) = load(d_result, first * width * outputs + i, 1);
                gradients = widened;
            }
            multiply((Matrix){gradients, depth, 1}, (Matrix){panels, PANEL, depth * PANEL}, (Matrix){sent, size},
                     count * width, depth, size, in_pairs ? SETS_FROM_PAIRS : SETS);
        }
        add_taps(c, job, sent, first - top, y, sums, d_source, row * c->result.width * c->result.channels + job.first);
    }
    return free(panels), 0;
}

static int backward_job(const Convolution *c, Job job, const void *d_result, const void *weight, void *d_source) {
    if (USES_PAIRS && c->is_bf16) return send_back(c, job, d_result, weight, d_source, 1);
    return send_back(c, job, d_result, weight, d_source, 0);
}

/* `c` has the convolution's own window, but leads back: its source is the result's gradient. */
int input_gradient(const Convolution *c, const void *d_result, const void *weight, void *d_source) {
    return run_jobs(backward_job, c, d_result, weight, d_source);
}

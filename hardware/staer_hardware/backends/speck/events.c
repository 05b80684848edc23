/* Speck's cores without a clock: each event passes the whole chain before the next one enters. */

#include <stdint.h>

typedef struct {
    int32_t pool, source_rows, source_columns;
    int32_t channels, rows, columns;
    int32_t size, down, across, top, left;
    int32_t threshold, floor, resets_to_zero;
    const int16_t *weight; /* [inputs, size, size, channels] */
    int16_t *potential;    /* [rows, columns, channels] */
    int32_t *spikes;       /* spike counts, in the same layout */
} Core;

/* The first and the last output position whose kernel covers `place` in the padded source. */
static inline int first(int place, int size, int stride) {
    return place < size ? 0 : (place - size) / stride + 1;
}

static inline int last(int place, int positions, int stride) {
    return place / stride < positions ? place / stride : positions - 1;
}

/* Adds one event's weights to `count` neurons. Returns whether any has reached the threshold. */
static inline int integrate(int16_t *restrict potential, const int16_t *restrict weight, int count,
                            int floor, int threshold) {
    int reached = 0;
    for (int f = 0; f < count; f++) {
        int sum = potential[f] + weight[f];
        sum = sum < floor ? floor : sum > INT16_MAX ? INT16_MAX : sum;
        potential[f] = (int16_t)sum;
        reached |= sum >= threshold;
    }
    return reached;
}

static void send(const Core *core, const Core *end, int channel, int y, int x) {
    if (core == end) return;
    y /= core->pool, x /= core->pool;
    if (y >= core->source_rows || x >= core->source_columns) return; /* past the last whole pool */
    y += core->top, x += core->left;
    const int size = core->size, count = core->channels;
    const int last_row = last(y, core->rows, core->down);
    const int first_column = first(x, size, core->across);
    const int last_column = last(x, core->columns, core->across);
    for (int row = first(y, size, core->down); row <= last_row; row++) {
        for (int column = first_column; column <= last_column; column++) {
            int tap = (channel * size + y - row * core->down) * size + x - column * core->across;
            int place = (row * core->columns + column) * count;
            int16_t *potential = core->potential + place;
            if (!integrate(potential, core->weight + tap * count, count, core->floor,
                           core->threshold))
                continue;
            for (int f = 0; f < count; f++) {
                if (potential[f] < core->threshold) continue;
                /* An event causes at most one spike, however far the threshold is passed. */
                potential[f] = core->resets_to_zero ? 0 : potential[f] - core->threshold;
                core->spikes[place + f]++;
                send(core + 1, end, f, row, column);
            }
        }
    }
}

/* Runs `length` events. Each is an index into a flat [channels, rows, columns] input. */
void speck_play(const Core *cores, int count, const int32_t *events, int64_t length, int rows,
                int columns) {
    for (int64_t i = 0; i < length; i++) {
        int line = events[i] / columns;
        send(cores, cores + count, line / rows, line % rows, events[i] % columns);
    }
}

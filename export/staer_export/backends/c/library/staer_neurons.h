/* One step of a column of neurons. */
#ifndef STAER_NEURONS_H
#define STAER_NEURONS_H

#include "staer_blob.h"

/* The last two are there only in the layers that need them. */
typedef struct {
    int32_t *restrict v, *restrict owed, *restrict current;
} State;

/* Neurons that share their constants, in a loop that a compiler can make vectors of. Their sums
 * are too small to saturate. The last three are constants. */
INLINE void update_alike(const Layer *layer, State s, const int32_t *restrict sums,
                         uint8_t *restrict sent, int32_t count, int kind, int lasts, int halves) {
    const int32_t keep = word_at(layer->constants, KEEP);
    const int32_t current_keep = word_at(layer->constants, CURRENT_KEEP);
    const int32_t threshold = word_at(layer->constants, THRESHOLD);
    for (int32_t i = 0; i < count; i++) {
        int32_t current = 64 * sums[i];
        if (lasts) current = s.current[i] = saturated(current + leaked(s.current[i], current_keep));
        const int32_t v = s.v[i];
        const int32_t u = halves ? saturated(v / 2 + current) : charged(kind, v, current, keep);
        int32_t n = u > threshold;
        if (kind == ATRLIF) n = fires_on_credit(u, threshold, s.owed + i);
        s.v[i] = discharged(kind, u, n, n ? threshold : 0, keep, 0);
        sent[i] = (uint8_t)n;
    }
}

/* Any neurons of one position, from `first` on. Returns 0 if none fired. */
INLINE uint8_t update_position(const Node *node, const Layer *layer, const uint8_t *own, State s,
                               const int32_t *restrict sums, uint8_t *restrict sent, int32_t first,
                               int kind, int lasts, int leaks) {
    const int32_t stop = first + node->output->shape.channels, most = node->max_spikes;
    const int32_t apart = layer->count, next = layer->form == FOR_LAYER ? 0 : 4;
    int32_t any = 0;
#define OWN(name) word_at(own, name * apart)
    for (int32_t i = first; i < stop; i++, own += next) {
        const int32_t keep = leaks ? OWN(KEEP) : 4096, threshold = OWN(THRESHOLD);
        int32_t current = 64 * sums[i], n = 0;
        current = saturated(lasts ? current + leaked(s.current[i], OWN(CURRENT_KEEP)) : current);
        if (lasts) s.current[i] = current;
        const int32_t v = s.v[i];
        const int32_t u = leaks ? charged(kind, v, current, keep) : saturated(v + current);
        if (kind == ATRLIF) n = fires_on_credit(u, threshold, s.owed + i);
        else if (kind != READOUT && u >= threshold)
            n = most > 1 ? LEAST(u / threshold, most) : u > threshold;
        const int32_t left = discharged(kind, u, n, n * threshold, keep, OWN(RESET_TO));
        s.v[i] = MOST(left, OWN(FLOOR));
        sent[i] = (uint8_t)n, any |= n;
    }
    return (uint8_t)any;
}

/* In a layer that rests, a position is due if it is sent something, or fired in the step before. */
APART void update_each(const Node *node, const Layer *layer, int32_t x, State s,
                       const int32_t *sums, uint8_t *is_due, uint8_t *sent) {
    const Shape shape = node->output->shape;
    const int kind = node->kind, lasts = node->is_lasting;
    memset(sent, 0, (size_t)(shape.height * shape.channels));
    for (int32_t y = 0, i = 0; y < shape.height; y++, i += shape.channels) {
        const uint8_t *own = layer->constants;
        if (layer->form == BY_NEURON) own += 4 * (x * shape.height * shape.channels + i);
        if (!is_due)
            update_position(node, layer, own, s, sums, sent, i, kind, lasts, 1);
        else if (is_due[y] && kind == HARD)
            is_due[y] = update_position(node, layer, own, s, sums, sent, i, HARD, 0, 0);
        else if (is_due[y]) /* with no leak, a soft reset subtracts */
            is_due[y] = update_position(node, layer, own, s, sums, sent, i, SUBTRACT, 0, 0);
    }
}

APART void update_column(const Node *node, const Layer *layer, int32_t x, int32_t *state,
                         const int32_t *sums, uint8_t *is_due, uint8_t *sent) {
    const int32_t count = node->output->shape.height * node->output->shape.channels;
    const int kind = node->kind, lasts = node->is_lasting;
    const int halves = word_at(layer->constants, KEEP) == 2048;
    const State s = {state, state + count, state + (kind == ATRLIF ? 2 : 1) * count};
    if (layer->form != FOR_LAYER || is_due || kind == READOUT || (lasts && kind != HARD))
        update_each(node, layer, x, s, sums, is_due, sent);
    else if (lasts) update_alike(layer, s, sums, sent, count, HARD, 1, 0);
    else if (kind == HARD && halves) update_alike(layer, s, sums, sent, count, HARD, 0, 1);
    else if (kind == HARD) update_alike(layer, s, sums, sent, count, HARD, 0, 0);
    else if (kind == SOFT) update_alike(layer, s, sums, sent, count, SOFT, 0, 0);
    else if (kind == ATRLIF) update_alike(layer, s, sums, sent, count, ATRLIF, 0, 1);
    else update_alike(layer, s, sums, sent, count, SUBTRACT, 0, 0);
}

#endif

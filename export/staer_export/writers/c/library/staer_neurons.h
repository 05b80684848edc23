/* One step of a row of neurons. */
#ifndef STAER_NEURONS_H
#define STAER_NEURONS_H

#include "staer_blob.h"

/* A row's state. The last two are there only in the layers that need them. */
typedef struct {
    int32_t *restrict v, *restrict owed, *restrict current;
} State;

/* Returns how many spikes neuron `i` sends. `sum` is its bias and all its synapses. */
INLINE int32_t update(State s, int32_t i, int32_t sum, const int32_t *c, int32_t max_spikes,
                      int kind, int is_lasting) {
    int32_t current = 64 * sum, spikes = 0;
    if (is_lasting) current += leaked(s.current[i], c[CURRENT_KEEP]);
    current = saturated(current);
    if (is_lasting) s.current[i] = current;
    const int32_t u = charged(kind, s.v[i], current, c[KEEP]);
    if (kind == ATRLIF) spikes = fires_on_credit(u, c[THRESHOLD], s.owed + i);
    else if (kind != READOUT && max_spikes == 1) spikes = u > c[THRESHOLD];
    else if (kind != READOUT && u >= c[THRESHOLD]) spikes = LEAST(u / c[THRESHOLD], max_spikes);
    const int32_t v = discharged(kind, u, spikes, spikes * c[THRESHOLD], c[KEEP], c[RESET_TO]);
    s.v[i] = MOST(v, c[FLOOR]);
    return spikes;
}

INLINE void update_alike(const Layer *layer, State s, const int32_t *restrict sums,
                         uint8_t *restrict sent, int32_t count, int kind, int is_lasting) {
    const uint8_t *first = layer->constants[0];
    const int32_t c[CONSTANTS] = {word_at(first, KEEP), word_at(first, CURRENT_KEEP),
                                  word_at(first, THRESHOLD), INT32_MIN, 0};
    for (int32_t i = 0; i < count; i++)
        sent[i] = (uint8_t)update(s, i, sums[i], c, 1, kind, is_lasting);
}

static void update_each(const Node *node, const Layer *layer, int32_t y, State s,
                        const int32_t *restrict sums, uint8_t *restrict sent) {
    const int32_t channels = node->output->shape.channels, count = row_length(node->output);
    for (int32_t i = 0; i < count;)
        for (int32_t channel = 0; channel < channels; channel++, i++) {
            const int32_t place[] = {0, channel, y * count + i};
            int32_t c[CONSTANTS];
            for (int k = 0; k < CONSTANTS; k++)
                c[k] = word_at(layer->constants[k], place[layer->forms[k]]);
            sent[i] = (uint8_t)update(s, i, sums[i], c, node->max_spikes, node->kind,
                                      node->is_lasting);
        }
}

/* The commonest neurons have loops of their own, which a compiler can make vectors of. */
static void update_row(const Node *node, const Layer *layer, int32_t y, int32_t *state,
                       const int32_t *sums, uint8_t *sent) {
    const int32_t count = row_length(node->output);
    const int kind = node->kind, is_plain = layer->flags & IS_PLAIN, lasts = node->is_lasting;
    const State s = {state, state + count, state + (kind == ATRLIF ? 2 : 1) * count};
    if (is_plain && kind == HARD && lasts) update_alike(layer, s, sums, sent, count, HARD, 1);
    else if (!is_plain || lasts || kind == READOUT) update_each(node, layer, y, s, sums, sent);
    else if (kind == HARD) update_alike(layer, s, sums, sent, count, HARD, 0);
    else if (kind == SOFT) update_alike(layer, s, sums, sent, count, SOFT, 0);
    else if (kind == ATRLIF) update_alike(layer, s, sums, sent, count, ATRLIF, 0);
    else update_alike(layer, s, sums, sent, count, SUBTRACT, 0);
}

#endif

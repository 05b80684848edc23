/* The types of the tables that describe a network. Whatever training changes is in the weights. */
#ifndef STAER_NETWORK_H
#define STAER_NETWORK_H

#include "staer_frames.h"

/* What a node reads. With no groups, each value goes to the neuron in its own place. */
typedef struct {
    const Frames *source;
    Window window;
    int32_t groups, weight_bytes;
} Input;

enum { LAYER, SUM_POOL, MAX_POOL, FLATTEN };

/* Places are in the arena, in words. */
typedef struct {
    int operation;
    const Frames *output;
    const Input *inputs;
    int32_t input_count;
    /* A layer's. Its state is rows of potentials, of what is owed and of currents, as it needs. */
    int kind, is_lasting;
    int32_t max_spikes;
    int32_t sums, sent; /* a row of each */
    int32_t state, state_words;
} Node;

#endif

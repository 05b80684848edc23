/* The types of the tables that describe a network. Whatever training changes is in the weights. */
#ifndef STAER_NETWORK_H
#define STAER_NETWORK_H

#include "staer_frames.h"

/* One input of a node. In a layer, an input with 0 groups is a shortcut. */
typedef struct {
    const Frames *source;
    Window window;
    int32_t groups, weight_bytes;
} Input;

/* `scratch` and `state` are offsets into the arena, in words. */
typedef struct {
    int operation; /* from the enumeration in staer_nodes.h */
    const Frames *output;
    const Input *inputs;
    int32_t input_count;
    int32_t scratch; /* for one column of a layer, or one row of a pool */
    /* The rest is for layers. A column's state is its potentials, then any `owed` and currents. */
    int kind, has_current;
    int32_t max_spikes;
    int32_t state, state_words; /* 0 words for a residual, whose columns share one buffer */
} Node;

#endif

/* The types of the tables that describe a network. Whatever training changes is in the weights. */
#ifndef STAER_NETWORK_H
#define STAER_NETWORK_H

#include "staer_frames.h"

/* What a node reads. In a layer, an input with no groups is a shortcut. */
typedef struct {
    const Frames *source;
    Window window;
    int32_t groups, weight_bytes;
} Input;

/* Places are in the arena, in words. */
typedef struct {
    int operation; /* from the enumeration in staer_nodes.h */
    const Frames *output;
    const Input *inputs;
    int32_t input_count;
    int32_t scratch; /* for one column of a layer, or one row of a pool */
    /* A layer's. Its state is by column: potentials, what is owed and currents, as it needs. */
    int kind, is_lasting;
    int32_t max_spikes;
    int32_t state, state_words; /* no words in a stream, whose columns share one place */
} Node;

#endif

/* Runs the network layer by layer, as `compute` does, but in slices that each take a call.
 *
 * Each node has STAER_STEPS slices, and so has the head. A slice is as much work as one step of its
 * node, so it is only a part of one step of the network.
 */

#define SLICES ((NODE_COUNT + 1) * STAER_STEPS)

/* A column runs all its steps before the next column starts, so a slice may end inside a column. */
static void run_layer_slice(staer_net *net, const Node *node, int32_t part) {
    const int32_t width = node->output->shape.width;
    const uint8_t *next = net->weights + 4 * HEADER_WORDS;
    int32_t *state = net->arena + node->state;
    Layer layer;
    for (const Node *earlier = NODES; earlier < node; earlier++)
        if (earlier->operation == LAYER) next = read_layer(earlier, next, &layer);
    read_layer(node, next, &layer);
    for (int32_t i = part * width; i < (part + 1) * width; i++) {
        const int32_t x = i / STAER_STEPS, step = i % STAER_STEPS;
        if (!x) clear_frame(net->arena, node->output, step);
        if (!step) memset(state, 0, 4 * (size_t)node->state_words);
        run_column(net->arena, node, &layer, x, step, state);
    }
}

/* All the sample's steps must have ended. Call this with each slice from 0 to SLICES - 1. */
static void run_slice(staer_net *net, int32_t slice) {
    const int32_t n = slice / STAER_STEPS, part = slice % STAER_STEPS;
    if (n == NODE_COUNT) net->computed = part + 1;
    if (n >= nodes_to_run(net) && reads_features(net)) return;
    if (n == NODE_COUNT) {
        if (!part) memset(net->sums, 0, sizeof net->sums);
        run_head(LAST, frame_of(net->arena, LAST, part), net->weights + header_word(net, HEAD_AT),
                 header_word(net, CLASSES), net->sums + 1);
    } else if (NODES[n].operation == LAYER) {
        run_layer_slice(net, NODES + n, part);
    } else {
        clear_frame(net->arena, NODES[n].output, part);
        run_routing(net->arena, NODES + n, part);
    }
    if (n != FEATURE_NODE || part < STAER_STEPS - 1) return;
    for (int32_t step = 0; step < STAER_STEPS; step++) count_features(net, step);
}

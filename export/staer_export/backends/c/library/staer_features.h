/* Counts the feature layer's spikes in a grid of cells, for a head that has been taught.
 *
 * The features of a sample are in the order [channel][row][column] of the cells.
 */

#define FEATURE_FRAMES (NODES[FEATURE_NODE].output)

/* Whether the weights' own head reads the features, and not the last node. */
static int reads_features(const staer_net *net) {
    return net->weights && (uint64_t)long_at(net->weights, TOPOLOGY_LOW) == STAER_FEATURE_TOPOLOGY;
}

/* Neurons that fire several spikes a step can pass the 255 at which a cell stops in each step. */
static void count_bursts(const Frames *f, const uint8_t *frame, staer_feature *next) {
    for (int32_t c = 0; c < f->shape.channels; c++)
        for (int32_t cell = 0; cell < CELL_ROWS * CELL_COLUMNS; cell++, next++) {
            const Patch p = patch_at(&CELL, &f->shape, cell / CELL_COLUMNS, cell % CELL_COLUMNS);
            int32_t sum = 0;
            for (int32_t y = p.y0; y < p.y1; y++)
                for (int32_t x = p.x0; x < p.x1; x++)
                    sum += value_at(f, frame + y * f->row_bytes, x * f->shape.channels + c);
            *next = (staer_feature)(*next + (uint32_t)LEAST(sum, 255));
        }
}

/* Adds one step to the features, if a head or a learner needs them. */
NOINLINE void count_features(staer_net *net, int32_t step) {
    const Frames *f = FEATURE_FRAMES;
    const uint8_t *row = frame_of(net->arena, f, step);
    if (!net->learner && !reads_features(net)) return;
    if (!step) memset(net->features, 0, sizeof net->features);
    net->is_weighed = 0;
    if (has_counts(f)) {
        count_bursts(f, row, net->features);
        return;
    }
    for (int32_t y = 0; y < f->shape.height; y++, row += f->row_bytes)
        EACH_NONZERO(i, row, 0, row_length(f)) {
            const int32_t down = (y + CELL.top) / CELL.rows;
            const int32_t across = (i / f->shape.channels + CELL.left) / CELL.columns;
            net->features[(i % f->shape.channels * CELL_ROWS + down) * CELL_COLUMNS + across]++;
        }
}

/* The head is linear, so it weighs the features of all steps at once. */
static void weigh_features(staer_net *net) {
    const int32_t classes = header_word(net, CLASSES);
    const uint8_t *weights = net->weights + header_word(net, HEAD_AT);
    memset(net->sums, 0, sizeof net->sums);
    for (int32_t i = 0; i < STAER_FEATURES; i++, weights += 2 * classes)
        for (int32_t k = 0; net->features[i] && k < classes; k++)
            net->sums[1 + k] += (int64_t)(int32_t)net->features[i] * half_word_at(weights, k);
}

/* Each kind of node, over some steps. */
#ifndef STAER_NODES_H
#define STAER_NODES_H

#include "staer.h"
#include "staer_neurons.h"
#include "staer_synapses.h"

/* The first word of a row's state says whether the row sent anything in the step before. */
static void run_row(int32_t *arena, const Node *node, const Layer *layer, int32_t y, int32_t step,
                    int32_t *state) {
    const Frames *out = node->output;
    const int32_t channels = out->shape.channels, count = row_length(out);
    uint8_t *row = frame_of(arena, out, step) + y * out->row_bytes;
    int is_due = !(layer->flags & RESTS) || *state;
    for (const Input *in = node->inputs; !is_due && in < node->inputs + node->input_count; in++)
        is_due = reaches(in, frame_of(arena, in->source, step), y);
    if (!is_due) {
        clear_rows(out, row, 1);
        return;
    }

    int32_t *sums = arena + node->sums;
    memcpy(sums, layer->bias, 4 * (size_t)channels);
    for (int32_t done = channels; done < count; done *= 2)
        memcpy(sums + done, sums, 4 * (size_t)LEAST(done, count - done));
    const int8_t *weights = layer->weights;
    for (const Input *in = node->inputs; in < node->inputs + node->input_count; in++) {
        const uint8_t *frame = frame_of(arena, in->source, step);
        if (reaches(in, frame, y))
            add_input(in, frame, y, weights, layer->flags & IS_WIDE, out->shape, sums);
        weights += in->weight_bytes;
    }

    uint8_t *sent = (uint8_t *)(arena + node->sent);
    update_row(node, layer, y, state + 1, sums, sent);
    if (node->kind == READOUT) {
        memcpy(row, state + 1, 4 * (size_t)count);
        return;
    }
    memset(sent + count, 0, (size_t)(8 * out->bit_bytes - count));
    pack_bits(sent, row, out->bit_bytes);
    if (has_counts(out)) memcpy(row + out->bit_bytes, sent, (size_t)count);
    if (layer->flags & RESTS) *state = !is_silent(out, row);
}

/* Where a row takes all its steps at once, one row's state serves the whole layer. */
static void run_layer(int32_t *arena, const Node *node, const Layer *layer, int32_t start,
                      int32_t stop) {
    for (int32_t y = 0; y < node->output->shape.height; y++) {
        int32_t *state = arena + node->state + (STAER_BY_LAYER ? 0 : y * node->state_words);
        if (STAER_BY_LAYER) memset(state, 0, 4 * (size_t)node->state_words);
        for (int32_t step = start; step < stop; step++) run_row(arena, node, layer, y, step, state);
    }
}

/* Values are never negative, so a maximum can start from 0 as a sum does. */
static void pool_row(const Node *node, const uint8_t *frame, int32_t y, uint8_t *to) {
    const Frames *in = node->inputs->source, *out = node->output;
    const int32_t channels = in->shape.channels;
    for (int32_t x = 0; x < out->shape.width; x++) {
        const Patch p = patch_at(&node->inputs->window, &in->shape, y, x);
        for (int32_t at = p.y0; at < p.y1; at++) {
            const uint8_t *row = frame + at * in->row_bytes;
            EACH_SENT(i, row, p.x0 * channels, p.x1 * channels) {
                const int32_t place = x * channels + i % channels;
                const int32_t held = value_at(out, to, place), more = value_at(in, row, i);
                const int is_max = node->operation == MAX_POOL;
                set_value(out, to, place, is_max ? MOST(held, more) : held + more);
            }
        }
    }
}

static void run_pool(int32_t *arena, const Node *node, int32_t step) {
    const Frames *out = node->output;
    const uint8_t *frame = frame_of(arena, node->inputs->source, step);
    uint8_t *to = frame_of(arena, out, step);
    clear_rows(out, to, out->shape.height);
    for (int32_t y = 0; y < out->shape.height; y++)
        if (reaches(node->inputs, frame, y)) pool_row(node, frame, y, to + y * out->row_bytes);
}

/* To a vector, channel after channel. */
static void run_flatten(int32_t *arena, const Node *node, int32_t step) {
    const Frames *in = node->inputs->source, *out = node->output;
    const Shape s = in->shape;
    const uint8_t *row = frame_of(arena, in, step);
    uint8_t *to = frame_of(arena, out, step);
    clear_rows(out, to, 1);
    for (int32_t y = 0; y < s.height; y++, row += in->row_bytes)
        EACH_SENT(i, row, 0, row_length(in)) {
            const int32_t place = (i % s.channels * s.height + y) * s.width + i / s.channels;
            set_value(out, to, place, value_at(in, row, i));
        }
}

/* Each channel's sum over its positions, times its weights. */
static void run_head(const Frames *f, const uint8_t *frame, const uint8_t *weights,
                     int32_t classes, int64_t *logits) {
    for (int32_t channel = 0; channel < f->shape.channels; channel++, weights += 2 * classes) {
        int64_t sum = 0;
        for (int32_t y = 0; y < f->shape.height; y++)
            for (int32_t i = channel; i < row_length(f); i += f->shape.channels)
                sum += value_at(f, frame + y * f->row_bytes, i);
        for (int32_t k = 0; sum && k < classes; k++) {
            int16_t weight;
            memcpy(&weight, weights + 2 * k, 2);
            logits[k] += sum * weight;
        }
    }
}

#endif

/* Batch norm, the shortcut and all time steps of the LIF neuron, fused, forward and backward.
 *
 * Potentials are never stored: the backward pass computes them again from the convolution's output.
 */
#include "neurons.h"

/* Computes the potentials `now` of step t from those `before`, which step 0 doesn't read.
 * `current` holds the synaptic current, and is updated in place. */
INLINE void integrate(const Layer *l, const void *drive, const void *shortcut, const float *scale,
                      const float *shift, const float *before, float *now, float *current, long at,
                      long count, int t, int bf16) {
    const long here = t * l->size + at, from = l->is_static ? at : here;
    const float decay = l->decay, threshold = l->threshold, drop = l->drop;
    const float current_decay = l->current_decay;
    if (shortcut)
        { LANES now[i] = load(drive, from + i, bf16) * scale[i] + shift[i] + load(shortcut, here + i, bf16); }
    else
        { LANES now[i] = load(drive, from + i, bf16) * scale[i] + shift[i]; }
    if (current_decay && t > 0)
        { LANES current[i] = now[i] += current_decay * current[i]; }
    else if (current_decay)
        { LANES current[i] = now[i]; }
    if (t > 0 && l->hard_reset)
        { LANES now[i] += decay * (before[i] > threshold ? 0.f : before[i]); }
    else if (t > 0)
        { LANES now[i] += decay * (before[i] - (before[i] > threshold ? drop : 0.f)); }
}

INLINE void fire(const Layer *l, const void *drive, const void *shortcut, const float *folded,
                 void *spikes, int bf16) {
    const long tile = tile_size(l);
    const float threshold = l->threshold;
    float scale[tile], shift[tile], potentials[2][tile], current[tile];
    repeat(scale, folded, l), repeat(shift, folded + l->channels, l);
    TILES(l->size) for (int t = 0; t < l->steps; t++) {
        float *now = potentials[t & 1];
        const long here = t * l->size + at;
        integrate(l, drive, shortcut, scale, shift, potentials[~t & 1], now, current, at, count, t, bf16);
        if (bf16) { LANES ((uint16_t *)spikes)[here + i] = now[i] > threshold ? 0x3f80 : 0; }
        else { LANES ((float *)spikes)[here + i] = now[i] > threshold ? 1.f : 0.f; }
    }
}

void lif_forward(const Layer *l, const void *drive, const void *shortcut, const float *weight,
                 const float *bias, float *running_mean, float *running_var, float *folded,
                 void *spikes, int training, float momentum, float eps) {
    fold_norm(l, drive, weight, bias, running_mean, running_var, folded, training, momentum, eps);
    IN_PARALLEL(fire, drive, shortcut, folded, spikes)
}

/* Backpropagates through time to the input current, and adds up batch norm's two gradient sums. */
INLINE void through_time(const Layer *l, const void *drive, const void *shortcut,
                         const float *folded, const void *d_spikes, void *d_current, double *sums,
                         float *scratch, int bf16) {
    const long tile = tile_size(l);
    const float decay = l->decay, gate = l->hard_reset ? l->threshold : INFINITY;
    const float current_decay = l->current_decay;
    float scale[tile], shift[tile], mean[tile], first[tile], second[tile];
    float slopes[tile], later[tile], total[tile], current[tile];
    float *potentials = scratch + tile * (l->steps + 1) * omp_get_thread_num() + tile;
    repeat(scale, folded, l), repeat(shift, folded + l->channels, l);
    repeat(mean, folded + 2 * l->channels, l);
    memset(first, 0, sizeof first), memset(second, 0, sizeof second);
    TILES(l->size) {
        for (int t = 0; t < l->steps; t++) {
            float *now = potentials + t * tile;
            integrate(l, drive, shortcut, scale, shift, now - tile, now, current, at, count, t, bf16);
        }
        LANES later[i] = total[i] = current[i] = 0; /* from here on, `current` is its gradient */
        for (int t = l->steps - 1; t >= 0; t--) {
            const float *now = potentials + t * tile;
            const long here = t * l->size + at, from = l->is_static ? at : here;
            surrogate(l, now, slopes, count);
            LANES {
                float carried = later[i];
                float d = load(d_spikes, here + i, bf16) * slopes[i] + decay * (now[i] > gate ? 0.f : carried);
                later[i] = d, current[i] = d += current_decay * current[i], first[i] += d;
                second[i] += d * (load(drive, from + i, bf16) - mean[i]);
            }
            if (l->is_static) { LANES total[i] += current[i]; }
            else { LANES store(d_current, here + i, current[i], bf16); }
        }
        if (l->is_static) { LANES store(d_current, at + i, total[i], bf16); }
    }
    sums += 2L * l->channels * omp_get_thread_num();
    add_by_channel(sums, first, l), add_by_channel(sums + l->channels, second, l);
}

/* `d_current` is the shortcut's gradient; with no shortcut it may be `d_drive` itself.
 * Returns nonzero when out of memory. */
int lif_backward(const Layer *l, const void *drive, const void *shortcut, const float *folded,
                 const void *d_spikes, void *d_current, void *d_drive, float *d_weight,
                 float *d_bias, int training) {
    double sums[2L * l->channels * l->threads];
    float *scratch = malloc(sizeof(float) * tile_size(l) * (l->steps + 1) * l->threads);
    if (!scratch) return 1;
    memset(sums, 0, sizeof sums);
    IN_PARALLEL(through_time, drive, shortcut, folded, d_spikes, d_current, sums, scratch)
    free(scratch);
    norm_backward(l, drive, folded, sums, d_current, d_drive, d_weight, d_bias, training);
    return 0;
}

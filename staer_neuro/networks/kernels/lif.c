/* Batch norm, the shortcut and all time steps of the LIF neuron, fused, forward and backward.
 *
 * Potentials are never stored: the backward pass computes them again from the convolution's output.
 * Where the channels are a multiple of 16, spikes are also written as bits, and a shortcut may be.
 */
#include "neurons.h"

typedef struct {
    const Layer *layer;
    const void *drive, *shortcut;
    const uint16_t *shortcut_bits; /* given in place of `shortcut` */
    const float *folded;
    void *result; /* the spikes, or the gradient of the input current */
    uint16_t *bits;
    long *counts; /* of spikes, for each part */
    const void *d_spikes;
    double *sums;
} Pass;

/* Computes the potentials `now` of step t from those `before`, which step 0 doesn't read.
 * `current` holds the synaptic current, and is updated in place. */
INLINE void integrate(const Pass *p, const float *scale, const float *shift, const float *before,
                      float *now, float *current, long at, long count, int t, int bf16) {
    const Layer *l = p->layer;
    const void *drive = p->drive, *shortcut = p->shortcut;
    const long here = t * l->size + at, from = l->is_static ? at : here;
    const float decay = l->decay, threshold = l->threshold, drop = l->drop;
    const float current_decay = l->current_decay;
    if (shortcut)
        { EACH now[i] = value_at(drive, from + i, bf16) * scale[i] + shift[i] + value_at(shortcut, here + i, bf16); }
    else if (p->shortcut_bits)
        for (long i = 0; i < count; i += LANES)
            AT(now + i) = load(drive, from + i, bf16) * AT(scale + i) + AT(shift + i) + spikes_at(p->shortcut_bits, here + i);
    else
        { EACH now[i] = value_at(drive, from + i, bf16) * scale[i] + shift[i]; }
    if (current_decay && t > 0)
        { EACH current[i] = now[i] += current_decay * current[i]; }
    else if (current_decay)
        { EACH current[i] = now[i]; }
    if (t > 0 && l->hard_reset)
        { EACH now[i] += decay * (before[i] > threshold ? 0.f : before[i]); }
    else if (t > 0)
        { EACH now[i] += decay * (before[i] - (before[i] > threshold ? drop : 0.f)); }
}

INLINE int fire(const Pass *p, long part, int bf16) {
    const Layer *l = p->layer;
    const long tile = tile_size(l);
    const float threshold = l->threshold;
    void *spikes = p->result;
    uint16_t *bits = p->bits;
    float scale[tile] ALIGNED, shift[tile] ALIGNED, potentials[2][tile] ALIGNED, current[tile] ALIGNED;
    long fired = 0;
    repeat(scale, p->folded, l), repeat(shift, p->folded + l->channels, l);
    TILES(part) for (int t = 0; t < l->steps; t++) {
        float *now = potentials[t & 1];
        const long here = t * l->size + at;
        integrate(p, scale, shift, potentials[~t & 1], now, current, at, count, t, bf16);
        if (bf16) { EACH ((uint16_t *)spikes)[here + i] = now[i] > threshold ? 0x3f80 : 0; }
        else { EACH ((float *)spikes)[here + i] = now[i] > threshold ? 1.f : 0.f; }
        for (long i = 0; bits && i < count; i += 16) {
            uint32_t word = 0;
            UNROLLED (int v = 0; v < 16; v += LANES) word |= lanes_above(AT(now + i + v), threshold) << v;
            bits[(here + i) >> 4] = word, fired += __builtin_popcount(word);
        }
    }
    p->counts[part] = fired;
    return 0;
}
IN_BOTH_FORMATS(fire, Pass)

/* Returns the count of spikes, if there are `bits` to write. */
long lif_forward(const Layer *l, const void *drive, const void *shortcut, const uint16_t *shortcut_bits,
                 const float *weight, const float *bias, float *running_mean, float *running_var,
                 float *folded, void *spikes, uint16_t *bits, int training, float momentum, float eps) {
    long counts[l->threads], fired = 0;
    fold_norm(l, drive, weight, bias, running_mean, running_var, folded, training, momentum, eps);
    in_parts(fire_part, &(Pass){l, drive, shortcut, shortcut_bits, folded, spikes, bits, counts}, l);
    for (int part = 0; part < l->threads; part++) fired += counts[part];
    return fired;
}

/* Adds `values` to what a decay leaves of `sums`, which hold nothing yet at the start. */
INLINE const float *accumulated(float *sums, float decay, const float *values, long count, int is_start) {
    if (is_start) { EACH sums[i] = values[i]; }
    else { EACH sums[i] = values[i] + decay * sums[i]; }
    return sums;
}

/* Backpropagates through time to the input current, and adds up batch norm's two gradient sums. */
INLINE int through_time(const Pass *p, long part, int bf16) {
    const Layer *l = p->layer;
    const long tile = tile_size(l);
    const float decay = l->decay, gate = l->hard_reset ? l->threshold : INFINITY;
    const float current_decay = l->current_decay;
    const void *drive = p->drive, *d_spikes = p->d_spikes;
    void *d_current = p->result;
    float scale[tile] ALIGNED, shift[tile] ALIGNED, mean[tile] ALIGNED, first[tile] ALIGNED, second[tile] ALIGNED;
    float slopes[tile] ALIGNED, later[tile] ALIGNED, total[tile] ALIGNED, current[tile] ALIGNED;
    float *scratch = new_floats(tile * (l->steps + 1));
    if (!scratch) return 1;
    float *potentials = scratch + tile;
    repeat(scale, p->folded, l), repeat(shift, p->folded + l->channels, l);
    repeat(mean, p->folded + 2 * l->channels, l);
    memset(first, 0, sizeof first), memset(second, 0, sizeof second);
    TILES(part) {
        for (int t = 0; t < l->steps; t++) {
            float *now = potentials + t * tile;
            integrate(p, scale, shift, now - tile, now, current, at, count, t, bf16);
        }
        for (int t = l->steps - 1; t >= 0; t--) {
            const float *now = potentials + t * tile;
            const long here = t * l->size + at, from = l->is_static ? at : here;
            const int is_last = t == l->steps - 1;
            surrogate(l, now, slopes, count);
            if (is_last) { EACH later[i] = value_at(d_spikes, here + i, bf16) * slopes[i]; }
            else EACH {
                const float carried = later[i];
                later[i] = value_at(d_spikes, here + i, bf16) * slopes[i] + decay * (now[i] > gate ? 0.f : carried);
            }
            /* From here on, `current` is the synaptic current's gradient. */
            const float *d = later;
            if (current_decay) d = accumulated(current, current_decay, d, count, is_last);
            if (l->is_static) d = accumulated(total, 1, d, count, is_last);
            if (l->is_static && t) continue;
            EACH { first[i] += d[i], second[i] += d[i] * (value_at(drive, from + i, bf16) - mean[i]); }
            store_all(d_current, from, d, count, bf16);
        }
    }
    double *sums = p->sums + 2L * l->channels * part;
    add_by_channel(sums, first, l), add_by_channel(sums + l->channels, second, l);
    return free(scratch), 0;
}
IN_BOTH_FORMATS(through_time, Pass)

/* `d_current` is the shortcut's gradient; with no shortcut it may be `d_drive` itself.
 * Returns nonzero when out of memory. */
int lif_backward(const Layer *l, const void *drive, const void *shortcut, const uint16_t *shortcut_bits,
                 const float *folded, const void *d_spikes, void *d_current, void *d_drive,
                 float *d_weight, float *d_bias, int training) {
    double sums[2L * l->channels * l->threads];
    memset(sums, 0, sizeof sums);
    const Pass pass = {l, drive, shortcut, shortcut_bits, folded, d_current, .d_spikes = d_spikes, .sums = sums};
    if (in_parts(through_time_part, &pass, l)) return 1;
    norm_backward(l, drive, folded, sums, d_current, d_drive, d_weight, d_bias, training);
    return 0;
}

/* Adds up weights in sets of sixteen 16-bit lanes, which stay in registers.
 *
 * Weights are even, so a byte holds half a weight plus 128. A lane may wrap around on the way, and
 * its result is still right if the true sum fits.
 */
#ifndef STAER_LANES_H
#define STAER_LANES_H

#include "staer_frames.h"

#define LANES 16
#define SAFE_SPIKES 258 /* the sum of this many spikes fits a lane, whatever their weights */

INLINE int32_t weight_of(uint8_t byte) { return 2 * byte - 256; }

#if defined __GNUC__ && (defined __SSE2__ || defined __ARM_NEON)

#define MAX_SETS 6 /* the sets of lanes that the registers hold */
typedef uint16_t Lanes __attribute__((vector_size(2 * LANES)));

INLINE void add_to_lanes(Lanes *lanes, const uint8_t *w, uint32_t count) {
    const Lanes row = {w[0], w[1], w[2],  w[3],  w[4],  w[5],  w[6],  w[7],
                       w[8], w[9], w[10], w[11], w[12], w[13], w[14], w[15]};
    *lanes += row * (uint16_t)count;
}

INLINE void empty_lanes(const Lanes *lanes, uint32_t spikes, int32_t *sums) {
    const Lanes unbiased = *lanes - (uint16_t)(128 * spikes);
    int16_t halves[LANES];
    memcpy(halves, &unbiased, sizeof halves);
    for (int k = 0; k < LANES; k++) sums[k] += 2 * halves[k];
}

#else

/* Without vectors, four lanes share two words: the sum of whole words, and of their odd bytes. */
#define MAX_SETS 1
typedef struct {
    uint32_t whole[LANES / 4], odd[LANES / 4];
} Lanes;

INLINE void add_four(Lanes *lanes, const uint8_t *w, uint32_t count, int k) {
    const uint32_t four = (uint32_t)word_at(w, k);
    lanes->whole[k] += four * count;
    lanes->odd[k] += (four >> 8 & 0x00ff00ff) * count;
}

INLINE void add_to_lanes(Lanes *lanes, const uint8_t *w, uint32_t count) {
    add_four(lanes, w, count, 0), add_four(lanes, w, count, 1);
    add_four(lanes, w, count, 2), add_four(lanes, w, count, 3);
}

INLINE void empty_two(uint32_t two, int32_t *sums) {
    sums[0] += 2 * (int16_t)two;
    sums[2] += 2 * (int16_t)((two + 0x8000) >> 16); /* undoes a negative low half's borrow */
}

INLINE void empty_four(const Lanes *lanes, uint32_t spikes, int32_t *sums, int k) {
    empty_two(lanes->whole[k] - (lanes->odd[k] << 8) - 0x00800080 * spikes, sums + 4 * k);
    empty_two(lanes->odd[k] - 0x00800080 * spikes, sums + 4 * k + 1);
}

INLINE void empty_lanes(const Lanes *lanes, uint32_t spikes, int32_t *sums) {
    empty_four(lanes, spikes, sums, 0), empty_four(lanes, spikes, sums, 1);
    empty_four(lanes, spikes, sums, 2), empty_four(lanes, spikes, sums, 3);
}

#endif
#endif

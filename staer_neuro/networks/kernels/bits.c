/* Packs spikes into bits and unpacks them: 16 to a word, in the order of the feature map. */
#include "common.h"

INLINE uint32_t bits_at(const void *map, long i, int bf16) {
    return bf16 ? (uint32_t)((const uint16_t *)map)[i] << 16 : ((const uint32_t *)map)[i];
}

#define ONE 0x3f800000 /* the bits of 1.0f */

/* Packs 16 values into the low half. The high half is 0 only if every value is 0 or 1. */
INLINE uint32_t packed(const void *map, long word, int bf16) {
    uint32_t bits = 0;
#pragma omp simd reduction(| : bits)
    for (int i = 0; i < 16; i++) {
        const uint32_t value = bits_at(map, 16 * word + i, bf16);
        bits |= value == ONE ? 1u << i : value ? 1u << 16 : 0;
    }
    return bits;
}

/* Returns the count of spikes, or -1 if the map holds anything else. */
long pack(const void *map, uint16_t *spikes, long words, int bf16, int threads) {
    long count = 0, others = 0;
#pragma omp parallel for num_threads(threads) reduction(+ : count, others)
    for (long word = 0; word < words; word++) {
        if (others) continue;
        const uint32_t bits = bf16 ? packed(map, word, 1) : packed(map, word, 0);
        spikes[word] = bits, count += __builtin_popcount(bits), others = bits >> 16;
    }
    return others ? -1 : count;
}

void unpack(const uint16_t *spikes, void *map, long words, int bf16, int threads) {
    Words lanes;
    for (int i = 0; i < LANES; i++) lanes[i] = 1 << i;
#pragma omp parallel for num_threads(threads)
    for (long word = 0; word < words; word++)
        UNROLLED (int i = 0; i < 16; i += LANES) {
            const Words ones = (Words)((lanes & (uint32_t)spikes[word] >> i) != 0) & ONE;
            store(map, 16 * word + i, (Vector)ones, bf16);
        }
}

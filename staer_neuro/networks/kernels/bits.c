/* Packs spikes into bits and unpacks them: 16 to a word, in the order of the feature map. */
#include "vectors.h"

INLINE uint32_t bits_at(const void *map, long i, int bf16) {
    return bf16 ? (uint32_t)((const uint16_t *)map)[i] << 16 : ((const uint32_t *)map)[i];
}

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

typedef struct {
    void *map;
    uint16_t *spikes;
    long words, parts, *counts;
    int bf16;
} Packing;

/* Fails if the map holds anything but spikes. */
static int pack_part(const void *arguments, long part) {
    const Packing p = *(const Packing *)arguments;
    long count = 0;
    for (long word = p.words * part / p.parts, end = p.words * (part + 1) / p.parts; word < end; word++) {
        const uint32_t bits = p.bf16 ? packed(p.map, word, 1) : packed(p.map, word, 0);
        if (bits >> 16) return 1;
        p.spikes[word] = bits, count += __builtin_popcount(bits);
    }
    p.counts[part] = count;
    return 0;
}

/* Returns the count of spikes, or -1 if the map holds anything else. */
long pack(void *map, uint16_t *spikes, long words, int bf16, int threads) {
    long counts[threads], count = 0;
    if (in_parallel(pack_part, &(Packing){map, spikes, words, threads, counts, bf16}, threads, threads)) return -1;
    for (int part = 0; part < threads; part++) count += counts[part];
    return count;
}

static int unpack_part(const void *arguments, long part) {
    const Packing p = *(const Packing *)arguments;
    for (long word = p.words * part / p.parts, end = p.words * (part + 1) / p.parts; word < end; word++)
        UNROLLED (int i = 0; i < 16; i += LANES) store(p.map, 16 * word + i, spikes_at(p.spikes + word, i), p.bf16);
    return 0;
}

void unpack(uint16_t *spikes, void *map, long words, int bf16, int threads) {
    in_parallel(unpack_part, &(Packing){map, spikes, words, threads, NULL, bf16}, threads, threads);
}

/* What all the kernels are compiled to. */
int vector_lanes(void) { return LANES; }
int has_bf16(void) { return USES_PAIRS; }

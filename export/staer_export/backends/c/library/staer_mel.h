/* The front end for sound: the logarithm of the energy in each mel band, bit for bit as in mel.py.
 *
 * Even at full scale, no value of the spectrum passes 2^30, and no product or energy 2^61.
 */

#define MEL_WINDOW 512
#define MEL_BINS (MEL_WINDOW / 2)
#define WINDOW_SHIFT 9
#define TWIDDLE_BITS 30
#define POWER_SHIFT 10

static void take_samples(staer_front_end *f, const staer_sample *samples, int32_t count) {
    const int32_t oldest = f->oldest;
    for (int32_t i = 0; i < count; i++) f->history[(oldest + i) & (MEL_WINDOW - 1)] = samples[i];
    f->oldest = (oldest + count) & (MEL_WINDOW - 1);
}

static void take_padding(staer_front_end *f, int32_t count) {
    const staer_sample silence = 0;
    while (count--) take_samples(f, &silence, 1);
}

/* Samples 2n and 2n + 1 of the window, times the Hann window, as one complex number. */
INLINE staer_complex windowed(const int16_t *history, int32_t oldest, int32_t n) {
    const int32_t even = history[(oldest + 2 * n) & (MEL_WINDOW - 1)] * (int32_t)HANN[2 * n];
    const int32_t odd = history[(oldest + 2 * n + 1) & (MEL_WINDOW - 1)] * (int32_t)HANN[2 * n + 1];
    return (staer_complex){even >> WINDOW_SHIFT, odd >> WINDOW_SHIFT};
}

/* Multiplies by the twiddle factor cosine - j * sine. */
INLINE staer_complex turned(staer_complex z, int32_t cosine, int32_t sine) {
    const int64_t re = (int64_t)z.re * cosine + (int64_t)z.im * sine;
    const int64_t im = (int64_t)z.im * cosine + (int64_t)z.re * -sine;
    return (staer_complex){(int32_t)(re >> TWIDDLE_BITS), (int32_t)(im >> TWIDDLE_BITS)};
}

INLINE void butterfly(staer_complex a, staer_complex b, staer_complex *sum, staer_complex *rest) {
    *sum = (staer_complex){a.re + b.re, a.im + b.im};
    *rest = (staer_complex){a.re - b.re, a.im - b.im};
}

/* The first two passes of a radix-2 FFT, whose twiddle factors of 1 and -j need no product. They
 * leave 64 transforms of length 4, in the order of their indices' reversed bits. */
NOINLINE void start_transform(staer_front_end *f) {
    const int32_t oldest = f->oldest;
    for (int32_t n = 0; n < MEL_BINS / 4; n++) {
        static const uint8_t REVERSED[] = {0, 4, 2, 6, 1, 5, 3, 7};
        staer_bin *to = f->bins + 32 * REVERSED[n & 7] + 4 * REVERSED[n >> 3];
        const int16_t *h = f->history;
        staer_complex a, b, c, d;
        butterfly(windowed(h, oldest, n), windowed(h, oldest, n + 128), &a, &b);
        butterfly(windowed(h, oldest, n + 64), windowed(h, oldest, n + 192), &c, &d);
        butterfly(a, c, &to[0].z, &to[2].z);
        butterfly(b, (staer_complex){d.im, -d.re}, &to[1].z, &to[3].z);
    }
}

/* The other passes, in place. Each joins pairs of transforms of length `size`. */
NOINLINE void finish_transform(staer_bin *bins) {
    for (int32_t size = 4, apart = MEL_BINS / 4; size < MEL_BINS; size *= 2, apart /= 2)
        for (staer_bin *low = bins; low < bins + MEL_BINS; low += size) {
            staer_bin *high = low + size;
            for (int32_t k = 0; k < MEL_BINS; k += apart, low++, high++)
                butterfly(low->z, turned(high->z, COSINES[k], SINES[k]), &low->z, &high->z);
        }
}

/* The power in bin `k` of the real signal, from bin `k` of the packed one and its mirror image. */
INLINE int64_t power_of(staer_complex z, staer_complex mirror, int32_t k) {
    const staer_complex odd = {z.im + mirror.im, mirror.re - z.re};
    const staer_complex more = turned(odd, COSINES[k], SINES[k]);
    const int32_t re = z.re + mirror.re + more.re, im = z.im - mirror.im + more.im;
    return ((int64_t)re * re + (int64_t)im * im) >> POWER_SHIFT;
}

/* How many of the 255 rising LEVELS an energy reaches. */
INLINE uint8_t level_of(int64_t energy) {
    int32_t reached = 0;
    for (int32_t more = 128; more; more >>= 1)
        if (energy >= LEVELS[reached + more - 1]) reached += more;
    return (uint8_t)reached;
}

NOINLINE void make_frame(staer_front_end *f) {
    staer_bin *bins = f->bins;
    start_transform(f);
    finish_transform(bins);
    for (int32_t k = 0; k <= MEL_BINS / 2; k++) {
        const int32_t mirrored = (MEL_BINS - k) & (MEL_BINS - 1);
        const staer_complex z = bins[k].z, mirror = bins[mirrored].z;
        bins[k].power = power_of(z, mirror, k);
        bins[mirrored].power = power_of(mirror, z, mirrored);
    }
    const uint16_t *weight = BAND_WEIGHTS;
    for (int32_t band = 0; band < STAER_CHANNELS; band++) {
        int64_t energy = 0;
        for (int32_t k = BAND_STARTS[band]; k < BAND_STOPS[band]; k++)
            energy += *weight++ * bins[k].power;
        f->frame[band] = level_of(energy);
    }
}

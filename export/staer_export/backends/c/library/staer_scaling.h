/* The front end for sensors: each channel's sum over a hop, scaled to a byte as in scaling.py. */

#define MAX_SAMPLE 8388607 /* so that the sum of a hop fits 32 bits */
#define GAIN_BITS 24

static void take_samples(staer_front_end *f, const staer_sample *samples, int32_t count) {
    while (count--)
        for (int32_t c = 0; c < STAER_CHANNELS; c++, samples++)
            f->sums[c] += f->last[c] = LEAST(MOST(*samples, -MAX_SAMPLE), MAX_SAMPLE);
}

static void take_padding(staer_front_end *f, int32_t count) {
    for (int32_t c = 0; STAER_HOLDS_LAST && c < STAER_CHANNELS; c++)
        f->sums[c] += count * f->last[c];
}

static void make_frame(staer_front_end *f) {
    for (int32_t c = 0; c < STAER_CHANNELS; c++) {
        const int64_t scaled = ((int64_t)f->sums[c] * GAINS[c] + OFFSETS[c]) >> GAIN_BITS;
        f->frame[c] = (uint8_t)LEAST(MOST(scaled, 0), 255);
        f->sums[c] = 0;
    }
}

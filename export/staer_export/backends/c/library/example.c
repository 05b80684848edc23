/* example [--detect] [WEIGHTS.bin] < INPUT
 *
 * Prints each sample's class and sums. A model for an event camera reads lines of "t x y p", in
 * order of time, with t in microseconds. A model for sound or a sensor reads raw samples, each a
 * `staer_sample` for every channel. Any other model reads one sample's frames as raw bytes.
 *
 * With --detect, it prints the label, start and end of each event that the detector finds. The
 * times are a camera's microseconds, or count a signal's samples.
 *
 * It is compiled only with STAER_EXAMPLE defined, since an IDE builds every file that it finds.
 */
#include "staer.h"

#ifdef STAER_EXAMPLE
#include <stdio.h>
#include <string.h>

static staer_net net;

static void print_answer(void) {
    const int64_t *logits = staer_logits(&net);
    printf("%s\t", staer_class_name(&net, staer_class(&net)));
    for (int32_t k = 0; k < staer_class_count(&net); k++) printf(" %lld", (long long)logits[k]);
    printf("\n");
}

#if STAER_TAKES_EVENTS
static long long t;
static int x, y, p, fields;

static int next_event(void) { return (fields = scanf("%lld %d %d %d", &t, &x, &y, &p)) == 4; }

static int label_input(void) {
    if (!next_event()) return fields == EOF;
    long long start = t;
#if !STAER_WINDOW_US /* the steps are shares of the recording, so its end must be known first */
    while (next_event()) continue;
    staer_reset_between(&net, (uint32_t)start, (uint32_t)t);
    if (fseek(stdin, 0, SEEK_SET) || !next_event()) return 0;
#endif
    do {
#if STAER_WINDOW_US /* these times have 64 bits, so they don't wrap around in a long silence */
        if (t < start) return 0;
        while (t - start >= STAER_WINDOW_US) {
            staer_finish(&net);
            print_answer();
            staer_reset_at(&net, (uint32_t)(start += STAER_WINDOW_US));
        }
#endif
        if (staer_add_event(&net, x, y, p, (uint32_t)t) != STAER_OK) return 0;
    } while (next_event());
    return fields == EOF && staer_finish(&net) == STAER_OK;
}
#define WANTED "a file of \"t x y p\" lines, on the sensor and in order of time"
#elif defined STAER_TAKES_SIGNAL
static int label_input(void) {
    static staer_sample block[64 * STAER_SIGNAL_CHANNELS]; /* any size gives the same answers */
    const size_t size = sizeof *block * STAER_SIGNAL_CHANNELS;
    size_t bytes = fread(block, 1, sizeof block, stdin);
    if (!memcmp(block, "RIFF", 4)) return 0; /* a WAV file's header would pass for sound */
    for (; bytes && bytes % size == 0; bytes = fread(block, 1, sizeof block, stdin)) {
        const staer_sample *next = block;
        int32_t left = (int32_t)(bytes / size), taken;
        while (staer_add_samples(&net, next, left, &taken) == STAER_OVER && taken < left) {
            print_answer();
            staer_reset(&net); /* the rest of the block starts the next clip */
            next += taken * STAER_SIGNAL_CHANNELS, left -= taken;
        }
    }
    return !bytes && staer_finish(&net) == STAER_OK;
}
#define WANTED "raw samples with no header, as staer.h describes them"
#else
#define FRAME (STAER_CHANNELS * STAER_HEIGHT * STAER_WIDTH)

static int label_input(void) {
    static uint8_t sample[2 * STAER_STEPS * FRAME + 1];
    const size_t bytes = fread(sample, 1, sizeof sample, stdin);
    return bytes % FRAME == 0 && staer_run(&net, sample, (int32_t)(bytes / FRAME)) == STAER_OK;
}
#define WANTED "the bytes of one frame, or of a frame for each step"
#endif

#ifdef STAER_HAS_DETECTOR
static staer_detector detector;

/* Prints any detection, and returns whether the call must be repeated. The library's times may have
 * wrapped around, so they are printed relative to `now`, which is on the input's own clock. */
static int goes_on(staer_status status, long long now) {
    if (status == STAER_DETECTED) {
        const staer_detection *found = staer_detected(&detector);
        const long long answered = now + (int32_t)(found->answered - (staer_time)now);
        printf("%s\t%lld\t%lld\n", staer_class_name(&net, found->answer),
               answered - (long long)(found->answered - found->start),
               answered - (long long)(found->answered - found->end));
        fflush(stdout);
    }
    return status == STAER_DETECTED || status == STAER_AGAIN;
}

#if STAER_TAKES_EVENTS
#define HALF_AN_HOUR 1800000000

static int detect_in_input(void) {
    if (!next_event()) return fields == EOF;
    long long now = t;
    do {
        staer_status status;
        while (t - now > HALF_AN_HOUR) { /* firmware would do this from a timer */
            now += HALF_AN_HOUR;
            while (goes_on(staer_listen_until(&detector, (uint32_t)now), now)) continue;
        }
        now = t;
        while (goes_on(status = staer_listen_event(&detector, x, y, p, (uint32_t)t), now)) continue;
        if (status != STAER_OK) return 0;
    } while (next_event());
    while (goes_on(staer_listen_finish(&detector), now)) continue;
    return fields == EOF;
}
#else
static int detect_in_input(void) {
    static staer_sample block[64 * STAER_SIGNAL_CHANNELS];
    const size_t size = sizeof *block * STAER_SIGNAL_CHANNELS;
    size_t bytes = fread(block, 1, sizeof block, stdin);
    long long now = 0;
    if (!memcmp(block, "RIFF", 4)) return 0;
    for (; bytes && bytes % size == 0; bytes = fread(block, 1, sizeof block, stdin)) {
        const staer_sample *next = block;
        int32_t left = (int32_t)(bytes / size), taken;
        while (goes_on(staer_listen_samples(&detector, next, left, &taken), now))
            next += taken * STAER_SIGNAL_CHANNELS, left -= taken;
        now += (long long)(bytes / size);
    }
    while (goes_on(staer_listen_finish(&detector), now)) continue;
    return !bytes;
}
#endif
#define START_DETECTOR() staer_listen(&detector, &net)
#else
#define detect_in_input() 0
#define START_DETECTOR() STAER_NO_DETECTOR
#endif

int main(int count, char **arguments) {
    const int detects = count > 1 && !strcmp(arguments[1], "--detect");
    count -= detects, arguments += detects;
    staer_status status = staer_load(&net, staer_weights, staer_weights_bytes);
    if (count > 1) { /* on a device, these would be in a spare part of the flash */
        static uint8_t newer[STAER_WEIGHTS_ROOM];
        FILE *file = fopen(arguments[1], "rb");
        status = staer_load(&net, newer, file ? (uint32_t)fread(newer, 1, sizeof newer, file) : 0);
        if (file) fclose(file);
    }
    if (status == STAER_OK && detects) status = START_DETECTOR();
    if (status == STAER_NO_DETECTOR) {
        fprintf(stderr, "This model has no detector. Leave --detect out.\n");
        return 2;
    }
    if (status != STAER_OK) {
        fprintf(stderr, "The weights are refused: staer.h explains status %d.\n", (int)status);
        return 2;
    }
    if (!(detects ? detect_in_input() : label_input())) {
        fprintf(stderr, "The input must be " WANTED ".\n");
        return 2;
    }
    if (!detects) print_answer();
    return 0;
}
#endif

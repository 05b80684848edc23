/* example [WEIGHTS.bin] < INPUT
 *
 * Prints each sample's class and sums. A model for an event camera reads lines of "t x y p", in
 * order of time, with t in microseconds. A model for sound or a sensor reads raw samples, each a
 * `staer_sample` for every channel. Any other model reads one sample's frames as raw bytes.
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

int main(int count, char **arguments) {
    staer_status status = staer_load(&net, staer_weights, staer_weights_bytes);
    if (count > 1) { /* on a device, these would be in a spare part of the flash */
        static uint8_t newer[STAER_WEIGHTS_ROOM];
        FILE *file = fopen(arguments[1], "rb");
        status = staer_load(&net, newer, file ? (uint32_t)fread(newer, 1, sizeof newer, file) : 0);
        if (file) fclose(file);
    }
    if (status != STAER_OK) {
        fprintf(stderr, "The weights are refused: staer.h explains status %d.\n", (int)status);
        return 2;
    }
    if (!label_input()) {
        fprintf(stderr, "The input must be " WANTED ".\n");
        return 2;
    }
    print_answer();
    return 0;
}
#endif

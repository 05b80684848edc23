/* A spiking network in integers: C99, with no heap and no floating point.
 *
 *     static staer_net net;
 *     staer_load(&net, staer_weights, staer_weights_bytes);
 *     staer_run(&net, sample, 1);
 *     puts(staer_class_name(&net, staer_class(&net)));
 *
 * All state is in the `staer_net`, so several may run at once. One takes one call at a time.
 */
#ifndef STAER_H
#define STAER_H

#include <stdint.h>

/* MODEL */

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    STAER_OK,
    STAER_OVER,             /* the sample has had all its steps: read the class, and reset */
    STAER_LATE,             /* the event is from before the step that is open */
    STAER_OUTSIDE,          /* the event is not on the sensor */
    STAER_WRONG_FRAMES,     /* a sample has 1 frame, or STAER_STEPS, or twice that */
    STAER_NO_WEIGHTS,       /* these are not weights, or none have been loaded */
    STAER_WRONG_VERSION,    /* the weights are laid out for another version of this library */
    STAER_DAMAGED,          /* they are cut short, or their checksum differs */
    STAER_WRONG_NETWORK,    /* they are another network's, or for input prepared in another way */
    STAER_TOO_MANY_CLASSES  /* they have more than STAER_MAX_CLASSES */
} staer_status;

/* The class of a sample with nothing in it. It is no index into a table of your own. */
#define STAER_NOTHING (-1)

/* Its fields are the library's own. */
typedef struct {
    int64_t sums[1 + STAER_MAX_CLASSES]; /* a zero for STAER_NOTHING, and then the logits */
    const uint8_t *weights;
    int32_t steps, computed; /* how many have been taken, and how many `sums` holds */
    uint8_t is_filled, has_input; /* whether any step had input, and any that has been taken */
    uint8_t is_timed;
    uint32_t start_us, length_us;
    uint32_t opens_us, closes_us; /* of the step that is open, from `start_us` */
    int32_t arena[STAER_ARENA_BYTES / 4];
} staer_net;

/* Weights */

/* The bytes of weights.bin, compiled in. Firmware that loads its own needn't link them. */
extern const uint32_t staer_weights[];
extern const uint32_t staer_weights_bytes;

/* Checks the weights, takes them and resets. They are read in place, so they must stay there.
 * `bytes` may reach past their end, as a flash partition does. Refused ones change nothing. */
staer_status staer_load(staer_net *net, const void *weights, uint32_t bytes);

int32_t staer_class_count(const staer_net *net);

/* In UTF-8: "nothing" for STAER_NOTHING, and a null pointer if there is no such class. */
const char *staer_class_name(const staer_net *net, int32_t index);

/* Input. Frames are counts or pixels, [STAER_CHANNELS][STAER_HEIGHT][STAER_WIDTH]. */

/* Starts a sample, with every neuron at rest. */
void staer_reset(staer_net *net);

/* Adds a frame to the step that is open. Counts stop at 255. */
staer_status staer_add_frame(staer_net *net, const uint8_t *frame);

/* Ends the step that is open. */
staer_status staer_step(staer_net *net);

/* Ends every step that is left. */
staer_status staer_finish(staer_net *net);

/* A whole sample, from reset to finish. One frame stands for every step, as an image does. With
 * twice as many frames as steps, each step takes two. */
staer_status staer_run(staer_net *net, const uint8_t *sample, int32_t frames);

#if STAER_TAKES_EVENTS
/* Counts a camera's event, cropped and downscaled as in training; a polarity above 0 is ON. It
 * first ends the steps that its time shows to be over. Only STAER_OK means that it was taken: after
 * STAER_OVER, add it again to the next sample.
 *
 * Times may wrap around. One that lies more than half a window before the window's start shows that
 * the clock has restarted, or run on for over half its range, and ends the window too. */
staer_status staer_add_event(staer_net *net, int32_t x, int32_t y, int32_t polarity,
                             uint32_t time_us);

/* Ends the steps that are over at this time, since a still scene sends no event to say so. */
staer_status staer_advance(staer_net *net, uint32_t time_us);

#if STAER_WINDOW_US
/* A window opens at the first event after `staer_reset`. This resets, and opens it at a time, which
 * may lie up to a window and a stride ahead. An event that is earlier still opens it at once. */
void staer_reset_at(staer_net *net, uint32_t start_us);
#else
/* This model's steps are equal shares of a recording. This resets, for a recording whose first and
 * last events have these times. After a plain `staer_reset`, only `staer_step` ends a step. */
void staer_reset_between(staer_net *net, uint32_t first_us, uint32_t last_us);
#endif
#endif

/* Output. Where STAER_BY_LAYER is 1, the network runs when the last step ends, and asking before
 * that runs it from the first step each time. */

/* For each class, the sum over the steps so far. At index STAER_NOTHING there is a 0. */
const int64_t *staer_logits(staer_net *net);

/* The class with the first of the largest sums. It is STAER_NOTHING with no weights, and if the
 * steps so far had no event that counted, only frames of zeros, or a picture of one colour. */
int32_t staer_class(staer_net *net);

/* A sum times mantissa * 2^exponent, over the count of steps, is the mean logit whose softmax is
 * the confidence. It changes with the weights. */
void staer_logit_scale(const staer_net *net, int64_t *mantissa, int32_t *exponent);

#ifdef __cplusplus
}
#endif

#endif

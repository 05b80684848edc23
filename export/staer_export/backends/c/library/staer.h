/* A spiking network in integers: C99, with no heap and no floating point.
 *
 *     static staer_net net;
 *     staer_load(&net, staer_weights, staer_weights_bytes);
 *     staer_run(&net, sample, 1);
 *     puts(staer_class_name(&net, staer_class(&net)));
 *
 * All state is in the `staer_net`, so several may run at once. Calls on the same one must not
 * overlap, as they could from an interrupt or another thread. Times are in microseconds.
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
    STAER_OVER,             /* the sample has had all its steps: read the class, then reset */
    STAER_LATE,             /* the event is from before the step that is open */
    STAER_OUTSIDE,          /* the event is not on the sensor */
    STAER_WRONG_FRAMES,     /* a sample has 1 frame, or STAER_STEPS, or twice that */
    STAER_NO_WEIGHTS,       /* the bytes are not weights, or no weights have been loaded */
    STAER_WRONG_VERSION,    /* the weights are laid out for another version of this library */
    STAER_DAMAGED,          /* the weights are cut short, or their checksum differs */
    STAER_WRONG_NETWORK,    /* the weights are for another network or other preprocessing */
    STAER_TOO_MANY_CLASSES  /* the weights have more than STAER_MAX_CLASSES classes */
} staer_status;

/* The class of an empty sample. It is negative, so check for it before you index a table. */
#define STAER_NOTHING (-1)

#ifdef STAER_TAKES_SIGNAL
#if STAER_TAKES_SOUND
/* Mono sound at STAER_RATE_HZ, as signed 16-bit PCM. Full scale is that of the recordings. */
typedef int16_t staer_sample;

typedef struct {
    int32_t re, im;
} staer_complex;

typedef union {
    staer_complex z;
    int64_t power;
} staer_bin;
#else
/* One channel's reading: its value as in the recordings, divided by the channel's entry in
 * STAER_UNITS, and rounded. Values beyond 24 bits are clipped. Channels are in the recordings'
 * order, which STAER_CHANNEL_NAMES gives if they had names. For a line of spikes, a reading counts
 * the spikes since the last sample, in as many adjacent inputs as the manifest's `downscale`. */
typedef int32_t staer_sample;
#endif

/* The RAM of the front end, which turns samples into frames: 3 KB for sound, and otherwise 9 bytes
 * for each channel. It is part of a `staer_net`, and its fields are private to the library. */
typedef struct {
#if STAER_TAKES_SOUND
    staer_bin bins[256];
    int16_t history[512]; /* a ring of the latest samples */
    int32_t oldest;
#else
    int32_t sums[STAER_CHANNELS], last[STAER_CHANNELS];
#endif
    int32_t waiting; /* the samples taken since the last frame */
    uint8_t frame[STAER_CHANNELS];
} staer_front_end;
#endif

/* All the RAM of one network, apart from the stack. Its fields are private to the library. */
typedef struct {
    int64_t sums[1 + STAER_MAX_CLASSES]; /* a zero for STAER_NOTHING, and then the logits */
#ifdef STAER_TAKES_SIGNAL
    staer_front_end front_end;
#endif
    const uint8_t *weights;
    int32_t steps, computed; /* the steps that have ended, and those included in `sums` */
    uint8_t is_filled, has_input; /* whether any step had input, and any step that has ended */
    uint8_t is_timed;
    uint32_t start_us, length_us;
    uint32_t opens_us, closes_us; /* the open step's start and end, relative to `start_us` */
    int32_t arena[STAER_ARENA_BYTES / 4];
} staer_net;

/* Weights */

/* weights.bin, compiled in. Firmware that loads its own weights needn't link staer_weights.c. */
extern const uint32_t staer_weights[];
extern const uint32_t staer_weights_bytes;

/* Checks the weights, switches `net` to them and resets it. Call this before any other function.
 * The weights may have any alignment, and are read in place, so they must stay there while in use.
 * `bytes` may reach past their end, as the size of a flash partition does. If it refuses them,
 * it returns a status from STAER_NO_WEIGHTS to STAER_TOO_MANY_CLASSES, and `net` is unchanged. */
staer_status staer_load(staer_net *net, const void *weights, uint32_t bytes);

/* The number of classes in the loaded weights. */
int32_t staer_class_count(const staer_net *net);

/* The UTF-8 name of a class, which lies in the weights. It is "nothing" for STAER_NOTHING, and a
 * null pointer if there is no such class. */
const char *staer_class_name(const staer_net *net, int32_t index);

/* Input. A sample has STAER_STEPS steps, and input is added to the one that is open. A frame is
 * [STAER_CHANNELS][STAER_HEIGHT][STAER_WIDTH] bytes of counts or pixels, and is copied. Unless
 * stated otherwise, these functions return STAER_OK, STAER_OVER or STAER_NO_WEIGHTS. */

/* Starts a new sample, with every neuron at rest. The weights stay loaded. */
void staer_reset(staer_net *net);

/* Adds a frame to the open step. Each value saturates at 255. */
staer_status staer_add_frame(staer_net *net, const uint8_t *frame);

/* Ends the open step, and opens the next one if there is any. */
staer_status staer_step(staer_net *net);

/* Ends all the remaining steps. It returns STAER_OK, not STAER_OVER, even if there are none.
 * A signal that is short is padded as in training: with silence, or with its last sample where
 * STAER_HOLDS_LAST is 1. */
staer_status staer_finish(staer_net *net);

/* Resets, and runs a whole sample of `frames` consecutive frames. A single frame is repeated at
 * every step, as for an image. With STAER_STEPS frames each step takes one, and with twice as many
 * it takes two. Returns STAER_OK, STAER_WRONG_FRAMES or STAER_NO_WEIGHTS. */
staer_status staer_run(staer_net *net, const uint8_t *sample, int32_t frames);

#ifdef STAER_TAKES_SIGNAL
/* Takes the next samples of the clip, and runs a step after every STAER_HOP of them. `samples` is
 * [count][STAER_SIGNAL_CHANNELS], evenly spaced at STAER_RATE_HZ, and is not kept. `count` may be
 * any number from 0, and the answer doesn't depend on how a clip is cut into blocks.
 *
 * Returns STAER_OVER once the clip has had STAER_STEPS * STAER_HOP samples, and takes no more than
 * those. Unless `taken` is a null pointer, it gets the number that this call took. After
 * STAER_OVER, read the class, reset, and add the rest. End a shorter clip with `staer_finish`. */
staer_status staer_add_samples(staer_net *net, const staer_sample *samples, int32_t count,
                               int32_t *taken);
#endif

#if STAER_TAKES_EVENTS
/* Ends the steps that are over at `time_us`, and then counts an event. `x` and `y` are on the whole
 * sensor, and a polarity above 0 is ON. As in training, events are downscaled, and those of hot
 * pixels or outside the crop are ignored. STAER_LATE and STAER_OUTSIDE reject the event. After
 * STAER_OVER, read the class, reset, and add the event again.
 *
 * Times may wrap around at 32 bits. A time more than half a window before the window's start ends
 * the window too, because the clock has restarted or has run on for over half its range. */
staer_status staer_add_event(staer_net *net, int32_t x, int32_t y, int32_t polarity,
                             uint32_t time_us);

/* Ends the steps that are over at `time_us`. Call it regularly, since a still scene sends no
 * events. Returns STAER_LATE for a time before the open step, and STAER_OVER once the sample is
 * complete. */
staer_status staer_advance(staer_net *net, uint32_t time_us);

#if STAER_WINDOW_US
/* Resets, and opens the next window at `start_us`, which may be up to a window plus a stride ahead.
 * An event from earlier than that limit opens the window at once. After a plain `staer_reset`, the
 * first call of `staer_add_event` or `staer_advance` opens it. */
void staer_reset_at(staer_net *net, uint32_t start_us);
#else
/* Resets for a recording whose first and last events have these times. This model's steps are equal
 * shares of the recording. After a plain `staer_reset`, times don't end any step. */
void staer_reset_between(staer_net *net, uint32_t first_us, uint32_t last_us);
#endif
#endif

/* Output. If STAER_BY_LAYER is 1, the network runs when the last step ends. Asking for output
 * before that runs it again from the first step. */

/* An array inside `net` with each class's sum over the steps that have ended. Later calls on `net`
 * overwrite it. Index STAER_NOTHING may be read too, and holds 0. */
const int64_t *staer_logits(staer_net *net);

/* The index of the class with the largest sum, or the first of a tie. It is STAER_NOTHING if the
 * ended steps had no counted event and only blank frames: zeros, or an image of one colour. */
int32_t staer_class(staer_net *net);

/* Writes the factor from sums to logits, which changes with the weights. A class's mean logit is
 * sum * mantissa * 2^exponent / steps, and the softmax of these logits gives the confidence. */
void staer_logit_scale(const staer_net *net, int64_t *mantissa, int32_t *exponent);

#ifdef __cplusplus
}
#endif

#endif

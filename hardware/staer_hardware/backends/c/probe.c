/* Runs the library on a sample, and writes a report of what it computes.
 *
 * A report opens with four 64-bit words: two for the logits' scale, the class, and the count of
 * instructions. Then come each step's additions to the logits and, if asked for, each firing
 * layer's frames in the library's layout. A report on raw samples ends with the front end's frames.
 * This file must also compile with earlier releases.
 */
#include "c/staer.h"

static void watch(staer_net *net, int32_t node, int32_t step);
#define WATCH watch
#ifdef STAER_TAKES_SIGNAL
static void watch_frame(staer_net *net);
#define WATCH_FRAME watch_frame
#endif
#ifdef STAER_HAS_DETECTOR
static void watch_event(staer_detector *detector);
#define WATCH_EVENT watch_event
#endif
#include "c/staer.c"

#ifndef TICKS /* only an emulated board counts instructions */
#define TICKS 0u
#define INSTRUCTIONS_A_TICK 0
#endif

#define HEADER_BYTES 32
#if STAER_SOURCES_VERSION < 3
#define logits_of(net) ((net)->logits)
#endif

typedef struct {
    staer_net net; /* first, so that its address is the probe's */
    void *report;
    int32_t with_spikes;
    int64_t before[STAER_MAX_CLASSES]; /* the logits of the step before */
} Probe;

#ifdef PROGRAM
static void note(Probe *probe, int64_t at, const void *bytes, size_t count);
#else
static void note(Probe *probe, int64_t at, const void *bytes, size_t count) {
    memcpy((uint8_t *)probe->report + at, bytes, count);
}
#endif

static int32_t spike_bytes(const Node *node) {
    const int fires = node->operation == LAYER && node->kind != READOUT;
    return fires ? node->output->shape.height * node->output->row_bytes : 0;
}

static void watch(staer_net *net, int32_t node, int32_t step) {
    Probe *probe = (Probe *)net;
    const int64_t sums = 8 * (int64_t)staer_class_count(net);
    if (!probe->report) return;
    if (node == NODE_COUNT) {
        const int64_t *logits = logits_of(net);
        for (int32_t k = 0; k < staer_class_count(net); k++)
            probe->before[k] = logits[k] - (step ? probe->before[k] : 0);
        note(probe, HEADER_BYTES + step * sums, probe->before, (size_t)sums);
        memcpy(probe->before, logits, (size_t)sums);
    }
    if (node == NODE_COUNT || !probe->with_spikes) return;
    int64_t at = HEADER_BYTES + STAER_STEPS * sums;
    for (int32_t n = 0; n < node; n++) at += STAER_STEPS * (int64_t)spike_bytes(NODES + n);
    const int64_t size = spike_bytes(NODES + node);
    note(probe, at + step * size, frame_of(net->arena, NODES[node].output, step), (size_t)size);
}

int64_t probe_bytes(void) { return sizeof(Probe); }

int32_t probe_start(Probe *probe) {
    return staer_load(&probe->net, staer_weights, staer_weights_bytes);
}

void probe_open(Probe *probe, void *report, int32_t with_spikes) {
    probe->report = report, probe->with_spikes = with_spikes;
}

static void note_answer(Probe *probe) {
    int64_t header[3];
    int32_t exponent;
    staer_logit_scale(&probe->net, header, &exponent);
    header[1] = exponent, header[2] = staer_class(&probe->net);
    note(probe, 0, header, sizeof header);
}

int32_t probe_sample(Probe *probe, const uint8_t *sample, int32_t frames) {
    const staer_status status = staer_run(&probe->net, sample, frames);
    note_answer(probe);
    return status;
}

#ifdef STAER_TAKES_SIGNAL
static void watch_frame(staer_net *net) {
    Probe *probe = (Probe *)net;
    if (!probe->report) return;
    int64_t at = HEADER_BYTES + STAER_STEPS * 8 * (int64_t)staer_class_count(net);
    for (const Node *node = NODES; probe->with_spikes && node != NODES + NODE_COUNT; node++)
        at += STAER_STEPS * (int64_t)spike_bytes(node);
    note(probe, at + net->steps * STAER_CHANNELS, net->front_end.frame, STAER_CHANNELS);
}

/* A clip is the number of its blocks, the length of each, and then all its samples. The samples go
 * on from those that the library says it took, so a wrong count shows up as a mismatch. */
void probe_clip(Probe *probe, const int32_t *clip) {
    const staer_sample *next = (const staer_sample *)(clip + 1 + clip[0]);
    staer_reset(&probe->net);
    for (int32_t block = 1, taken; block <= clip[0]; block++) {
        if (staer_add_samples(&probe->net, next, clip[block], &taken) != STAER_OK) break;
        next += taken * STAER_SIGNAL_CHANNELS;
    }
    staer_finish(&probe->net);
    if (probe->report) note_answer(probe);
}
#endif

#if STAER_TAKES_EVENTS
/* To feed a sample as camera events, call `probe_first`, `probe_events` any number of times, and
 * `probe_last`. Only time ends a step. An event that the library refuses shows up as a mismatch. */
void probe_first(Probe *probe, uint32_t first_us, uint32_t last_us) {
#if STAER_WINDOW_US
    (void)last_us;
    staer_reset(&probe->net);
    staer_advance(&probe->net, first_us);
#else
    staer_reset_between(&probe->net, first_us, last_us);
#endif
}

/* Each event is four words: t, x, y and p. */
void probe_events(Probe *probe, const uint32_t *e, int32_t count) {
    for (; count--; e += 4)
        staer_add_event(&probe->net, (int32_t)e[1], (int32_t)e[2], (int32_t)e[3], e[0]);
}

void probe_last(Probe *probe, uint32_t last_us) {
    staer_advance(&probe->net, last_us + 1);
    note_answer(probe);
}
#endif

#ifdef STAER_HAS_DETECTOR
#include "probe_detector.c"
#endif
#ifdef STAER_LEARNS
#include "probe_learner.c"
#endif

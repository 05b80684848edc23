/* Runs the library on a sample, and notes what it computes on the way.
 *
 * A report is the logits' scale and the count of instructions, in three 64-bit words; what each
 * step adds to the logits; and then, if asked for, each firing layer's frames as they lie.
 */
#include "c/staer.h"

static void watch(staer_net *net, int32_t node, int32_t step);
#define WATCH watch
#include "c/staer.c"

#define HEADER_BYTES 24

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
        for (int32_t k = 0; k < staer_class_count(net); k++)
            probe->before[k] = net->logits[k] - (step ? probe->before[k] : 0);
        note(probe, HEADER_BYTES + step * sums, probe->before, (size_t)sums);
        memcpy(probe->before, net->logits, (size_t)sums);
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

int32_t probe_sample(Probe *probe, const uint8_t *sample, int32_t frames, void *report,
                     int32_t with_spikes) {
    probe->report = report, probe->with_spikes = with_spikes;
    const staer_status status = staer_run(&probe->net, sample, frames);
    int64_t header[2];
    int32_t exponent;
    staer_logit_scale(&probe->net, header, &exponent);
    header[1] = exponent;
    note(probe, 0, header, sizeof header);
    return status;
}

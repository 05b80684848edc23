/* The detector: it answers once for each event that the gate finds, bit for bit as in detector.py.
 *
 * This header reads the detector's settings, and judges the network's sums. The one that it
 * includes turns the sensor's stream into events. staer.c includes this at its end.
 */

#include "staer_gate.h"

/* A test may define this, to see each event that is judged, even one answered with nothing. */
#ifndef WATCH_EVENT
#define WATCH_EVENT(detector) ((void)0)
#endif

/* The index of the weights' word at which the detector's block starts. */
static int32_t block_at(const staer_net *net) {
    return header_word(net, LENGTH) / 4 - DETECTOR_WORDS;
}

/* The index of the first class that was taught and never trained. */
static int32_t first_taught(const staer_net *net) {
    return header_word(net, CLASSES) - header_word(net, block_at(net) - 1);
}

/* A learner's head has a threshold of its own, which follows the detector's in proportion. */
static int64_t threshold_of(const staer_detector *d) {
#ifdef STAER_LEARNS
    const staer_learner *l = taught(d->net);
    if (l) {
        const int64_t usual = long_at(d->net->weights, block_at(d->net) + MARGIN_LOW);
        const int64_t own = l->lead * l->classes;
        if (d->threshold == usual) return own;
        const int64_t asked = LEAST(MOST(d->threshold, 0), INT64_C(1) << 54);
        const int64_t share = LEAST(256 * asked / usual, 256 * 64); /* in 256ths */
        return own / 256 * share + own % 256 * share / 256;
    }
#endif
    return d->threshold;
}

/* Ends the event whose sums are in the net. `now` is when its last tick ended. */
static staer_status judge(staer_detector *d, staer_time now, uint32_t tick) {
    const int64_t *sums = logits_of(d->net);
    const int32_t classes = staer_class_count(d->net);
    int32_t best = 0;
    int64_t total = 0;
    for (int32_t k = 0; k < classes; k++) {
        if (sums[k] > sums[best]) best = k;
        total += sums[k];
    }
    staer_detection *found = &d->detection;
    found->margin = classes * sums[best] - total;
    if (best >= first_taught(d->net)) found->margin += found->margin / 4;
    found->answer = stands_out(&d->gate) ? STAER_UNKNOWN : STAER_NOTHING;
    if (found->margin >= threshold_of(d)) found->answer = best;
    found->start = now - (staer_time)d->gate.age * tick;
    found->end = now - (staer_time)d->gate.quiet * tick;
    found->answered = now;
    WATCH_EVENT(d);
    close_gate(&d->gate);
    d->is_judging = 0, d->progress = 0;
    return found->answer == STAER_NOTHING ? STAER_AGAIN : STAER_DETECTED;
}

/* The gate stays as it is until its event has been judged. What is too short is dropped. */
static void end_event(staer_detector *d) {
    d->is_judging = (uint8_t)is_event(&d->gate);
    if (!d->is_judging) close_gate(&d->gate);
}

#if STAER_TAKES_EVENTS
#include "staer_listen_events.h"
#else
#include "staer_listen_signal.h"
#endif

staer_status staer_listen(staer_detector *detector, staer_net *net) {
    memset(detector, 0, sizeof *detector);
    if (!net->weights) return STAER_NO_WEIGHTS;
    const uint8_t *block = net->weights + 4 * block_at(net);
    if (word_at(block, DETECTOR_MAGIC) != DETECTOR_MAGIC_WORD) return STAER_NO_DETECTOR;
    if (word_at(block, GATE_LONGEST) > MAX_TICKS) return STAER_WRONG_NETWORK;
    staer_gate *g = &detector->gate;
    g->least = word_at(block, GATE_LEAST), g->ratio = word_at(block, GATE_RATIO);
    g->fall = word_at(block, GATE_FALL), g->hangover = word_at(block, GATE_HANGOVER);
    g->shortest = word_at(block, GATE_SHORTEST), g->longest = word_at(block, GATE_LONGEST);
    memcpy(&detector->threshold, block + 4 * MARGIN_LOW, 8);
    detector->detection.answer = STAER_NOTHING;
    detector->net = net;
    start_listening(detector, block);
    return STAER_OK;
}

const staer_detection *staer_detected(const staer_detector *detector) {
    return &detector->detection;
}

int64_t staer_threshold(const staer_detector *detector) { return detector->threshold; }

void staer_set_threshold(staer_detector *detector, int64_t margin) { detector->threshold = margin; }

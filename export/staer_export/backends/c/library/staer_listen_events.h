/* Cuts a camera's stream into events, bit for bit as `CameraListener` in listening.py does.
 *
 * What passes the filter is counted straight into the net's open step, so the sample needs no RAM
 * of its own. A tick that doesn't open the gate is wiped again.
 */

#include "staer_activity_filter.h"
#if STAER_BY_LAYER
#include "staer_slices.h"
#endif

static void start_listening(staer_detector *d, const uint8_t *block) {
    d->filter.period_us = (uint32_t)word_at(block, PERIOD_US);
    d->tick_us = d->filter.period_us * (uint32_t)word_at(block, PERIODS_A_TICK);
    d->ticks_a_share = word_at(block, TICKS_A_SHARE);
    d->must_reset = 1;
}

/* How many of the net's steps must have ended before the open tick can count anything. */
static int32_t steps_due(const staer_detector *d) {
    const uint32_t share = (uint32_t)(d->gate.age / d->ticks_a_share);
    return d->is_judging || share >= SHARES ? STAER_STEPS : (int32_t)(share * STAER_STEPS / SHARES);
}

static int has_work(const staer_detector *d) {
    return d->must_reset || d->is_judging || d->net->steps < steps_due(d);
}

static staer_status work(staer_detector *d) {
    staer_net *net = d->net;
    if (d->must_reset) {
        staer_reset(net);
        d->must_reset = 0;
    } else if (net->steps < steps_due(d)) {
        if (STAER_BY_LAYER) end_step(net);
        else staer_step(net);
#if STAER_BY_LAYER
    } else if (d->progress < SLICES) {
        run_slice(net, d->progress++);
#endif
    } else {
        d->must_reset = 1; /* at the next call, so that the sums can be read first */
        return judge(d, d->now, d->tick_us);
    }
    return STAER_AGAIN;
}

/* Ends the open tick. If silence would change nothing, it ends all `ticks` at once. */
static void end_tick(staer_detector *d, uint32_t ticks) {
    staer_gate *g = &d->gate;
    staer_net *net = d->net;
    if (d->level || g->age || background_of(g)) ticks = 1;
    d->now += ticks * d->tick_us;
    open_period(&d->filter, d->now);
    take_level(g, d->level);
    d->level = 0;
    if (is_over(g)) end_event(d);
    if (g->age) return;
    if (net->steps) d->must_reset = 1;
    else if (net->is_filled) clear_frame(net->arena, FIRST, 0);
    net->is_filled = 0;
}

/* Whether the open tick holds `time_us` and can count. Until it does, `ready_us` stays 0. */
static int is_ready(staer_detector *d, uint32_t time_us) {
    d->ready_us = has_work(d) ? 0 : d->tick_us;
    return time_us - d->now < d->ready_us;
}

staer_status staer_listen_until(staer_detector *detector, uint32_t time_us) {
    if (time_us - detector->now < detector->ready_us) return STAER_OK;
    if (!detector->net) return STAER_NO_DETECTOR;
    if (!detector->is_timed) detector->now = detector->filter.start_us = time_us;
    detector->is_timed = 1;
    const uint32_t elapsed = time_us - detector->now;
    if (has_work(detector)) {
        if (work(detector) == STAER_DETECTED) return STAER_DETECTED;
    } else if (elapsed > UINT32_MAX - STAER_LATE_US) {
        return STAER_LATE; /* anything earlier is a clock that restarted, and counts as a silence */
    } else if (elapsed >= detector->tick_us) {
        end_tick(detector, elapsed / detector->tick_us);
    }
    return is_ready(detector, time_us) ? STAER_OK : STAER_AGAIN;
}

/* Counts an event that has passed the filter. Of a long event, the network sees the start. */
NOINLINE staer_status count_event(staer_detector *d, uint32_t x, uint32_t y, int32_t polarity) {
    staer_net *net = d->net;
    d->level += d->level < MAX_LEVEL;
    if (net->steps == STAER_STEPS) return STAER_OK;
    uint8_t *open = frame_of(net->arena, FIRST, net->steps);
    count_in(open, polarity > 0, (int32_t)(y / DOWNSCALE), (int32_t)(x / DOWNSCALE), 1);
    net->is_filled = 1;
    return STAER_OK;
}

staer_status staer_listen_event(staer_detector *detector, int32_t x, int32_t y, int32_t polarity,
                                uint32_t time_us) {
    if (x < 0 || x >= STAER_SENSOR_WIDTH || y < 0 || y >= STAER_SENSOR_HEIGHT) return STAER_OUTSIDE;
    staer_activity_filter *f = &detector->filter;
    if (SELDOM(time_us - detector->now >= detector->ready_us)) {
        const staer_status status = staer_listen_until(detector, time_us);
        if (status != STAER_OK) return status;
    }
    const uint32_t column = (uint32_t)(x - CROP_LEFT), row = (uint32_t)(y - CROP_TOP);
    if (column >= CROP_COLUMNS || row >= CROP_ROWS) return STAER_OK;
    if (HOT_COUNT && is_hot((uint32_t)(y * STAER_SENSOR_WIDTH + x))) return STAER_OK;
    /* An event that is out of order, but within the open tick, falls into the open period. */
    if (SELDOM((int32_t)(time_us - f->start_us) >= (int32_t)f->period_us)) open_period(f, time_us);
    if (!is_supported(f, column / CELL_SIZE, row / CELL_SIZE)) return STAER_OK;
    return count_event(detector, column, row, polarity);
}

staer_status staer_listen_finish(staer_detector *detector) {
    if (!detector->net) return STAER_NO_DETECTOR;
    if (!detector->level && !detector->gate.age) return STAER_OK;
    const staer_status status = staer_listen_until(detector, detector->now + detector->tick_us);
    return status == STAER_DETECTED ? STAER_DETECTED : STAER_AGAIN;
}

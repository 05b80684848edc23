/* Bins a camera's events into input frames, as in training. staer.c includes this at its end. */

static void start_clock(staer_net *net, uint32_t start_us, uint32_t length_us) {
    net->is_timed = 1, net->start_us = start_us, net->length_us = length_us;
}

#if STAER_WINDOW_US
void staer_reset_at(staer_net *net, uint32_t start_us) {
    staer_reset(net);
    start_clock(net, start_us, STAER_WINDOW_US);
}
#else
void staer_reset_between(staer_net *net, uint32_t first_us, uint32_t last_us) {
    staer_reset(net);
    start_clock(net, first_us, last_us - first_us);
}
#endif

/* When a step starts, in microseconds after `start_us`. A sample's time is cut into SHARES equal
 * parts, and each step takes a run of them. */
static uint32_t opening(const staer_net *net, int32_t step) {
    const uint32_t share = ((uint32_t)step * SHARES + STAER_STEPS - 1) / STAER_STEPS;
    if (share == SHARES && !STAER_WINDOW_US) return net->length_us + 1; /* after the last event */
    const uint32_t length = MOST(net->length_us, 1);
    return length / SHARES * share + (length % SHARES * share + SHARES - 1) / SHARES;
}

static int is_untouched(const staer_net *net) { return !net->steps && !net->is_filled; }

/* Whether a time lies before the sample's start. A clock of 32 bits can't tell a long silence from
 * a restart, and both must end a window. So only what lies shortly before one counts as early. */
static int is_early(const staer_net *net, uint32_t elapsed) {
    if (!STAER_WINDOW_US) return elapsed > MOST(net->length_us, (uint32_t)INT32_MAX);
    /* Windows that overlap, or that leave gaps, are opened ahead of their time. */
    const uint32_t lead = LEAST((int64_t)STAER_WINDOW_US + STAER_STRIDE_US, INT32_MAX);
    return elapsed > UINT32_MAX - (is_untouched(net) ? lead : STAER_WINDOW_US / 2);
}

staer_status staer_advance(staer_net *net, uint32_t time_us) {
    const uint32_t ahead = time_us - net->start_us;
    if (STAER_WINDOW_US && is_untouched(net) && ahead > INT32_MAX && !is_early(net, ahead))
        net->is_timed = 0; /* the clock has jumped since the window was opened */
    if (STAER_WINDOW_US && !net->is_timed) { /* the step that is open starts now */
        start_clock(net, time_us, STAER_WINDOW_US);
        net->start_us -= opening(net, net->steps);
    }
    const uint32_t elapsed = time_us - net->start_us;
    for (; net->is_timed && refusal(net) == STAER_OK; staer_step(net)) {
        if (!net->closes_us) {
            net->opens_us = opening(net, net->steps);
            net->closes_us = opening(net, net->steps + 1);
        }
        if (elapsed < net->opens_us || is_early(net, elapsed)) return STAER_LATE;
        if (elapsed < net->closes_us) break;
    }
    return refusal(net);
}

static int is_hot(uint32_t pixel) {
    int32_t low = 0, high = HOT_COUNT;
    while (low < high) {
        const int32_t middle = (low + high) / 2;
        if (HOT_PIXELS[middle] < pixel) low = middle + 1;
        else high = middle;
    }
    return HOT_PIXELS[low] == pixel; /* the table ends in a pixel that no sensor has */
}

staer_status staer_add_event(staer_net *net, int32_t x, int32_t y, int32_t polarity,
                             uint32_t time_us) {
    if (x < 0 || x >= STAER_SENSOR_WIDTH || y < 0 || y >= STAER_SENSOR_HEIGHT) return STAER_OUTSIDE;
    const staer_status status = staer_advance(net, time_us);
    if (status != STAER_OK || is_hot((uint32_t)(y * STAER_SENSOR_WIDTH + x))) return status;
    x -= CROP_LEFT, y -= CROP_TOP;
    if (x < 0 || x >= CROP_COLUMNS || y < 0 || y >= CROP_ROWS) return STAER_OK;
    uint8_t *open = frame_of(net->arena, FIRST, net->steps);
    count_in(open, polarity > 0, y / DOWNSCALE, x / DOWNSCALE, 1);
    net->is_filled = 1;
    return STAER_OK;
}

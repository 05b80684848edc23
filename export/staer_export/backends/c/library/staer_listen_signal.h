/* Cuts a signal's stream into events, bit for bit as `SignalListener` in listening.py does.
 *
 * A tick is a hop. A ring keeps the latest ones: raw samples for sound, whose frames cost too much
 * to make while the gate is closed, and otherwise frames. An open event's frames are stored, from
 * STAER_LEAD ticks before it. When it ends, the network runs on STAER_STEPS of them.
 */

#if STAER_TAKES_SOUND
#define RING_SAMPLES (STAER_RING_HOPS * STAER_HOP)

static void start_listening(staer_detector *d, const uint8_t *block) {
    d->group = word_at(block, SOUND_GROUP);
}

INLINE void keep_samples(staer_detector *d, const staer_sample *samples, int32_t count) {
    memcpy(d->ring + d->slot * STAER_HOP + d->waiting, samples, 2 * (size_t)count);
}

/* The sum of the absolute differences between the sums of consecutive groups of samples. */
static int32_t level_of_hop(staer_detector *d) {
    const int32_t group = d->group;
    const int16_t *next = d->ring + d->slot * STAER_HOP;
    const int16_t *const end = next + STAER_HOP / group * group;
    int32_t level = 0, before = 0;
    for (int32_t i = 0; i < LEAST(group, STAER_HOP); i++) before += next[i];
    while (next < end) {
        const int16_t *const stop = next + group;
        int32_t sum = 0;
        do sum += *next++;
        while (next < stop);
        level += sum < before ? before - sum : sum - before, before = sum;
    }
    return level;
}

/* The frame that ends with the hop in `slot`. The net's front end serves as scratch memory. */
static const uint8_t *frame_in(staer_detector *d, int32_t slot) {
    staer_front_end *f = &d->net->front_end;
    const int32_t end = (slot + 1) * STAER_HOP, wrapped = MOST(MEL_WINDOW - end, 0);
    const int32_t rest = MEL_WINDOW - wrapped;
    memcpy(f->history, d->ring + RING_SAMPLES - wrapped, 2 * (size_t)wrapped);
    memcpy(f->history + wrapped, d->ring + end - rest, 2 * (size_t)rest);
    f->oldest = 0;
    make_frame(f);
    return f->frame;
}
#else
static void fill_ring(staer_detector *d) {
    for (int32_t slot = 0; slot < STAER_RING_HOPS; slot++)
        memcpy(d->ring[slot], d->front_end.frame, STAER_CHANNELS);
}

static void start_listening(staer_detector *d, const uint8_t *block) {
    (void)block;
    make_frame(&d->front_end); /* no spikes came before the stream */
    fill_ring(d);
}

INLINE void keep_samples(staer_detector *d, const staer_sample *samples, int32_t count) {
    take_samples(&d->front_end, samples, count);
}

/* The sum of a sensor's changes since the frame before, or of a line's spikes. */
static int32_t level_of_hop(staer_detector *d) {
    const uint8_t *frame = d->front_end.frame;
    const uint8_t *before = d->ring[(d->slot ? d->slot : STAER_RING_HOPS) - 1];
    make_frame(&d->front_end);
    if (STAER_HOLDS_LAST && !d->now) fill_ring(d); /* a sensor had its first reading before */
    int32_t level = 0;
    for (int32_t c = 0; c < STAER_CHANNELS; c++) {
        const int32_t change = frame[c] - (STAER_HOLDS_LAST ? before[c] : 0);
        level += change < 0 ? -change : change;
    }
    memcpy(d->ring[d->slot], frame, STAER_CHANNELS);
    return level;
}

INLINE const uint8_t *frame_in(staer_detector *d, int32_t slot) { return d->ring[slot]; }
#endif

static void end_tick(staer_detector *d) {
    take_level(&d->gate, level_of_hop(d));
    d->slot = d->slot + 1 < STAER_RING_HOPS ? d->slot + 1 : 0;
    d->waiting = 0, d->now += STAER_HOP;
    if (is_over(&d->gate)) end_event(d);
    if (d->gate.age) d->owed = d->gate.age == 1 ? STAER_LEAD + 1 : 1;
}

/* Stores the oldest of the frames that the open event still lacks. */
static void store_frame(staer_detector *d) {
    const int32_t row = STAER_LEAD + d->gate.age - d->owed;
    const int32_t slot = (d->slot + STAER_RING_HOPS - d->owed--) % STAER_RING_HOPS;
    if (row < STAER_EVENT_FRAMES) memcpy(d->frames[row], frame_in(d, slot), STAER_CHANNELS);
}

/* A movement starts its sample. A sound lies near the middle, and is placed by its energy. */
static staer_status run_next_step(staer_detector *d) {
    if (!d->progress) {
        staer_reset(d->net);
        if (STAER_TAKES_SOUND) d->first = STAER_LEAD + centre_of(&d->gate) - STAER_STEPS * 7 / 16;
    }
    const int32_t row = d->first + d->progress++, last = STAER_LEAD + d->gate.age - 1;
#if !STAER_TAKES_SOUND && !STAER_HOLDS_LAST
    if (row <= last) staer_add_frame(d->net, d->frames[row]);
#else
    staer_add_frame(d->net, d->frames[LEAST(MOST(row, 0), last)]);
#endif
    staer_step(d->net);
    return d->progress < STAER_STEPS ? STAER_AGAIN : judge(d, d->now, STAER_HOP);
}

INLINE int has_work(const staer_detector *d) { return d->owed || d->is_judging; }

static staer_status work(staer_detector *d) {
    if (!d->owed) return run_next_step(d);
    store_frame(d);
    return STAER_AGAIN;
}

staer_status staer_listen_samples(staer_detector *detector, const staer_sample *samples,
                                  int32_t count, int32_t *taken) {
    *taken = 0;
    if (!detector->net) return STAER_NO_DETECTOR;
    if (has_work(detector)) {
        if (work(detector) == STAER_DETECTED) return STAER_DETECTED;
    } else if (count > 0) {
        *taken = LEAST(count, STAER_HOP - detector->waiting);
        keep_samples(detector, samples, *taken);
        if ((detector->waiting += *taken) == STAER_HOP) end_tick(detector);
    }
    return has_work(detector) || *taken < count ? STAER_AGAIN : STAER_OK;
}

staer_status staer_listen_finish(staer_detector *detector) {
    if (!detector->net) return STAER_NO_DETECTOR;
    if (!has_work(detector)) end_event(detector);
    return has_work(detector) ? work(detector) : STAER_OK;
}

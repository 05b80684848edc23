/* Streams a recording through the detector, as firmware would. probe.c includes this at its end.
 *
 * Each judged event is reported in 64-bit words: its start, end and time of answer on the
 * recording's clock, the answer, its instructions since the gate opened, and then its sums.
 */

#define EVENT_WORDS 5

typedef struct {
    staer_detector detector; /* first, so that its address is the listener's */
    Probe probe;
    void (*report)(const int64_t *words, int32_t count);
    int64_t now, idle_us; /* the time of the input, and how often a camera's detector is told it */
    int64_t idle_at;
    int64_t total, longest, since_opening; /* instructions: of all calls, of one, and of an event */
    int32_t is_counted, has_event;
    int64_t words[EVENT_WORDS + STAER_MAX_CLASSES];
} Listener;

static void watch_event(staer_detector *detector) { ((Listener *)detector)->has_event = 1; }

static void report_event(Listener *l, staer_status status) {
    const staer_detection *found = staer_detected(&l->detector);
    const int32_t classes = staer_class_count(&l->probe.net);
    const int64_t answered = l->now + (int32_t)(found->answered - (staer_time)l->now);
    l->words[0] = answered - (int64_t)(found->answered - found->start);
    l->words[1] = answered - (int64_t)(found->answered - found->end);
    l->words[2] = answered;
    l->words[3] = status == STAER_DETECTED ? found->answer : STAER_NOTHING;
    l->words[4] = l->since_opening;
    memcpy(l->words + EVENT_WORDS, staer_logits(&l->probe.net), 8 * (size_t)classes);
    l->report(l->words, EVENT_WORDS + classes);
    l->has_event = 0;
}

/* Takes note of a call that has returned, and says whether it must be repeated. */
static int goes_on(Listener *l, staer_status status, uint32_t ticks) {
    const int64_t instructions = (int64_t)ticks * INSTRUCTIONS_A_TICK;
    l->total += instructions, l->since_opening += instructions;
    l->longest = MOST(l->longest, instructions);
    if (l->has_event) report_event(l, status);
    if (!l->detector.gate.age) l->since_opening = 0;
    return status == STAER_AGAIN || status == STAER_DETECTED;
}

/* Repeats a call until its work is done. `then` follows each time. Reading the timer is slow. */
#define REPEAT(l, status, call, then)                                    \
    for (int again = 1; again;) {                                        \
        const uint32_t before = (l)->is_counted ? TICKS : 0;             \
        status = (call);                                                 \
        const uint32_t ticks = (l)->is_counted ? TICKS - before : 0;     \
        then;                                                            \
        again = goes_on(l, status, ticks);                               \
    }

int64_t probe_listener_bytes(void) { return sizeof(Listener); }

/* `job` holds whether to override the threshold, the threshold, the start, and `idle_us`. */
int32_t probe_listen(Listener *l, const int64_t *job, void (*report)(const int64_t *, int32_t)) {
    memset(l, 0, sizeof *l);
    l->report = report, l->now = l->idle_at = job[2], l->idle_us = job[3];
    int32_t status = probe_start(&l->probe);
    if (!status) status = staer_listen(&l->detector, &l->probe.net);
    if (job[0]) staer_set_threshold(&l->detector, job[1]);
    return status;
}

#if STAER_TAKES_EVENTS
typedef struct {
    int64_t t;
    uint16_t x, y;
    int32_t p; /* below 0, this is only a time */
} Row;

/* A block is the number of its rows in 64 bits, and then the rows. */
int32_t probe_block(Listener *l, const int64_t *block) {
    staer_detector *d = &l->detector;
    staer_status status = STAER_OK;
    const Row *row = (const Row *)(block + 1), *const end = row + *block;
    for (; row < end && status == STAER_OK; row++) {
        for (; l->idle_at <= row->t; l->idle_at += l->idle_us) {
            l->now = l->idle_at;
            REPEAT(l, status, staer_listen_until(d, (uint32_t)l->now), (void)0)
        }
        const uint32_t t = (uint32_t)(l->now = row->t);
        const int32_t x = row->x, y = row->y, p = row->p;
        if (p < 0) REPEAT(l, status, staer_listen_until(d, t), (void)0)
        else REPEAT(l, status, staer_listen_event(d, x, y, p, t), (void)0)
    }
    return status;
}
#else
/* A block is laid out like a clip of `probe_clip`. */
int32_t probe_block(Listener *l, const int32_t *block) {
    const staer_sample *next = (const staer_sample *)(block + 1 + *block);
    staer_status status = STAER_OK;
    for (int32_t part = 1; part <= *block && status == STAER_OK; part++) {
        int32_t left = block[part], taken;
        REPEAT(l, status, staer_listen_samples(&l->detector, next, left, &taken),
               (next += taken * STAER_SIGNAL_CHANNELS, left -= taken, l->now += taken))
    }
    return status;
}
#endif

/* The last report has two words: the instructions of all calls, and of the longest. */
int32_t probe_finish(Listener *l) {
    staer_status status = STAER_OK;
    REPEAT(l, status, staer_listen_finish(&l->detector), (void)0)
    l->words[0] = l->total, l->words[1] = l->longest;
    l->report(l->words, 2);
    return status;
}

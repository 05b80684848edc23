/* Teaches samples to a learner, as firmware would. probe.c includes this at its end.
 *
 * Each example is reported in 64-bit words: the instructions of classifying it and of teaching it,
 * the number of classes, and their sums for it once it is taught. The last report is the state.
 */

#define EXAMPLE_WORDS 3

typedef struct {
    Probe probe;
    staer_learner learner;
    void (*report)(const int64_t *words, int32_t count);
    int64_t words[EXAMPLE_WORDS + STAER_MAX_CLASSES + STAER_NEW_CLASSES];
} Student;

int64_t probe_student_bytes(void) { return sizeof(Student); }

int32_t probe_learn(Student *s, void (*report)(const int64_t *, int32_t)) {
    memset(s, 0, sizeof *s);
    s->report = report;
    const int32_t status = probe_start(&s->probe);
    if (status) return status;
    return staer_learn(&s->learner, &s->probe.net, staer_rule, staer_rule_bytes);
}

/* An example is its number of frames in a word, its class's name, and then the frames. */
int32_t probe_teach(Student *s, const int32_t *example) {
    staer_net *net = &s->probe.net;
    const char *name = (const char *)(example + 1);
    const uint32_t start = TICKS;
    staer_status status = staer_run(net, (const uint8_t *)name + STAER_NAME_BYTES, *example);
    staer_class(net);
    const uint32_t classified = TICKS;
    if (status == STAER_OK) status = staer_teach(&s->learner, name);
    s->words[1] = (int64_t)(TICKS - classified) * INSTRUCTIONS_A_TICK;
    s->words[0] = (int64_t)(classified - start) * INSTRUCTIONS_A_TICK;
    s->words[2] = staer_class_count(net);
    memcpy(s->words + EXAMPLE_WORDS, staer_logits(net), 8 * (size_t)s->words[2]);
    s->report(s->words, EXAMPLE_WORDS + staer_class_count(net));
    return status;
}

/* More of the learner follows its state, so rounding up to whole words reads nothing else. */
void probe_state(Student *s) {
    uint32_t bytes;
    const void *state = staer_state(&s->learner, &bytes);
    s->report(state, (int32_t)(bytes + 7) / 8);
}

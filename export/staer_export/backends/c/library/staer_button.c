/* An example: firmware with a "teach" button, for a model of sound or of a sensor.
 *
 * It announces each event that it detects. While the button is held, it learns from each event
 * instead, and saves what it has learnt. Define the functions below and those of staer_flash.h for
 * your board. It is compiled only with STAER_BUTTON defined.
 */
#include "staer.h"

#ifdef STAER_BUTTON
#include "staer_flash.h"

/* Points to the sensor's next samples, and returns their number. It returns 0 to end `main`. */
int32_t board_listen(const staer_sample **samples);
/* The name of the class whose button is held, or a null pointer. */
const char *board_button(void);
/* Tells the user something about a class, such as "heard" and "lights". */
void board_say(const char *what, const char *name);

static staer_net net;
static staer_learner learner;
static staer_detector detector;
static int current; /* the copy of the state that the next save leaves alone */

static void answer_event(void) {
    const char *name = board_button();
    if (!name) {
        board_say("heard", staer_class_name(&net, staer_detected(&detector)->answer));
    } else if (staer_teach(&learner, name) != STAER_OK) {
        board_say("can't learn", name);
    } else {
        board_say(staer_save_copy(&learner, &current) == STAER_OK ? "learnt" : "can't save", name);
        /* Fewer examples give many false warnings. */
        if (staer_examples(&learner, name) != 5) return;
        const int32_t other = staer_too_like(&learner, name);
        if (other != STAER_NOTHING) board_say("too like", staer_class_name(&net, other));
    }
}

int main(void) {
    if (staer_load(&net, staer_weights, staer_weights_bytes) != STAER_OK) return 1;
    if (staer_learn(&learner, &net, staer_rule, staer_rule_bytes) != STAER_OK) return 1;
    const staer_status restored = staer_restore_copy(&learner, &current);
    if (restored != STAER_OK && restored != STAER_NO_STATE) board_say("can't restore", "the state");
    if (staer_listen(&detector, &net) != STAER_OK) return 1;

    const staer_sample *next;
    for (int32_t left, taken; (left = board_listen(&next)) > 0;) {
        staer_status status;
        do {
            status = staer_listen_samples(&detector, next, left, &taken);
            next += taken * STAER_SIGNAL_CHANNELS, left -= taken;
            if (status == STAER_DETECTED) answer_event();
        } while (status != STAER_OK);
    }
    return 0;
}
#endif

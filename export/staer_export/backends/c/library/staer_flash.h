/* An example: two copies of a learner's state in flash, so that a power cut loses only one save.
 *
 * A save overwrites the older copy, and writes its serial number last. Until then, and whenever a
 * copy's checksum fails, the other copy counts. Define the three functions below for your board.
 */
#ifndef STAER_FLASH_H
#define STAER_FLASH_H

#include <string.h>

#include "staer.h"

/* A copy has the state, and at its end the serial number and that number's complement. Give each
 * copy flash pages of its own. Writes are in multiples of 4 bytes, from a multiple of 8. */
#define STAER_SERIAL_AT ((STAER_STATE_ROOM + 7) / 8 * 8)
#define STAER_COPY_BYTES (STAER_SERIAL_AT + 8)
#define STAER_PROTECTED (-1)

const uint8_t *board_flash(int copy); /* where copy 0 or 1 can be read */
void board_erase(int copy);
void board_write(int copy, uint32_t offset, const void *data, uint32_t bytes);

/* Serial numbers start at 1. A copy that is erased or unfinished has 0. */
static inline uint32_t staer_serial(int copy) {
    uint32_t pair[2];
    memcpy(pair, board_flash(copy) + STAER_SERIAL_AT, sizeof pair);
    return pair[0] == ~pair[1] ? pair[0] : 0;
}

/* Restores the newest copy that is whole, and sets `current` to it for `staer_save_copy`. If there
 * is none, it returns why the newest was refused, which is STAER_NO_STATE on a new device.
 *
 * A whole state that this firmware can't use is protected: no save succeeds until you have fetched
 * it, erased both copies, and called this again. */
static inline staer_status staer_restore_copy(staer_learner *learner, int *current) {
    const int newest = *current = staer_serial(1) > staer_serial(0);
    if (!staer_serial(newest)) return STAER_NO_STATE;
    const staer_status status = staer_restore(learner, board_flash(newest), STAER_STATE_ROOM);
    if (status != STAER_DAMAGED && status != STAER_NO_STATE) {
        if (status != STAER_OK) *current = STAER_PROTECTED;
        return status;
    }
    if (staer_restore(learner, board_flash(!newest), STAER_STATE_ROOM) != STAER_OK) return status;
    *current = !newest;
    return STAER_OK;
}

/* Returns STAER_OK, STAER_FULL if the copies are protected, or STAER_DAMAGED if the flash doesn't
 * hold what was written. */
static inline staer_status staer_save_copy(staer_learner *learner, int *current) {
    if (*current == STAER_PROTECTED) return STAER_FULL;
    const int spare = !*current;
    const uint32_t pair[2] = {staer_serial(*current) + 1, ~(staer_serial(*current) + 1)};
    uint32_t bytes;
    const void *state = staer_state(learner, &bytes);
    if (!state) return STAER_NO_RULE;
    board_erase(spare);
    board_write(spare, 0, state, bytes);
    if (memcmp(board_flash(spare), state, bytes)) return STAER_DAMAGED;
    board_write(spare, STAER_SERIAL_AT, pair, sizeof pair);
    if (staer_serial(spare) != pair[0]) return STAER_DAMAGED;
    *current = spare;
    return STAER_OK;
}

#endif

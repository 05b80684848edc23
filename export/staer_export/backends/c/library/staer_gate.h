/* The gate, which finds where an event starts and ends, bit for bit as in gate.py.
 *
 * It takes one level for each tick. It follows the background's level while it is closed, and opens
 * at a level well above that. Its constants are in staer_tables.h.
 */

/* Long division, bit by bit. It runs once an event, and needs no helper from the compiler. */
NOINLINE int32_t quotient_of(uint64_t dividend, uint64_t divisor) {
    uint64_t rest = 0;
    for (int bit = 0; bit < 64; bit++) {
        rest = rest << 1 | dividend >> 63, dividend <<= 1;
        if (rest >= divisor) rest -= divisor, dividend |= 1;
    }
    return (int32_t)dividend;
}

INLINE int32_t background_of(const staer_gate *g) { return g->floor >> FLOOR_BITS; }

/* Takes one tick's level, from 0 to MAX_LEVEL. */
static void take_level(staer_gate *g, int32_t level) {
    const int32_t background = background_of(g);
    if (!g->age && level <= MOST(g->least, background * g->ratio >> 3)) {
        g->floor += level - background;
        return;
    }
    g->peak = MOST(g->peak, level), g->lowest = g->age ? LEAST(g->lowest, level) : level;
    g->quiet++;
    const int32_t above_background = background * (g->ratio - 1) >> 3;
    if (level > g->least >> 1 && level > above_background && level > g->peak >> g->fall) {
        const uint32_t size = (uint32_t)level >> WEIGHT_SHIFT;
        const uint64_t energy = 1 + (uint64_t)size * size;
        g->quiet = 0, g->active++;
        g->weight += energy, g->moment += (uint32_t)g->age * energy;
    }
    g->age++, g->total += (uint32_t)level;
}

INLINE int is_event(const staer_gate *g) { return g->active >= g->shortest; }

INLINE int is_over(const staer_gate *g) {
    return g->quiet >= (is_event(g) ? g->hangover : g->shortest) || g->age >= g->longest;
}

/* Whether an event of no class is worth an "unknown", and is not a stir of the background. */
INLINE int stands_out(const staer_gate *g) {
    const int32_t background = MOST(background_of(g), g->lowest);
    return g->peak > MOST(2 * g->least, PROMINENCE * background) && g->active >= 2 * g->shortest;
}

/* The tick at the centre of the event's energy, counted from its first. */
INLINE int32_t centre_of(const staer_gate *g) { return quotient_of(g->moment, g->weight); }

/* What lasts too long for an event, such as a machine that starts, is the new background. */
static void close_gate(staer_gate *g) {
    if (g->age >= g->longest) g->floor = quotient_of(g->total, (uint32_t)g->age) << FLOOR_BITS;
    g->age = g->quiet = g->active = g->peak = 0;
    g->total = g->weight = g->moment = 0;
}

/* The background-activity filter of event cameras, bit for bit as in activity_filter.py.
 *
 * An event passes if an earlier one lay in one of the eight cells around its own, in the same
 * period or in the one before. One plane has a bit for each cell with an event in this period, and
 * the other for each cell with an event in either period. The planes have a border of one cell.
 */

/* Moves on to the period that holds `time_us`, which must not lie before the open one. */
NOINLINE void open_period(staer_activity_filter *f, uint32_t time_us) {
    const uint32_t periods = (time_us - f->start_us) / f->period_us;
    f->start_us += periods * f->period_us;
    for (uint32_t n = LEAST(periods, 2); n; n--) {
        f->latest ^= 1; /* the plane of both periods is cleared for the new one */
        if (f->marks & 2) memset(f->planes[f->latest], 0, sizeof f->planes[0]);
        f->marks = f->marks & 1 ? 2 : 0;
    }
}

INLINE uint32_t two_bytes_at(const uint8_t *bytes) {
    uint16_t both;
    memcpy(&both, bytes, 2);
    return both;
}

/* Marks an event in the cell at `x` and `y`, and returns whether it passes. */
INLINE int is_supported(staer_activity_filter *f, uint32_t x, uint32_t y) {
    const uint32_t corner = y * STAER_FILTER_ROW_BYTES + (x >> 3), shift = x & 7;
    uint8_t *latest = f->planes[f->latest] + corner, *both = f->planes[f->latest ^ 1] + corner;
    const uint32_t around = two_bytes_at(both) | two_bytes_at(both + 2 * STAER_FILTER_ROW_BYTES);
    const uint32_t beside = two_bytes_at(both += STAER_FILTER_ROW_BYTES), own = 2u << shift;
    const uint16_t in_both = (uint16_t)(beside | own);
    const uint16_t in_latest = (uint16_t)(two_bytes_at(latest += STAER_FILTER_ROW_BYTES) | own);
    memcpy(both, &in_both, 2), memcpy(latest, &in_latest, 2);
    f->marks = 3;
    return ((around | (beside & ~own)) >> shift & 7) != 0;
}

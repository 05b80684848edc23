"""The background-activity filter of event cameras, which drops events with no recent neighbour.

Time is cut into periods, and the picture into cells. An event passes if an earlier one, passed or
not, lay in one of the eight cells around its own, in the same period or in the one before. So
firmware needs only two bits a cell.
"""

import numpy as np

MAX_CELLS = 128  # a side; on a larger sensor a cell is a square of several pixels
_NEVER = -2


def cell_size(columns: int, rows: int) -> int:
    return -(-max(columns, rows) // MAX_CELLS)


def no_activity(columns: int, rows: int) -> np.ndarray:
    """The filter's state: each cell's latest period with an event, inside a border of one cell."""
    size = cell_size(columns, rows)
    return np.full((-(-rows // size) + 2, -(-columns // size) + 2), _NEVER, np.int64)


def supported(
    latest: np.ndarray, periods: np.ndarray, x: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Mark the events that pass, and return the next state. `x` and `y` count cells."""
    count, width, before = len(periods), latest.shape[1], latest.ravel()
    if not count:
        return np.zeros(0, bool), latest
    # Sorted by cell and then by time, a cell's last event before any other is one search away.
    keys = np.sort(((y.astype(np.int64) + 1) * width + x + 1) * count + np.arange(count))
    cells, order = np.divmod(keys, count)
    own, newest = periods[order], np.full(count, _NEVER, np.int64)
    for offset in (-width - 1, -width, -width + 1, -1, 1, width - 1, width, width + 1):
        found = np.searchsorted(keys, keys + offset * count) - 1
        is_there = (found >= 0) & (cells[found] == cells + offset)
        np.maximum(newest, np.where(is_there, own[found], before[cells + offset]), out=newest)
    passes, after = np.empty(count, bool), before.copy()
    passes[order] = newest >= own - 1
    np.maximum.at(after, cells, own)
    return passes, after.reshape(latest.shape)

"""The cores as Sinabs simulates them: a step's events are summed, and may give many spikes."""

from functools import reduce

import numpy as np

from staer_export.speck import Core

from ..kernels.portable import windows_of


def pooled(core: Core, sent: np.ndarray) -> np.ndarray:
    """What reaches the core of the counts `[..., H, W, C]`."""
    side, (_, rows, columns) = core.pool, core.source
    whole = sent[..., : rows * side, : columns * side, :]
    return reduce(np.add, (whole[..., y::side, x::side, :] for y, x in np.ndindex(side, side)))


def take_steps(core: Core, sent: np.ndarray, potential: np.ndarray) -> np.ndarray:
    """Spike counts for the counts `sent`, both `[N, T, H, W, C]`. It updates `potential`."""
    # Counts have no bound, so their sums may pass what float32 holds exactly.
    windows = windows_of(pooled(core, sent.astype(np.float64, copy=False)), core.conv.window)
    weight = core.weight.transpose(2, 3, 1, 0).astype(np.float64)
    spikes = np.tensordot(np.moveaxis(windows, 4, 6), weight, 3)
    for now in spikes.swapaxes(0, 1):  # each step's input gives way to its spikes
        potential += now
        np.floor(np.maximum(potential, 0) / core.threshold, out=now)
        potential -= potential * (now > 0) if core.resets_to_zero else now * core.threshold
        np.maximum(potential, core.floor, out=potential)
    return spikes

"""Augmentation of signals. It acts on the front end's features, so the memory can store those."""

import numpy as np

from staer_frontend.mel import LEVELS_PER_OCTAVE

from ..recipe import ResolvedAugmentation

_LEVELS_PER_DB = LEVELS_PER_OCTAVE * np.log2(10) / 10
_REST = 128  # a sensor's feature at its channel's mean


def augment_signals(
    samples: np.ndarray, settings: ResolvedAugmentation, rng: np.random.Generator
) -> np.ndarray:
    count, steps = samples.shape[:2]

    def drawn(limit: float, *shape: int) -> np.ndarray:
        return rng.uniform(-limit, limit, (count, *(shape or (1, 1)))).astype(np.float32)

    middle = (steps - 1) / 2
    times = (np.arange(steps) - middle) * np.exp(drawn(settings.stretch, 1)) + middle
    x = _read_at(samples.reshape(count, steps, -1), times + drawn(settings.shift, 1))
    if settings.signal == "sound":
        x += _LEVELS_PER_DB * drawn(settings.gain)
    else:
        x = _REST + (x - _REST) * 10 ** (drawn(settings.gain) / 20)
    return np.rint(x).clip(0, 255).astype(np.uint8).reshape(samples.shape)


def _read_at(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Interpolate `[N, length, K]` at `places`, `[N, length]`. The first and last values go on."""
    places = places.clip(0, values.shape[1] - 1).astype(np.float32)
    rows, before = np.arange(len(values))[:, None], np.floor(places)
    low, high = (values[rows, at.astype(np.intp)] for at in (before, np.ceil(places)))
    return low + (places - before)[..., None] * (high.astype(np.float32) - low)

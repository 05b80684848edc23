"""Weights that are whole multiples of something already, and so need no rounding."""

import numpy as np

_WEIGHT_TOLERANCE = 1e-3  # of a step: well above what float32 loses
_FIRST_LOOK = 16


def exact_scale(weights: np.ndarray, step: float, room: float, others: np.ndarray) -> float | None:
    """The largest scale up to `room` that makes all `weights` multiples of `step`, if any does.

    One that makes `others` whole too is preferred. A true grid has a multiple in the upper half
    of the room, so nothing below that is tried.
    """
    weights = weights[weights != 0]
    if not len(weights):
        return None
    largest = np.abs(weights).max()
    most = int(room * largest / step + _WEIGHT_TOLERANCE)
    scales = np.arange(most, most // 2, -1) * step / largest
    first = _off(np.outer(scales / step, weights[:_FIRST_LOOK])).max(axis=1) <= _WEIGHT_TOLERANCE
    exact = [s for s in scales[first] if _off(weights * (s / step)).max() <= _WEIGHT_TOLERANCE]
    # Our NIR files put a threshold a 128th above its integer.
    whole = (s for s in exact if (_off(others * s) <= 0.01 + 1e-6 * np.abs(others * s)).all())
    return next(whole, next(iter(exact), None))


def _off(values: np.ndarray) -> np.ndarray:
    return np.abs(values - np.rint(values))

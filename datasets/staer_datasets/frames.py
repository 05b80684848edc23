"""Turning a sample's frames into a network's input at each time step.

A sample is a uint8 array `[F, C, H, W]`. An image has one frame. A recording has 2T frames (time
bins) for a network of T steps.
"""

import numpy as np

MAX_COUNT = 255


def merge_bins(samples: np.ndarray, bins: int) -> np.ndarray:
    """Add bin i of F to bin ⌊i·bins/F⌋, along axis 1. The sums are not clipped."""
    frames = samples.shape[1]
    if frames % bins == 0:
        grouped = samples.reshape(len(samples), bins, frames // bins, *samples.shape[2:])
        return grouped.sum(axis=2, dtype=np.float32)
    merged = np.zeros((len(samples), bins, *samples.shape[2:]), np.float32)
    for i in range(frames):
        merged[:, i * bins // frames] += samples[:, i]
    return merged


def to_steps(samples: np.ndarray, steps: int) -> np.ndarray:
    """Resample to any number of steps, as float32 `[N, steps, C, H, W]`. Training uses this.

    An image stays a single frame, which is repeated at every step. A recording's 2T bins are added
    in pairs for T steps. For any other number of steps the counts are rescaled, so that the input
    at each step keeps its magnitude.
    """
    bins = samples.shape[1]
    if bins == 1:
        return samples.astype(np.float32)
    merged = merge_bins(samples, steps)
    merged *= 2 * steps / bins
    return np.minimum(merged, MAX_COUNT, out=merged)


def steps_between(samples: np.ndarray, steps: int, start: int, stop: int) -> np.ndarray:
    """The input of steps `start` to `stop` (exclusive), as uint8. Runtimes use this.

    An image stays a single frame. A recording has two frames a step, which are added as in
    `to_steps`, or one frame a step, which is passed unchanged (`to_steps` would double it).
    """
    bins, samples = samples.shape[1], samples.astype(np.uint8, copy=False)
    if bins in (1, steps):
        return samples if bins == 1 else samples[:, start:stop]
    if bins != 2 * steps:
        raise ValueError(f"{bins} frames don't make {steps} steps")
    first, second = samples[:, 2 * start : 2 * stop : 2], samples[:, 2 * start + 1 : 2 * stop : 2]
    return first + np.minimum(second, MAX_COUNT - first)

"""A sample is `[F, C, H, W]` integers 0-255: one frame for an image, 2T for a recording."""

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
    """What a network is fed at each step, as float32 `[N, steps, C, H, W]`.

    An image stays a single frame, which stands for every step. A recording has 2T bins; at any
    other number of steps than T its counts are scaled, so that a step's input keeps its size.
    """
    bins = samples.shape[1]
    if bins == 1:
        return samples.astype(np.float32)
    merged = merge_bins(samples, steps)
    merged *= 2 * steps / bins
    return np.minimum(merged, MAX_COUNT, out=merged)


def steps_between(samples: np.ndarray, steps: int, start: int, stop: int) -> np.ndarray:
    """What a network of so many `steps` is fed from `start` up to `stop`, as uint8.

    An image stays a single frame. A recording has a frame for each step, or two, which are added.
    """
    bins, samples = samples.shape[1], samples.astype(np.uint8, copy=False)
    if bins in (1, steps):
        return samples if bins == 1 else samples[:, start:stop]
    if bins != 2 * steps:
        raise ValueError(f"{bins} frames don't make {steps} steps")
    first, second = samples[:, 2 * start : 2 * stop : 2], samples[:, 2 * start + 1 : 2 * stop : 2]
    return first + np.minimum(second, MAX_COUNT - first)

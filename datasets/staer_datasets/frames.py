"""A sample is `[F, C, H, W]` integers 0-255: one frame for an image, 2T for a recording."""

import numpy as np

MAX_COUNT = 255


def merge_bins(samples: np.ndarray, bins: int) -> np.ndarray:
    """Add bin i of F to bin ⌊i·bins/F⌋, along axis 1. The sums are not clipped."""
    merged = np.zeros((len(samples), bins, *samples.shape[2:]), np.float32)
    for i in range(samples.shape[1]):
        merged[:, i * bins // samples.shape[1]] += samples[:, i]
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

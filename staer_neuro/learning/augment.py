"""Data augmentation: random changes to each sample, applied alike to all of its frames."""

import numpy as np
import torch
from torch.nn import functional

from staer_datasets.events.binning import add_counts

from ..recipe import ResolvedAugmentation
from .augment_signals import augment_signals

_GREY = 1 / 3  # the share of images that turn grey, per unit of `colour`


def augment(
    samples: np.ndarray,
    settings: ResolvedAugmentation,
    rng: np.random.Generator,
    new: int | None = None,
) -> np.ndarray:
    """Augment a batch. With `new`, the samples from that index on count as replayed."""
    if settings.replayed and new is not None and new < len(samples):
        milder = ResolvedAugmentation(flip=settings.flip and settings.replayed == "flip")
        fresh = augment(samples[:new], settings, rng) if new else samples[:0]
        return np.concatenate([fresh, augment(samples[new:], milder, rng)])
    moved = (augment_signals if settings.signal else _move)(samples, settings, rng)
    if settings.colour:
        moved = _recolour(moved, settings.colour, rng)
    if settings.drop and samples.shape[1] > 1:
        moved = _thinned(moved, settings.drop, rng)
    return _noisy(moved, settings.noise, rng) if settings.noise and not settings.signal else moved


def _thinned(samples: np.ndarray, most: float, rng: np.random.Generator) -> np.ndarray:
    counts = samples.reshape(-1).copy()
    cells = np.flatnonzero(counts)
    kept = 1 - rng.uniform(0, most, len(samples))
    counts[cells] = rng.binomial(counts[cells], kept[cells // samples[0].size])
    return counts.reshape(samples.shape)


def _noisy(samples: np.ndarray, most: float, rng: np.random.Generator) -> np.ndarray:
    """Add a camera's background activity: events at random cells, and mostly few of them."""
    size, counts = samples[0].size, samples.reshape(-1).copy()
    owners = np.repeat(
        np.arange(len(samples)), rng.poisson(most * size * rng.random(len(samples)) ** 2)
    )
    add_counts(counts, owners * size + rng.integers(size, size=len(owners)))
    return counts.reshape(samples.shape)


def _recolour(samples: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Scale each image's saturation, contrast and brightness, and turn a few images grey."""
    shape = len(samples), 1, 1, 1, 1
    saturation, contrast, brightness = 1 + strength * (2 * rng.random((3, *shape), np.float32) - 1)
    saturation *= rng.random(shape) >= _GREY * strength
    grey = samples.mean(axis=2, keepdims=True, dtype=np.float32)
    mean = grey.mean(axis=(3, 4), keepdims=True)
    changed = brightness * (mean + contrast * (grey - mean + saturation * (samples - grey)))
    return np.rint(changed).clip(0, 255).astype(np.uint8)


def _move(
    samples: np.ndarray, settings: ResolvedAugmentation, rng: np.random.Generator
) -> np.ndarray:
    shift, rotate, zoom = settings.shift, settings.rotate, settings.zoom
    if not (shift or rotate or zoom or settings.flip):
        return samples
    count, frames, _, height, width = samples.shape
    angle = np.radians(rng.uniform(-rotate, rotate, count))
    scale = rng.uniform(1 - zoom, 1 + zoom, count)
    dx, dy = rng.integers(-shift, shift, (2, count), endpoint=True)
    mirror = rng.choice([1, -1], count) if settings.flip else 1
    cos, sin = scale * np.cos(angle), scale * np.sin(angle)
    # The matrix maps output to input positions. Both run from −1 to 1 across the sample.
    transform = np.array(
        [
            [mirror * cos, -sin * height / width, 2 * dx / width],
            [mirror * sin * width / height, cos, 2 * dy / height],
        ],
        np.float32,
    ).transpose(2, 0, 1)
    planes = torch.from_numpy(samples.reshape(count, -1, height, width).astype(np.float32))
    grid = functional.affine_grid(torch.from_numpy(transform), list(planes.shape), False)
    # Event counts are not interpolated, because rounding would then erase single events. An image
    # is extended with its border pixels, since not every background is black.
    mode, beyond = ("bilinear", "border") if frames == 1 else ("nearest", "zeros")
    moved = functional.grid_sample(planes, grid, mode, beyond, align_corners=False)
    return moved.round_().to(torch.uint8).numpy().reshape(samples.shape)

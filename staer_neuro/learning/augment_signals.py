"""Augmentation of signals. It acts on the front end's features, so the memory can store those."""

import numpy as np

from staer_datasets.negatives import LEVELS_PER_DB, coloured_noise, mixed_levels, total_level
from staer_datasets.playback import at_speed
from staer_frontend.mel import LEVELS_PER_OCTAVE
from staer_frontend.scaling import AT_MEAN

from ..recipe import ResolvedAugmentation

_SNR_SPAN = 60  # dB; the background's level is drawn from this range, and mostly from its loud end
_FLICKER = 4  # levels; the deviation of noise's energy from frame to frame, in a mel band


def augment_signals(
    samples: np.ndarray, settings: ResolvedAugmentation, rng: np.random.Generator
) -> np.ndarray:
    return np.rint(unrounded(samples, settings, rng)).clip(0, 255).astype(np.uint8)


def unrounded(
    samples: np.ndarray, settings: ResolvedAugmentation, rng: np.random.Generator
) -> np.ndarray:
    count, steps = samples.shape[:2]
    speed = np.exp(_within(settings.stretch, rng, count, 1))
    shift = _within(settings.shift, rng, count, 1)
    x = at_speed(samples.reshape(count, steps, -1), settings.signal, speed, shift)
    change = {"sound": _sound, "sensor": _sensor, "spikes": _spikes}[settings.signal or ""]
    x = change(x, settings, rng)
    if settings.mask:
        width = rng.integers(settings.mask, size=(count, 1, 1), endpoint=True)
        places = np.arange(x.shape[2]) - rng.random(width.shape) * (x.shape[2] - width)
        x = np.where((places >= 0) & (places < width), x.mean(axis=(1, 2), keepdims=True), x)
    return x.reshape(samples.shape)


def _sound(x: np.ndarray, settings: ResolvedAugmentation, rng: np.random.Generator) -> np.ndarray:
    """The features are logarithms, so a gain adds to them, and noise adds to their powers."""
    x = x + LEVELS_PER_DB * _within(settings.gain, rng, len(x), 1, 1)
    if settings.snr is not None:
        # Against the batch's typical power, so that a blank sample gets background too.
        power = np.median(total_level(total_level(x))) - LEVELS_PER_OCTAVE * np.log2(x.shape[1])
        below = settings.snr + _SNR_SPAN * rng.random(len(x)) ** 2
        levels = power - LEVELS_PER_DB * below
        x = mixed_levels(x, coloured_noise(levels, x.shape[1], x.shape[2], rng))
    if not settings.noise:
        return x
    noise = _noise_levels(x, settings, rng) + _FLICKER * rng.standard_normal(x.shape, np.float32)
    return mixed_levels(x, noise)


def _sensor(x: np.ndarray, settings: ResolvedAugmentation, rng: np.random.Generator) -> np.ndarray:
    """Half of the gain is common to all channels, and half is drawn for each."""
    common, own = (_within(settings.gain / 2, rng, len(x), 1, n) for n in (1, x.shape[2]))
    noise = _noise_levels(x, settings, rng) * rng.standard_normal(x.shape, np.float32)
    return AT_MEAN + (x - AT_MEAN) * 10 ** ((common + own) / 20) + noise


def _spikes(x: np.ndarray, settings: ResolvedAugmentation, rng: np.random.Generator) -> np.ndarray:
    """Counts are rounded at random, because plain rounding would erase single spikes."""
    x = x * 10 ** (_within(settings.gain, rng, len(x), 1, 1) / 20)
    return np.floor(x + rng.random(x.shape)) + rng.poisson(_noise_levels(x, settings, rng), x.shape)


def _noise_levels(
    x: np.ndarray, settings: ResolvedAugmentation, rng: np.random.Generator
) -> np.ndarray:
    return settings.noise * rng.random((len(x), 1, 1), np.float32)


def _within(limit: float, rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.uniform(-limit, limit, shape).astype(np.float32)

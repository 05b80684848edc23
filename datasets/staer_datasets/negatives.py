"""Samples of no class, made from samples of classes: background, bursts and parts of events.

Training teaches a network to favour no class for them, and export sets the detector's threshold on
them. They are made in the front end's features, so that the replay memory is enough to make them.
"""

import math
from typing import Literal

import numpy as np

from staer_frontend.mel import LEVELS_PER_OCTAVE

Kinds = Literal["noise", "other", "all"]
LEVELS_PER_DB = LEVELS_PER_OCTAVE * math.log2(10) / 10
_ACTIVE = 0.1  # a step belongs to the event from this share of the largest amplitude on
_PART = 0.1, 0.4  # the least and the most of an event's length that a partial event keeps
_KNOTS = 9  # points across the bands, between which a noise's spectrum runs straight


def negatives(
    samples: np.ndarray, source: str, count: int, rng: np.random.Generator, kinds: Kinds = "all"
) -> np.ndarray:
    """Make `count` samples like `samples`. `source` is a signal's source, or "events".

    "noise" is blank samples and bursts. "other" is sounds that are reversed, or that start as one
    sample and end as another, like words that were never learnt. "all" adds partial events.
    """
    x = samples[rng.integers(len(samples), size=count)].reshape(count, samples.shape[1], -1)
    rest = x[:, :1] if source == "sensor" else np.zeros_like(x[:, :1])
    first, length = _extents(x, source)
    place = (np.arange(x.shape[1])[:, None] - first + 0.5) / length  # 0 to 1 within the event
    forms = []
    if kinds != "other":
        forms += [np.broadcast_to(rest, x.shape), _bursts(x, rest, place, source, rng)]
    if kinds != "noise" and source == "sound":
        forms += [x[:, ::-1], _spliced(x, place, rng), _spliced(x, place, rng)]
    if kinds == "all":
        # Noise hides much of a real word too, so a negative keeps less of a sound.
        share = rng.uniform(*_PART, (count, 1, 1)) / (2 if source == "sound" else 1)
        start = (1 - share) * rng.random(share.shape)
        forms.append(np.where((place > start) & (place < start + share), x, rest))
    made = np.stack(forms)[rng.integers(len(forms), size=count), np.arange(count)]
    return np.rint(made).clip(0, 255).astype(np.uint8).reshape(count, *samples.shape[1:])


def over_background(
    samples: np.ndarray, background: np.ndarray, source: str, rng: np.random.Generator
) -> np.ndarray:
    """Add a recorded background to half of the samples. A blank one becomes that background."""
    under = background[rng.integers(len(background), size=len(samples))].astype(np.float32)
    if source == "sensor":  # the samples have their own offsets, such as gravity
        under -= under.mean(axis=1, keepdims=True)
    both = mixed_levels(samples, under) if source == "sound" else samples + under
    is_mixed = rng.random((len(samples), 1, 1, 1, 1)) < 0.5
    return np.where(is_mixed, np.rint(both).clip(0, 255).astype(np.uint8), samples)


def mixed_levels(x: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The mel features of two sounds together. They are logarithms, whose powers add up."""
    energy = np.exp2(x / LEVELS_PER_OCTAVE) + np.exp2(noise / LEVELS_PER_OCTAVE)
    return LEVELS_PER_OCTAVE * np.log2(energy)


def coloured_noise(
    levels: np.ndarray, steps: int, bands: int, rng: np.random.Generator
) -> np.ndarray:
    """Mel features `[N, steps, bands]` of steady noises, whose bands add up to `levels`, `[N]`."""
    count, places = len(levels), np.linspace(0, 1, bands)
    tilt = rng.uniform(-35, 10, (count, 1)) * places  # in dB, from a rumble to a hiss
    hats = np.maximum(0, 1 - abs(places * (_KNOTS - 1) - np.arange(_KNOTS)[:, None]))
    shape = tilt + rng.normal(0, 4, (count, _KNOTS)) @ hats + rng.normal(0, 1.5, (count, bands))
    spectrum = LEVELS_PER_DB * shape
    spectrum += (levels - total_level(spectrum))[:, None]
    # A narrow band averages fewer bins, so its energy flickers more from frame to frame.
    flicker = (11 - 7 * places) * rng.standard_normal((count, steps, bands), np.float32)
    return (spectrum[:, None] + flicker).astype(np.float32)


def total_level(features: np.ndarray) -> np.ndarray:
    """The level of the mel bands' energies together, along the last axis."""
    energies = np.exp2(features / np.float32(LEVELS_PER_OCTAVE), dtype=np.float32)
    return LEVELS_PER_OCTAVE * np.log2(energies.sum(axis=-1))


def amplitudes(samples: np.ndarray, source: str) -> np.ndarray:
    """How much happens in each frame, `[N, frames]`. A sensor rests at its first reading."""
    x = samples.reshape(*samples.shape[:2], -1)
    if source == "sound":
        return np.exp2(total_level(x) / (2 * LEVELS_PER_OCTAVE))
    return abs(x.astype(np.int16) - (x[:, :1] if source == "sensor" else 0)).sum(axis=2)


def _extents(x: np.ndarray, source: str) -> tuple[np.ndarray, np.ndarray]:
    """The first step of each sample's event, and the event's length, both `[N, 1, 1]`."""
    sizes = amplitudes(x, source)
    is_active = sizes >= _ACTIVE * sizes.max(axis=1, keepdims=True)
    first, after = is_active.argmax(axis=1), x.shape[1] - is_active[:, ::-1].argmax(axis=1)
    return first[:, None, None], (after - first)[:, None, None]


def _bursts(
    x: np.ndarray, rest: np.ndarray, place: np.ndarray, source: str, rng: np.random.Generator
) -> np.ndarray:
    """Noise up to as strong as the event, which starts with it and fades: a knock, or a flicker."""
    count, steps, features = x.shape
    fading = np.exp(-place.clip(0) * rng.uniform(0, 8, (count, 1, 1))) * (place > 0)
    envelope = fading * rng.uniform(0.1, 1, (count, 1, 1))
    if source == "sound":
        noise = coloured_noise(total_level(x).max(axis=1), steps, features, rng)
        return noise + 2 * LEVELS_PER_OCTAVE * np.log2(envelope + 1e-9)
    strength = abs(x.astype(np.int16) - rest).mean(axis=2, keepdims=True).max(axis=1, keepdims=True)
    if source == "sensor":
        return rest + envelope * strength * rng.standard_normal(x.shape, np.float32)
    return rng.poisson(envelope * strength, x.shape)


def _spliced(x: np.ndarray, place: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each sample up to about the middle of its event, and then the sample before it from there."""
    cuts = (place[..., 0] < rng.uniform(0.3, 0.7, (len(x), 1))).sum(axis=1, keepdims=True)
    steps = np.arange(x.shape[1])
    later = (steps - cuts + np.roll(cuts, 1, axis=0)).clip(0, len(steps) - 1)
    other = np.take_along_axis(np.roll(x, 1, axis=0), later[..., None], axis=1)
    return np.where((steps < cuts)[..., None], x, other)

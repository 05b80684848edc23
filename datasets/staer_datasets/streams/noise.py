"""Endless noise: pink, white or Poisson, or the user's recordings in a loop."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count, cycle
from typing import cast

import numpy as np

from ..errors import DataError
from ..events.recording import Events
from ..preprocessing import SignalInput
from ..signals.recording import BLOCK
from .recordings import LongRecording

_LOWEST_HZ = 20  # lower down, much of pink noise's power would be inaudible
_CROSSFADE_MS = 20
_CROSSFADE_ROWS = 4  # the least, for a slow sensor


def unit_noise(
    how: SignalInput, background: Sequence[LongRecording], rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Blocks `[samples, channels]` whose every channel has a mean of 0 and a mean power of 1."""
    rate, channels = how.front_end.rate or 1, how.front_end.channels
    overlap = max(_CROSSFADE_ROWS, round(rate * _CROSSFADE_MS / 1000))
    if background:
        levels = [(recording, *_level(recording, overlap)) for recording in background]
        return _crossfaded((_standardised(*each) for each in cycle(levels)), overlap)
    if how.source == "sound":
        return _crossfaded(([block] for block in _pink(rate, rng)), overlap)
    return (rng.standard_normal((BLOCK // channels, channels)) for _ in count())


def _pink(rate: float, rng: np.random.Generator) -> Iterator[np.ndarray]:
    hertz = np.fft.rfftfreq(BLOCK, 1 / rate)
    power = (hertz >= _LOWEST_HZ) / np.maximum(hertz, _LOWEST_HZ)
    gains = (np.sqrt(power / power.sum()) * BLOCK / 2).astype(np.float32)
    while True:
        spectrum = rng.standard_normal(2 * len(gains), np.float32).view(np.complex64)
        yield np.fft.irfft(spectrum * gains)[:, None]


def samples_of(recording: LongRecording) -> Iterator[np.ndarray]:
    return cast(Iterator[np.ndarray], recording.blocks())


def _level(recording: LongRecording, overlap: int) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's mean, and the gain that gives it a power of 1. A constant one gets 0."""
    rows, sums, squares, origin = 0, np.zeros(1), np.zeros(1), None
    for block in samples_of(recording):
        origin = block[0].astype(float) if origin is None else origin  # keeps the squares small
        values, rows = block - origin, rows + len(block)
        sums, squares = sums + values.sum(axis=0), squares + np.square(values).sum(axis=0)
    if origin is None or rows <= 2 * overlap or not squares.any():
        raise DataError(
            f"{recording.name}: is silent or too short, so it can't be looped as noise. Give a "
            "recording of a second or more that holds some."
        )
    deviations = np.sqrt(squares / rows - np.square(sums / rows))
    return origin + sums / rows, 1 / np.where(deviations > 0, deviations, np.inf)


def _standardised(
    recording: LongRecording, means: np.ndarray, gains: np.ndarray
) -> Iterator[np.ndarray]:
    return (((block - means) * gains).astype(np.float32) for block in samples_of(recording))


def _crossfaded(pieces: Iterable[Iterable[np.ndarray]], overlap: int) -> Iterator[np.ndarray]:
    """Join pieces that come in blocks. Each overlaps the last at equal power, to make no click."""
    rising = np.sin(np.pi / 2 * (np.arange(overlap) + 0.5) / overlap)[:, None]
    tail = None
    for piece in pieces:
        held = None
        for block in piece:
            held = block if held is None else np.concatenate([held, block])
            if len(held) <= 2 * overlap:
                continue
            if tail is not None:
                held[:overlap], tail = held[:overlap] * rising + tail * rising[::-1], None
            yield held[:-overlap]
            held = held[-overlap:]
        assert held is not None
        if len(held) > overlap:
            yield held[:-overlap]
        tail = held[-overlap:]


def spike_noise(
    how: SignalInput, rate: float, background: Sequence[LongRecording], rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Counts of Poisson spikes, `rate` a second on each of the line's channels, plus any loop."""
    assert how.sensor_size and how.front_end.rate
    summed = np.bincount(np.arange(how.sensor_size[0]) // how.downscale, minlength=how.channels)
    means = rate / how.front_end.rate * summed
    _check_can_loop(background)
    looped = (block for recording in cycle(background) for block in samples_of(recording))
    nothing = (np.zeros((BLOCK // how.channels, how.channels), np.int32) for _ in count())
    return (b + rng.poisson(means, b.shape) for b in (looped if background else nothing))


def event_noise(
    sensor: tuple[int, int], rate: float, start: int, stop: int, rng: np.random.Generator
) -> Events:
    """Poisson events between two times in µs, `rate` a second at each pixel, half of them ON."""
    number = rng.poisson(rate * sensor[0] * sensor[1] * (stop - start) / 1e6)
    x, y = (rng.integers(0, side, number, np.int32) for side in sensor)
    return Events(np.sort(rng.integers(start, stop, number)), x, y, rng.random(number) < 0.5)


def looped_events(background: Sequence[LongRecording]) -> Iterator[Events]:
    """The recordings one after another from time 0, and then again."""
    _check_can_loop(background)
    now = 0
    for recording in cycle(background):
        for events in cast(Iterator[Events], recording.blocks()):
            yield events.later(now - recording.start_us)
        now += recording.end_us - recording.start_us


def _check_can_loop(background: Sequence[LongRecording]) -> None:
    for recording in background:
        is_short = recording.end_us - recording.start_us < 1000 * _CROSSFADE_MS
        if is_short or next(recording.blocks(), None) is None:
            raise DataError(
                f"{recording.name}: is empty or too short, so it can't be looped as noise. Give a "
                "recording of a second or more, and check its `time_unit`."
            )

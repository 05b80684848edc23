"""Making a long recording from clips: each is played once, after a pause, over endless noise."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from staer_frontend.scaling import MAX_SAMPLE

from ..dataset import Split
from ..errors import DataError
from ..events.recording import CHUNK, Events, in_time_order
from ..negatives import amplitudes
from ..preprocessing import EventInput, SignalInput
from ..settings import ReadingSettings
from ..signals.clips import Clip
from ..spans import Span
from .noise import event_noise, looped_events, spike_noise, unit_noise
from .recordings import LongRecording, microseconds, rate_of, span_of

USUAL_SNR_DB = {"sound": 40.0, "sensor": 30.0}  # no real sensor is perfectly silent
_PAUSES = 1, 3  # the shortest and the longest, in lengths of the median clip
_FADE_MS = 5
_FRAME_MS = 10
_BELOW_LOUDEST = 10 ** (-25 / 10)
_ABOVE_QUIET = 10 ** (6 / 10)
_CLIPS_AT_ONCE = 256
_MAX_SNR_DB = 200
_MAX_POISSON_RATE = 10_000

Item = TypeVar("Item")


def play_clips(
    split: Split,
    how: SignalInput | EventInput,
    *,
    noise: float | None = None,
    background: Sequence[LongRecording] = (),
    seed: int = 0,
    reading: ReadingSettings | None = None,
) -> LongRecording:
    """Play each sample once, in a random order and with random pauses, over noise.

    For sound and sensors, `noise` is the ratio in dB of the median clip's power to the noise's,
    and `background` takes the place of pink or white noise. For events and spikes, it is Poisson
    events a second at each pixel or channel, and `background` is added as it is. `reading` gives
    the `rate` for a model that has none.
    """
    split = _one_window_of_each(split, how) if how.window and len(split) else split
    player = _player(split, how, noise, background, seed, reading)
    rng, lengths = np.random.default_rng([seed, 0]), player.lengths()
    order = rng.permutation(len(split))
    shortest, longest = (math.ceil(times * np.median(lengths)) for times in _PAUSES)
    pauses = rng.integers(shortest, longest + 1, len(split) + 1)
    *starts, end = np.cumsum(pauses + np.r_[0, lengths[order]]).tolist()
    return player.play("the played clips", order, starts, end)


def noise_alone(
    split: Split,
    how: SignalInput | EventInput,
    seconds: float,
    *,
    noise: float | None = None,
    background: Sequence[LongRecording] = (),
    seed: int = 0,
    reading: ReadingSettings | None = None,
) -> LongRecording:
    """The noise that `play_clips` lays under these clips, without the clips."""
    if not 0 < seconds < math.inf:
        raise DataError(f"Noise can't last {seconds:g} seconds. Give a time above 0.")
    player = _player(split, how, noise, background, seed, reading)
    return player.play("the noise", np.zeros(0, int), [], max(1, round(seconds * player.rate)))


def _one_window_of_each(split: Split, how: SignalInput | EventInput) -> Split:
    """Keep the most active window of each recording and label. Others may hold only silence."""
    activity = np.concatenate([amplitudes(x, how.source).sum(axis=1) for x in split.batches(64)])
    keys = list(zip(split.origins.tolist(), split.labels.tolist(), strict=True))
    best = {keys[position]: position for position in np.argsort(activity, kind="stable")}
    return split.select(np.sort(list(best.values())))


def _player(
    split: Split,
    how: SignalInput | EventInput,
    noise: float | None,
    background: Sequence[LongRecording],
    seed: int,
    reading: ReadingSettings | None,
) -> "_SignalPlayer | _EventPlayer":
    if not len(split):
        raise DataError("There are no clips to play. Give data that has samples to score on.")
    if not split.is_playable:
        raise DataError(
            "The data holds frames, which have no times and can't be played as a stream. Give "
            "the raw recordings."
        )
    if isinstance(how, SignalInput) and how.source in USUAL_SNR_DB:
        noise = USUAL_SNR_DB[how.source] if noise is None else noise
        if not abs(noise) <= _MAX_SNR_DB:
            raise DataError(
                f"`noise` is a signal-to-noise ratio in dB, and can't be {noise:g}. Give one from "
                f"-{_MAX_SNR_DB} to {_MAX_SNR_DB}, such as 10."
            )
    elif not 0 <= (noise := noise or 0) <= _MAX_POISSON_RATE:
        raise DataError(
            f"`noise` is events a second at each pixel or channel, and can't be {noise:g}. Give "
            f"from 0 to {_MAX_POISSON_RATE}, such as 1."
        )
    if isinstance(how, EventInput):
        return _EventPlayer(split, how, noise, background, seed)
    return _SignalPlayer(split, how, noise, background, seed, rate_of(how, reading))


def _in_order(
    split: Split, order: np.ndarray, read: Callable[[Split], Iterable[Item]]
) -> Iterator[Item]:
    """Read the clips in sorted batches, so that a file of many is not read again for each."""
    for start in range(0, len(order), _CLIPS_AT_ONCE):
        wanted = order[start : start + _CLIPS_AT_ONCE]
        found = dict(zip(np.sort(wanted), read(split.select(np.sort(wanted))), strict=True))
        yield from (found.pop(position) for position in wanted)


class _SignalPlayer:
    """Counts time in samples. It reads the clips once to measure them, and again to play them."""

    def __init__(
        self,
        split: Split,
        how: SignalInput,
        noise: float,
        background: Sequence[LongRecording],
        seed: int,
        rate: float,
    ) -> None:
        self.split, self.how, self.noise, self.rate = split, how, noise, rate
        self.background, self.seed = background, seed
        sizes, ends, means, variances, self._sounding = [], [], [], [], []
        for raw in split.raw_signals():
            raw = self._filled(raw)
            sizes.append(len(raw))
            ends += [raw[0].copy(), raw[-1].copy()]
            means.append(raw.mean(axis=0))
            variances.append(raw.var(axis=0))
            self._sounding.append(_sounding(raw, how) if how.source == "sound" else (0, len(raw)))
        self._lengths = np.array(sizes)
        self._rest = np.median(ends, axis=0).astype(np.float32) * (how.source == "sensor")
        power = np.median(np.array(variances) + np.square(means - self._rest), axis=0)
        self._gain = (np.sqrt(power) * 10 ** (-noise / 20)).astype(np.float32)

    def lengths(self) -> np.ndarray:
        return self._lengths

    def play(self, name: str, order: np.ndarray, starts: list[int], end: int) -> LongRecording:
        dtype = self.how.front_end.dtype
        limit = min(np.iinfo(dtype).max, MAX_SAMPLE)

        def blocks() -> Iterator[np.ndarray]:
            raws = _in_order(self.split, order, Split.raw_signals)
            clips = zip(starts, map(self._laid_over, raws), strict=True)
            now, pending = 0, next(clips, None)
            for block in self._noise():
                block = block[: end - now]
                while pending and pending[0] < now + len(block):
                    start, clip = pending
                    part, at = clip[max(0, now - start) : now + len(block) - start], start - now
                    block[max(0, at) :][: len(part)] += part
                    if at + len(clip) > len(block):
                        break
                    pending = next(clips, None)
                yield np.rint(block).clip(-limit, limit).astype(dtype)
                if (now := now + len(block)) == end:
                    return

        truth = [
            span_of(Clip(start + first, start + stop, str(self.split.labels[i])), self.rate)
            for i, start in zip(order, starts, strict=True)
            for first, stop in [self._sounding[i]]
        ]
        return LongRecording(name, 0, microseconds(end, self.rate), blocks, truth, self.rate)

    def _noise(self) -> Iterator[np.ndarray]:
        rng = np.random.default_rng([self.seed, 1])
        if self.how.source == "spikes":
            counts = spike_noise(self.how, self.noise, self.background, rng)
            return (block.astype(np.float32) for block in counts)
        unit = unit_noise(self.how, self.background, rng)
        return (block * self._gain + self._rest for block in unit)

    def _filled(self, raw: np.ndarray) -> np.ndarray:
        """A recording without spikes has no samples, and is played as one empty sample."""
        return raw if len(raw) else np.zeros((1, raw.shape[1]), raw.dtype)

    def _laid_over(self, raw: np.ndarray) -> np.ndarray:
        """What a clip adds to the resting value. Sound fades in and out, to make no click."""
        clip = self._filled(raw) - self._rest
        if self.how.source == "sound":
            length = min(self.how.samples_in(_FADE_MS), len(clip) // 2)
            ramp = (np.arange(length)[:, None] + 0.5) / max(1, length)
            clip[:length] *= ramp
            clip[len(clip) - length :] *= ramp[::-1]
        return clip


def _sounding(raw: np.ndarray, how: SignalInput) -> tuple[int, int]:
    """The start and stop of the sound within its clip. A steady sound fills its clip."""
    size = how.samples_in(_FRAME_MS)
    if not len(energy := raw[: len(raw) // size * size].reshape(-1, size).var(axis=1)):
        return 0, len(raw)
    quiet = np.sort(energy)[len(energy) // 10]
    loud = np.flatnonzero(energy > max(energy.max() * _BELOW_LOUDEST, quiet * _ABOVE_QUIET))
    return (int(loud[0]) * size, int(loud[-1] + 1) * size) if len(loud) else (0, len(raw))


@dataclass
class _EventPlayer:
    """Counts time in µs."""

    split: Split
    how: EventInput
    noise: float
    background: Sequence[LongRecording]
    seed: int
    rate = 1e6
    _lengths: np.ndarray | None = None

    def lengths(self) -> np.ndarray:
        if self._lengths is None:
            self._lengths = np.array([clip.length_us for clip in self.split.event_clips()])
        return self._lengths

    def play(self, name: str, order: np.ndarray, starts: list[int], end: int) -> LongRecording:
        sensor = self.how.sensor
        # A block lasts a second, or less if that would hold too much noise.
        step = math.ceil(1e6 / max(1, self.noise * math.prod(sensor) / CHUNK))

        def blocks() -> Iterator[Events]:
            rng = np.random.default_rng([self.seed, 1])
            clips = zip(_in_order(self.split, order, Split.event_clips), starts, strict=True)
            played = (clip.events.later(start) for clip, start in clips)
            sources = _sliced(played, step), _sliced(looped_events(self.background), step)
            for now, *parts in zip(range(0, end, step), *sources, strict=False):
                noise = event_noise(sensor, self.noise, now, now + step, rng)
                events = in_time_order([*parts, noise])
                if count := int(np.searchsorted(events.t, end)):
                    yield events.select(slice(count))

        truth = [
            Span(start, start + int(self.lengths()[i]) - 1, str(self.split.labels[i]))
            for i, start in zip(order, starts, strict=True)
        ]
        return LongRecording(name, 0, end, blocks, truth, None)


def _sliced(chunks: Iterable[Events], step: int) -> Iterator[Events]:
    """Regroup sorted events into one block for each `step` µs from time 0, without end."""
    parts, limit = list[Events](), step
    for events in chunks:
        while (count := int(np.searchsorted(events.t, limit))) < len(events.t):
            yield in_time_order([*parts, events.select(slice(count))])
            events, parts, limit = events.select(slice(count, None)), [], limit + step
        parts.append(events)
    while True:
        yield in_time_order(parts)
        parts = []

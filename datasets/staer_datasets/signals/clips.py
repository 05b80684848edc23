"""Resampling a recording to the raw samples that a device gets, and cutting clips from them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from staer_frontend.scaling import MAX_SAMPLE, Scaling

from ..errors import MAX_UNPACKED_BYTES, DataError
from ..preprocessing import SignalInput
from ..progress import first_few
from ..spans import window_count
from .recording import BLOCK, Signal, SignalSummary

_NEARLY = 0.98  # stretches with this share of the most activity are as good as the best


class Clip(NamedTuple):
    """A range of a recording, counted in samples at the front end's rate."""

    start: int
    stop: int
    label: str = ""

    @property
    def length(self) -> int:
        return self.stop - self.start


def whole_clip(summary: SignalSummary, rate: float | None, label: str = "") -> Clip:
    return Clip(0, summary.length(rate), label)


def raw_blocks(signal: Signal, how: SignalInput) -> Iterator[np.ndarray]:
    """Yield the whole recording as the front end takes it, `[samples, channels]`."""
    front_end = how.front_end
    if not isinstance(front_end, Scaling):
        for block in _sound_at(signal, front_end.rate):
            yield np.rint(block * 2**15).clip(-(2**15), 2**15 - 1).astype(np.int16)
    elif how.source == "spikes":
        yield from _counts(signal, how)
    else:
        for block in _readings_at(signal, front_end.rate):
            yield np.rint(block / front_end.units).clip(-MAX_SAMPLE, MAX_SAMPLE).astype(np.int32)


def _sound_at(signal: Signal, rate: int) -> Iterator[np.ndarray]:
    if signal.rate == rate:
        yield from (block.values for block in signal.blocks())
        return
    import soxr

    stream = soxr.ResampleStream(signal.rate, rate, 1)
    yield from (stream.resample_chunk(block.values) for block in signal.blocks())
    yield stream.resample_chunk(np.zeros((0, 1), np.float32), last=True)


def _readings_at(signal: Signal, rate: float | None) -> Iterator[np.ndarray]:
    """Interpolate the rows to even steps from the first one. Without a rate they stay the same."""
    rows = made = 0
    known = np.zeros((0, 1 + len(signal.channels)))  # each row is a time and the channels
    for values, times, _ in signal.blocks():
        if not rate or not signal.rate:
            yield values
            continue
        if times is None:
            times = (rows + np.arange(len(values))) / signal.rate
        known, rows = np.vstack([known[-1:], np.column_stack([times, values])]), rows + len(values)
        reached = int(times[-1] * rate + 1e-6) + 1
        for start in range(made, reached, size := BLOCK // known.shape[1]):
            wanted = np.arange(start, min(start + size, reached)) / rate
            yield np.column_stack([np.interp(wanted, known[:, 0], c) for c in known.T[1:]])
        made = reached


def _counts(signal: Signal, how: SignalInput) -> Iterator[np.ndarray]:
    assert how.sensor_size and how.front_end.rate
    channels, line = how.channels, how.sensor_size[0]
    for values, times, _ in signal.blocks():  # spikes come as one block
        assert times is not None
        if values.max() >= line:
            raise DataError(
                f"{signal.name}: has a spike on channel {values.max():.0f}, outside the line of "
                f"{line}. Train with a larger `sensor_size`, such as {values.max() + 1:.0f}x1."
            )
        steps = (times * how.front_end.rate + 1e-6).astype(np.int64)
        cells = steps * channels + values[:, 0].astype(np.int64) // how.downscale
        for start in range(0, steps[-1] + 1, size := BLOCK // channels):
            count = min(size, steps[-1] + 1 - start)
            inside = cells[slice(*np.searchsorted(steps, [start, start + count]))]
            counts = np.bincount(inside - start * channels, minlength=count * channels)
            yield counts.reshape(count, channels).astype(np.int32)


def cut(signal: Signal, how: SignalInput, clips: Iterable[Clip]) -> Iterator[np.ndarray]:
    """Yield the raw samples of clips that come in the order of their starts, in one reading."""
    blocks = raw_blocks(signal, how)
    held, offset = np.zeros((0, how.front_end.channels), how.front_end.dtype), 0
    for start, stop, _ in clips:
        while offset + len(held) < stop and (block := next(blocks, None)) is not None:
            passed = min(start - offset, len(held))
            held, offset = np.concatenate([held[passed:], block]), offset + passed
        yield held[start - offset : stop - offset].copy()


def in_pieces(
    signal: Signal, how: SignalInput, spans: Sequence[Clip]
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (number of a span, some of its steps), where steps are `[steps, hop, channels]`."""
    hop, channels = how.front_end.hop, how.front_end.channels
    size = hop * max(1, BLOCK // (hop * channels))
    pieces = sorted(
        (start, min(start + size, span.stop), number)
        for number, span in enumerate(spans)
        for start in range(span.start, span.stop, size)
    )
    raws = cut(signal, how, (Clip(start, stop) for start, stop, _ in pieces))
    for (*_, number), raw in zip(pieces, raws, strict=True):
        yield number, raw[: len(raw) // hop * hop].reshape(-1, hop, channels)


def windows_of(name: str, spans: Iterable[Clip], how: SignalInput) -> list[Clip]:
    """One clip for each sample, in the order of their starts. Without a window, the spans."""
    if not how.window:
        return sorted(spans)
    window, stride = how.samples_in(how.window), how.samples_in(how.stride or how.window)
    counted = [(span, window_count(span.length, window, stride)) for span in spans]
    if (total := sum(count for _, count in counted)) * math.prod(
        how.sample_shape
    ) > MAX_UNPACKED_BYTES:
        raise DataError(
            f"{name}: would give {total} samples, past the limit of {MAX_UNPACKED_BYTES >> 30} "
            "GiB. Check its `time_unit`, or use a longer `stride`."
        )
    return sorted(
        Clip(start, min(start + window, span.stop), span.label)
        for span, count in counted
        for start in range(span.start, span.start + count * stride, stride)
    )


def reading_notes(summary: SignalSummary, how: SignalInput) -> list[str]:
    """The summary's notes, and whether a sensor's values are in other units than the model's."""
    if how.source != "sensor" or not isinstance(how.front_end, Scaling):
        return summary.notes
    units, peaks = np.array(how.front_end.units), np.array(summary.peaks)
    is_rounded = (units == 1) & ~np.array(summary.are_whole)
    if names := first_few(np.array(how.columns)[is_rounded | (peaks > (MAX_SAMPLE + 1) * units)]):
        return [
            *summary.notes,
            f"has {names} in another range than the training data. Check the units",
        ]
    return summary.notes


def cutting_notes(clips: Iterable[Clip], how: SignalInput) -> list[str]:
    if all(clip.length < how.length + how.front_end.hop for clip in clips):
        return []
    return [f"is longer than {how.steps} steps, so only its most active stretch is used"]


def raw_clips(signal: Signal, how: SignalInput, clips: Sequence[Clip]) -> Iterator[np.ndarray]:
    """Yield each clip's raw samples. One that is too long gives its most active stretch."""
    long = [clip for clip in clips if cutting_notes([clip], how)]
    levels: list[list[np.ndarray]] = [[] for _ in long]
    for number, steps in in_pieces(signal, how, long):
        levels[number].append(_levels(steps, how))
    skipped = {
        clip: _most_active(np.concatenate(parts), how) * how.front_end.hop
        for clip, parts in zip(long, levels, strict=True)
    }
    starts = [clip.start + skipped.get(clip, 0) for clip in clips]
    taken = [Clip(at, min(at + how.length, c.stop)) for at, c in zip(starts, clips, strict=True)]
    if starts == sorted(starts):
        return cut(signal, how, taken)
    found = dict(zip(sorted(taken), cut(signal, how, sorted(taken)), strict=True))
    return (found[clip] for clip in taken)


def _levels(steps: np.ndarray, how: SignalInput) -> np.ndarray:
    """For each step, the sound's energy, the number of spikes, or a sensor's features."""
    if how.source == "sensor":
        return how.front_end.frames(steps.reshape(-1, how.channels))
    return (steps.var(axis=1) if how.source == "sound" else steps).sum(axis=1)


def _most_active(levels: np.ndarray, how: SignalInput) -> int:
    """The first step of the most active stretch. A short burst comes to lie in its middle."""
    if how.source == "sensor":  # a sensor at rest shows its median, such as gravity
        levels = sum(np.square(channel - np.median(channel)) for channel in levels.T) + np.zeros(1)
    sums = np.r_[0, np.cumsum(levels)]
    if not len(totals := sums[how.steps :] - sums[: -how.steps]):
        return 0
    worse = np.r_[-1, np.flatnonzero(totals < _NEARLY * totals.max()), len(totals)]
    after = np.searchsorted(worse, totals.argmax())
    return int(worse[after - 1] + worse[after]) // 2

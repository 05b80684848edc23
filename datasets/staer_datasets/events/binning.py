"""Binning events into frames of counts, and choosing how a data set is binned.

An event falls in exactly one time bin of each window that contains it.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..errors import MAX_UNPACKED_BYTES, DataError
from ..frames import MAX_COUNT
from ..preprocessing import DEFAULT_MAX_SIDE, EventInput, cropped_size
from ..settings import DataSettings
from ..spans import Span, window_count
from .recording import MIN_EVENTS_TO_CHECK, Events, Recording, Summary, check_coordinates

_MAX_SAMPLE_BYTES = 1 << 28


@dataclass(frozen=True)
class Binned:
    samples: np.ndarray  # uint8 [N, bins, 2, H, W], OFF before ON
    counted: int  # how many events fell in a bin, before the counts were clipped at 255

    @property
    def is_clipped(self) -> bool:
        return bool(self.samples.max() == MAX_COUNT and self.samples.sum() < self.counted)


def bin_events(
    name: str,
    chunks: Iterable[Events],
    spans: list[Span],
    binning: EventInput,
    keep_last: bool = True,
) -> Binned:
    counts = [count_windows(span, binning, keep_last) for span in spans]
    bins, _, height, width = shape = binning.sample_shape
    frame_size = 2 * height * width
    if sum(counts) * bins * frame_size > MAX_UNPACKED_BYTES:
        raise DataError(
            f"{name}: would give {sum(counts)} samples, past the limit of "
            f"{MAX_UNPACKED_BYTES >> 30} GiB. Check its `time_unit`, or use a longer `window`."
        )
    samples = np.zeros((sum(counts), *shape), np.uint8)
    counted, firsts = 0, np.cumsum([0, *counts])
    starts, ends = np.array([span[:2] for span in spans], np.int64).T
    for events in chunks:
        t, cells = locate(name, events, binning)
        if not len(t):
            continue
        earliest, latest = t.min(), t.max()
        reached = np.flatnonzero((starts <= latest) & (ends >= earliest))
        is_cut = (starts[reached] > earliest).any() or (ends[reached] < latest).any()
        if is_cut:  # sort by time, so that each span touches only its own events
            order = np.argsort(t, kind="stable")
            t, cells = t[order], cells[order]
        for number in reached:
            span, target = spans[number], samples[firsts[number] : firsts[number + 1]].reshape(-1)
            inside = slice(*np.searchsorted(t, [span.start, span.end + 1]) if is_cut else [None])
            for frames, which in _frames(t[inside] - span.start, span, counts[number], binning):
                frames *= frame_size
                frames += cells[inside][which]
                counted += len(frames)
                add_counts(target, frames)
    return Binned(samples, counted)


def check_takes_events(name: str, binning: EventInput) -> None:
    if binning.channels != 2:
        raise DataError(
            f"{name}: this model was trained on frames that are not OFF and ON counts. Give frames "
            f"of shape {binning.sample_shape[1:]}, or import it with recordings as `--data`."
        )


def locate(name: str, events: Events, binning: EventInput) -> tuple[np.ndarray, np.ndarray]:
    """Crop and downscale events. Return their times and their indices in a `[2, H, W]` frame."""
    check_takes_events(name, binning)
    check_coordinates(name, events, binning.sensor)
    t, x, y, on = events.t, events.x.astype(np.int32), events.y.astype(np.int32), events.on
    if binning.crop or binning.hot_pixels:
        kept = binning.kept_pixels[y, x]
        left, top, *_ = binning.area
        t, x, y, on = t[kept], x[kept] - left, y[kept] - top, on[kept]
    if binning.downscale > 1:
        x //= binning.downscale
        y //= binning.downscale
    y += on * np.int32(binning.height)
    y *= binning.width
    y += x
    return t, y


def add_counts(counts: np.ndarray, cells: np.ndarray) -> None:
    """Add 1 to the flat uint8 `counts` for each index in `cells`, saturating at 255."""
    if not len(cells):
        return
    low, high = (0, len(counts)) if len(counts) <= 1 << 16 else (cells.min(), cells.max() + 1)
    place: slice | np.ndarray
    if high - low <= max(1 << 16, 8 * len(cells)):
        place, added = slice(low, high), np.bincount(cells - low, minlength=high - low)
    else:
        place, added = np.unique(cells, return_counts=True)
    added += counts[place]
    counts[place] = np.minimum(added, MAX_COUNT, out=added)


def _frames(
    elapsed: np.ndarray, span: Span, count: int, binning: EventInput
) -> Iterable[tuple[np.ndarray, slice | np.ndarray]]:
    """Yield (frame numbers, selection of events). Frames are numbered across the span's windows."""
    bins, window, stride = binning.bins, binning.window_us, binning.stride_us
    if window is None:
        shares = binning.source_bins or bins
        elapsed *= shares
        elapsed //= max(1, span.end - span.start)
        np.minimum(elapsed, shares - 1, out=elapsed)
        yield (elapsed if shares == bins else elapsed * bins // shares), slice(None)
        return
    latest = elapsed // stride
    for back in range(-(-window // stride)):  # an event belongs to every window that overlaps it
        index = latest - back
        offset = elapsed - index * stride
        inside = (index >= 0) & (index < count) & (offset < window)
        yield (index * bins + offset * bins // window)[inside], inside


def whole_span(summary: Summary, label: str = "") -> Span:
    return Span(summary.t_first_us, summary.t_last_us, label)


def count_windows(span: Span, binning: EventInput, keep_last: bool) -> int:
    if binning.window_us is None or binning.takes_first_window:
        return 1
    return window_count(span.length, binning.window_us, binning.stride_us, keep_last)


def sampled_windows(spans: Iterable[Span], binning: EventInput) -> list[Span]:
    """One span for each sample. It runs from the start of the window to the end of its span."""
    return [
        Span(span.start + number * binning.stride_us, span.end, span.label)
        for span in spans
        for number in range(count_windows(span, binning, keep_last=False))
    ]


def choose_event_preprocessing(
    name: str, summaries: list[Summary], settings: DataSettings, steps: int
) -> EventInput:
    sensor = settings.sensor_size or (
        max(summary.width for summary in summaries),
        max(summary.height for summary in summaries),
    )
    width, height = cropped_size(name, sensor, settings.crop)
    if settings.stride and not settings.window:
        raise DataError("`stride` is the time from one window to the next. Give `window` too.")
    downscale = settings.downscale or math.ceil(max(width, height) / DEFAULT_MAX_SIDE)
    binning = EventInput(
        height=math.ceil(height / downscale),
        width=math.ceil(width / downscale),
        bins=2 * steps,
        sensor_size=sensor,
        sensor_is_stated=not settings.sensor_size and all(s.size_is_stated for s in summaries),
        crop=settings.crop,
        downscale=downscale,
        window=settings.window,
        stride=settings.stride,
        reading=without_unneeded_columns(settings, summaries).reading,
    )
    if math.prod(binning.sample_shape) > _MAX_SAMPLE_BYTES:
        raise DataError(
            f"{name}: a sample of shape {binning.sample_shape} is past the limit of "
            f"{_MAX_SAMPLE_BYTES >> 20} MiB. Raise `downscale`, or lower `steps`."
        )
    return binning


def without_unneeded_columns(settings: DataSettings, summaries: list[Summary]) -> DataSettings:
    """Drop `columns` if every file names its own: a model stores it only for unnamed columns."""
    are_named = all(summary.columns_are_named for summary in summaries)
    return settings.model_copy(update={"columns": None}) if are_named else settings


def find_hot_pixels(
    recordings: Iterable[Recording], sensor: tuple[int, int], factor: float
) -> list[tuple[int, int]]:
    """The pixels with over `factor` times the events of the 99th-percentile active pixel."""
    counts = np.zeros(sensor[::-1], np.int64)
    for recording in recordings:
        for events in recording:
            check_coordinates(recording.name, events, sensor)
            np.add.at(counts, (events.y, events.x), 1)
    limit = factor * np.percentile(counts[counts > 0], 99, method="lower")
    return [(int(x), int(y)) for y, x in np.argwhere(counts > limit)]


def check_sensor(name: str, summary: Summary, binning: EventInput) -> None:
    size = summary.width, summary.height
    if binning.sensor_is_stated and summary.size_is_stated and size != binning.sensor:
        raise DataError(
            f"{name}: is from a sensor of {size[0]}×{size[1]}, and the training data from one of "
            f"{binning.sensor[0]}×{binning.sensor[1]}. Use one camera, or train with "
            "`sensor_size` set."
        )


def check_not_empty(name: str, summary: Summary) -> None:
    if not summary.events:
        raise DataError(f"{name}: has a header but no events. Replace it or remove it.")


def binning_warnings(events: int, binned: int, longest_us: int, binning: EventInput) -> list[str]:
    """Warnings that no event was binned, or that the longest span fits in one time bin."""
    if not binned:
        return ["no event is left in the samples. Check `crop`, and the times of any labels"]
    if events >= MIN_EVENTS_TO_CHECK and longest_us * binning.bins <= (binning.window_us or 0):
        return [
            "all events of a sample fall in one bin, the window's first. Check `time_unit` and "
            "`window`, and the unit of any labels"
        ]
    return []


def all_warnings(
    summary: Summary, binned: Binned, longest_us: int, binning: EventInput
) -> list[str]:
    """The notes from reading and binning a recording, and whether a fixed step loses events."""
    notes = summary.notes + binning_warnings(summary.events, binned.counted, longest_us, binning)
    if binning.kind == "steps" and binned.is_clipped:
        notes.append("events are lost to counts that stop at 255. A shorter `dt` would keep them")
    if binning.takes_first_window and longest_us > 2 * (binning.window_us or 0):
        notes.append(
            f"only the first {binning.window:g} ms are used, which is less than half. More `steps` "
            "or a longer `window` would take in more"
        )
    return notes

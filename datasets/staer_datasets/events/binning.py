"""Events to frames of counts. Every event of a span lands in exactly one bin of each window."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..errors import DataError
from ..frames import MAX_COUNT
from ..limits import MAX_UNPACKED_BYTES
from ..preparation import EventInput
from .recording import Events, check_coordinates
from .spans import Span, count_windows


@dataclass(frozen=True)
class Binned:
    samples: np.ndarray  # uint8 [N, bins, 2, H, W], OFF before ON
    counted: int  # events that fell in a bin, before the counts were clipped

    @property
    def is_clipped(self) -> bool:
        return bool(self.samples.max() == MAX_COUNT and self.samples.sum() < self.counted)


def bin_events(
    name: str,
    chunks: Iterable[Events],
    spans: list[Span],
    preparation: EventInput,
    keep_last: bool = True,
) -> Binned:
    counts = [count_windows(span, preparation, keep_last) for span in spans]
    bins, _, height, width = shape = preparation.sample_shape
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
        t, cells = locate(name, events, preparation)
        if not len(t):
            continue
        earliest, latest = t.min(), t.max()
        reached = np.flatnonzero((starts <= latest) & (ends >= earliest))
        is_cut = (starts[reached] > earliest).any() or (ends[reached] < latest).any()
        if is_cut:  # in order of time, each span costs only its own events
            order = np.argsort(t, kind="stable")
            t, cells = t[order], cells[order]
        for number in reached:
            span, target = spans[number], samples[firsts[number] : firsts[number + 1]].reshape(-1)
            inside = slice(*np.searchsorted(t, [span.start, span.end + 1]) if is_cut else [None])
            for frames, which in _frames(t[inside] - span.start, span, counts[number], preparation):
                frames *= frame_size
                frames += cells[inside][which]
                counted += len(frames)
                add_counts(target, frames)
    return Binned(samples, counted)


def check_takes_events(name: str, preparation: EventInput) -> None:
    if preparation.channels != 2:
        raise DataError(
            f"{name}: this model was trained on frames that are not OFF and ON counts. Give frames "
            f"of shape {preparation.sample_shape[1:]}, or import it with recordings as `--data`."
        )


def locate(name: str, events: Events, preparation: EventInput) -> tuple[np.ndarray, np.ndarray]:
    """The times of the events that are kept, and each one's place in a `[2, H, W]` frame."""
    check_takes_events(name, preparation)
    check_coordinates(name, events, preparation.sensor)
    t, x, y, on = events.t, events.x.astype(np.int32), events.y.astype(np.int32), events.on
    if preparation.crop or preparation.hot_pixels:
        kept = preparation.kept_pixels[y, x]
        left, top, *_ = preparation.area
        t, x, y, on = t[kept], x[kept] - left, y[kept] - top, on[kept]
    if preparation.downscale > 1:
        x //= preparation.downscale
        y //= preparation.downscale
    y += on * np.int32(preparation.height)
    y *= preparation.width
    y += x
    return t, y


def add_counts(counts: np.ndarray, cells: np.ndarray) -> None:
    """Count each of `cells` into the flat uint8 `counts`, which stop at 255."""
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
    elapsed: np.ndarray, span: Span, count: int, preparation: EventInput
) -> Iterable[tuple[np.ndarray, slice | np.ndarray]]:
    """The frames that events fall in, counted over the span's windows, and which events do."""
    bins, window, stride = preparation.bins, preparation.window_us, preparation.stride_us
    if window is None:
        shares = preparation.source_bins or bins
        elapsed *= shares
        elapsed //= max(1, span.end - span.start)
        np.minimum(elapsed, shares - 1, out=elapsed)
        yield (elapsed if shares == bins else elapsed * bins // shares), slice(None)
        return
    latest = elapsed // stride
    for back in range(-(-window // stride)):  # windows that overlap share their events
        index = latest - back
        offset = elapsed - index * stride
        inside = (index >= 0) & (index < count) & (offset < window)
        yield (index * bins + offset * bins // window)[inside], inside

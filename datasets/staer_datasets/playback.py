"""Playing samples faster, slower, reversed or shuffled, to measure how a network uses time.

A playback changes a sample's frames and keeps their number, so it suits every runtime.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .dataset import Split
from .errors import DataError
from .frames import MAX_COUNT
from .preprocessing import ImageInput, Preprocessing

REVERSED, SHUFFLED = "reversed", "shuffled"
SLOWEST, FASTEST = 0.1, 10.0
Playback = float | str  # a speed, where 1 is as recorded, or REVERSED or SHUFFLED


def parse_playbacks(given: Any) -> list[Playback]:
    """Check one playback, a list of them, or text such as "0.7,reversed". Repeats are dropped."""
    items = given.split(",") if isinstance(given, str) else () if given is None else given
    texts = [str(item).strip() for item in (items if np.iterable(items) else [items])]
    return list(dict.fromkeys(_parsed(text) for text in texts if text not in ("", "none")))


def _parsed(text: str) -> Playback:
    if text in (REVERSED, SHUFFLED):
        return text
    try:
        if SLOWEST <= (speed := float(text)) <= FASTEST:
            return speed
    except ValueError:
        pass
    raise DataError(
        f"There is no playback {text!r}. Give a speed from {SLOWEST:g} to {FASTEST:g}, where 1 is "
        f"as recorded, or `{REVERSED}` or `{SHUFFLED}`."
    )


def playback_name(playback: Playback) -> str:
    """A playback's key in JSON, such as "0.7", "2" or "reversed"."""
    return str(playback).removesuffix(".0")


def in_words(name: str) -> str:
    """Turn a playback's name into what follows "played", such as "at 0.7×" or "reversed"."""
    return name if name in (REVERSED, SHUFFLED) else f"at {name}×"


def check_has_time(preprocessing: Preprocessing) -> None:
    if isinstance(preprocessing, ImageInput):
        raise DataError(
            "`play` needs signals or event recordings, and this network takes images, which have "
            "no time. Leave `play` out."
        )


def play(split: Split, playback: Playback, preprocessing: Preprocessing) -> Split:
    """The same samples, played as they are read. The raw signals and events are left out."""
    check_has_time(preprocessing)
    assert not isinstance(preprocessing, ImageInput)
    frames = _Played(split, playback, preprocessing.source)
    rows = np.arange(len(split))
    return replace(split, frames=frames, rows=rows, events=None, signals=None, clips=None)


@dataclass(frozen=True)
class _Played:
    split: Split
    playback: Playback
    source: str  # a signal's source, or "events"

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        samples = self.split.read(rows)
        played = np.empty(samples.shape, np.uint8)
        for index, (sample, row) in enumerate(zip(samples, rows, strict=True)):
            played[index] = self._play(sample.reshape(len(sample), -1), row).reshape(sample.shape)
        return played

    def _play(self, frames: np.ndarray, position: int) -> np.ndarray:
        if isinstance(self.playback, str):
            return frames[_order(frames, self.playback, self.source, position)]
        if self.source in ("events", "spikes"):
            return _moved_counts(frames, self.playback)
        return np.rint(at_speed(frames[None], self.source, np.array([[self.playback]]))[0])


def at_speed(
    values: np.ndarray, source: str | None, speed: np.ndarray, shift: np.ndarray | int = 0
) -> np.ndarray:
    """Interpolate `[N, steps, features]` at each sample's `speed`, `[N, 1]`, and `shift` in steps.

    The tempo changes and the pitch does not. The first and the last frame are repeated.
    """
    steps = values.shape[1]
    # A sound usually lies in the middle of its clip, and a cut-out movement starts with it.
    anchor = (steps - 1) / 2 if source == "sound" else 0
    times = (np.arange(steps) - anchor) * speed + anchor + shift
    times = times.clip(0, steps - 1).astype(np.float32)
    rows, before = np.arange(len(values))[:, None], np.floor(times)
    early, late = (values[rows, at.astype(np.intp)] for at in (before, np.ceil(times)))
    return early + (times - before)[..., None] * (late.astype(np.float32) - early)


def _moved_counts(counts: np.ndarray, speed: float) -> np.ndarray:
    """Bin the events of `[bins, cells]` again, as if each had come at its time divided by `speed`.

    Running totals are rounded, and not the counts, so no event is lost until the sample ends.
    """
    bins, cells = counts.shape
    edges = np.minimum(np.arange(bins + 1) * speed, bins)
    within = np.minimum(edges.astype(np.intp), bins - 1)
    share = (edges - within).astype(np.float32)[:, None]
    # Each cell rounds at another point. Otherwise single events would leave some bins empty.
    offsets = ((np.arange(cells) * 159 + 128) % 256 + 0.5).astype(np.float32) / 256
    earlier = counts.cumsum(axis=0, dtype=np.int32) - counts
    totals = earlier[within] + (share * counts[within] + offsets).astype(np.int32)
    return np.minimum(np.diff(totals, axis=0), MAX_COUNT)


def _order(frames: np.ndarray, playback: str, source: str, position: int) -> np.ndarray:
    """The frames' new order. Padding stays in place, or a short clip would also start late."""
    # A recording's two bins of a step stay together, so the network gets the same steps.
    steps = np.arange(len(frames)).reshape(-1, 2 if source == "events" else 1)
    by_step = frames.reshape(len(steps), -1)
    active = np.flatnonzero((by_step != (by_step[-1] if source == "sensor" else 0)).any(axis=1))
    if not len(active):
        return steps.ravel()
    # A sensor is padded with its last reading, so the first of those frames is part of the clip.
    start, stop = (0, active[-1] + 2) if source == "sensor" else (active[0], active[-1] + 1)
    clip, rng = steps[start:stop], np.random.default_rng(position)
    steps[start:stop] = np.flip(clip) if playback == REVERSED else rng.permutation(clip)
    if source == "sensor" and playback == REVERSED:  # it comes to rest where it had begun
        steps[stop:] = steps[stop - 1]
    return steps.ravel()

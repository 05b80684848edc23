"""`Signal`, which yields a recording in blocks to bound memory, and its summary and warnings."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from ..errors import MAX_CHANNELS, DataError
from ..progress import first_few

SignalSource = Literal["sound", "sensor", "spikes"]
BLOCK = 1 << 16  # about this many values are read at once
GAP = 5  # a step between two rows that is this many times the usual one is a gap
_MAX_STRETCH = 100  # filling gaps may make a recording at most this many times as long
_SILENT = 1e-4  # of full scale, which is 3 in 16 bits
_LOUDEST = 8  # sound in floats may pass full scale, but not by this much


class Block(NamedTuple):
    """Some rows of a recording. A row of spikes is one spike, and its value is the channel."""

    values: np.ndarray  # floats [rows, channels]; sound is mono, with a full scale of 1
    times: np.ndarray | None = None  # in seconds from the recording's first row
    labels: np.ndarray | None = None  # strings; a row of no class has an empty one


@dataclass(frozen=True)
class Signal:
    name: str
    source: SignalSource
    read: Callable[[], Iterator[Block]]
    channels: tuple[str, ...]
    rate: float | None = None  # rows a second; the usual rate, if the rows have times
    start_us: int = 0  # the time of the first row, on the recording's own clock
    time_unit: str = "s"
    spare: tuple[str, ...] = ()  # columns that could be channels, and are not read
    notes: list[str] = field(default_factory=list)  # the assumptions made while reading

    def __post_init__(self) -> None:
        if len(self.channels) > MAX_CHANNELS:
            raise DataError(
                f"{self.name}: has {len(self.channels)} channels, and the limit is {MAX_CHANNELS}. "
                "Choose some with `columns`, or check `time_axis`."
            )

    def blocks(self, missing: set[str] | None = None) -> Iterator[Block]:
        """Yield the rows with NaNs interpolated. Their channels are added to `missing`."""
        last = np.full(len(self.channels), np.nan)
        for block in self.read():
            if not len(values := block.values):
                continue
            if not np.isfinite(values).all():
                values = np.vstack([last, values]).astype(values.dtype)
                for name, column in zip(self.channels, values.T, strict=True):
                    known = np.flatnonzero(np.isfinite(column))
                    if not len(known):
                        raise DataError(
                            f"{self.name}: {name} holds no numbers. Mend the file, or name the "
                            "other channels in `columns`."
                        )
                    if missing is not None and not np.isfinite(column[1:]).all():
                        missing.add(name)
                    column[:] = np.interp(np.arange(len(column)), known, column[known])
                values = values[1:]
            last = values[-1]
            yield block._replace(values=values)


@dataclass(frozen=True)
class SignalSummary:
    source: SignalSource
    channels: list[str]
    rows: int
    rate: float | None
    last: float  # the last row's time in seconds, or its number if there is no rate
    start_us: int
    time_unit: str
    spare: list[str]
    # These four have an item for each channel.
    peaks: list[float]  # the largest magnitude
    are_whole: list[bool]
    rises: list[int]  # how many rows are above the row before
    falls: list[int]
    firsts: list[float]
    # The label column's runs, as (start, end, label) in the unit of `last`. None without a column.
    runs: list[tuple[float, float, str]] | None
    notes: list[str]  # the assumptions made while reading, and warnings about the content

    def length(self, rate: float | None) -> int:
        """How many samples the recording has once it is resampled to `rate`."""
        if self.source == "sound":
            return max(1, round(self.rows * (rate or 1) / (self.rate or 1)))
        return int(self.last * (rate or 1) + 1e-6) + 1


def summarise_signal(signal: Signal) -> SignalSummary:
    missing: set[str] = set()
    levels, rows, last, longest_step = _Levels(len(signal.channels)), 0, 0.0, 0.0
    changes: list[tuple[float, str]] = []  # where each run of the label column starts
    for values, times, labels in signal.blocks(missing):
        levels.add(values, in_detail=signal.source == "sensor")
        if times is not None:
            longest_step = max(longest_step, float(np.diff(times, prepend=last).max()))
        if labels is not None:
            places = (
                (rows + np.arange(len(values))) / (signal.rate or 1) if times is None else times
            )
            is_new = np.r_[not changes or changes[-1][1] != labels[0], labels[1:] != labels[:-1]]
            changes += zip(places[is_new].tolist(), labels[is_new].tolist(), strict=True)
        rows += len(values)
        last = (rows - 1) / (signal.rate or 1) if times is None else float(times[-1])
    if not rows and signal.source != "spikes":
        raise DataError(f"{signal.name}: has a header but no samples. Replace it or remove it.")

    notes = signal.notes + levels.warnings(signal, rows)
    if missing:
        named = f" in {first_few(sorted(missing))}" * (signal.source == "sensor")
        notes.append(f"has NaNs or empty values{named}, which are interpolated")
    if signal.rate and last * signal.rate > _MAX_STRETCH * rows:
        raise DataError(
            f"{signal.name}: has a gap of {longest_step:g} s, far longer than all its rows. Mend "
            "that time, or split the file there."
        )
    if signal.rate and longest_step * signal.rate > GAP:
        notes.append("has gaps in its times, which are bridged by straight lines")
    ends = [start for start, _ in changes[1:]] + [last + 1 / (signal.rate or 1)]
    runs = [
        (start, end, label) for (start, label), end in zip(changes, ends, strict=False) if label
    ]
    return SignalSummary(
        source=signal.source,
        channels=list(signal.channels),
        rows=rows,
        rate=signal.rate,
        last=last,
        start_us=signal.start_us,
        time_unit=signal.time_unit,
        spare=list(signal.spare),
        peaks=levels.peaks.tolist(),
        are_whole=levels.are_whole.tolist(),
        rises=levels.rises.tolist(),
        falls=levels.falls.tolist(),
        firsts=levels.firsts.tolist(),
        runs=runs if changes else None,
        notes=notes,
    )


class _Levels:
    """How each channel's values behave. This reveals clipping, silence, counters and labels."""

    def __init__(self, channels: int) -> None:
        self.peaks, self.firsts = np.zeros((2, channels))
        self.rises, self.falls, self._held = np.zeros((3, channels), np.int64)
        self.are_whole = np.ones(channels, bool)
        self._full_scale = 0
        self._before: np.ndarray | None = None

    def add(self, values: np.ndarray, in_detail: bool) -> None:
        sizes, before = np.abs(values), self.peaks
        self.peaks = np.maximum(before, sizes.max(axis=0))
        self._full_scale += int(np.count_nonzero(sizes > 0.99))
        if not in_detail:
            return
        if self._before is None:
            self.firsts = self._before = values[0]
        steps, self._before = np.diff(values, axis=0, prepend=[self._before]), values[-1]
        self.rises += (steps > 0).sum(axis=0)
        self.falls += (steps < 0).sum(axis=0)
        self.are_whole &= (values == np.rint(values)).all(axis=0)
        # A saturated sensor repeats its peak. Two equal rows may be one reading, logged twice.
        is_held = (sizes[2:] >= 0.9999 * self.peaks) & (steps[2:] == 0) & (steps[1:-1] == 0)
        self._held = self._held * (before >= 0.9999 * self.peaks) + is_held.sum(axis=0)

    def warnings(self, signal: Signal, rows: int) -> list[str]:
        """They quote no numbers, so that files with the same problem can share one line."""
        if signal.source == "spikes":
            return [] if rows else ["has no spikes"]
        if signal.source == "sound":
            if self.peaks[0] > _LOUDEST:
                raise DataError(
                    f"{signal.name}: reaches {self.peaks[0]:g} times full scale. Give sound as "
                    "floats from -1 to 1, or as 16-bit integers."
                )
            if self._full_scale > max(2, rows / 1000):
                return ["is clipped at full scale. Record at a lower gain"]
            return ["is silent"] if self.peaks[0] < _SILENT else []
        changes = self.rises + self.falls
        if not changes.any():
            return ["is silent: no channel ever changes"]
        # A switch or a coarse reading also rests at its peak, but it seldom changes.
        is_clipped = (self._held >= 3) & (changes > (rows - self._held) / 2) & (changes > 8)
        names = first_few(np.array(signal.channels)[is_clipped])
        return [f"is clipped in {names}. Check the sensor's range"] if names else []

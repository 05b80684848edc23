"""`Recording`, which yields events in chunks to bound memory, and its summary and sanity checks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..errors import MAX_SIDE, DataError

CHUNK = 1 << 18  # the number of events that are read at once
_LONGEST_GAP_AT_A_WRAP = 1 << 26  # in µs, which is about a minute
MIN_EVENTS_TO_CHECK = 30  # with fewer events, any pattern may be chance
_SAMPLED_TIMES = 512


class Events(NamedTuple):
    t: np.ndarray  # int64 microseconds, in any order
    x: np.ndarray
    y: np.ndarray
    on: np.ndarray  # bool

    def select(self, which: np.ndarray | slice) -> "Events":
        return Events(*(column[which] for column in self))

    def later(self, by_us: int) -> "Events":
        return self._replace(t=self.t + by_us)


def in_time_order(chunks: Iterable[Events]) -> Events:
    """Join any number of chunks and sort them. Events that have the same time keep their order."""
    none = Events(*(np.zeros(0, dtype) for dtype in (np.int64, np.int32, np.int32, bool)))
    columns = zip(none, *chunks, strict=True)
    events = Events(*(np.concatenate(c, dtype=c[0].dtype, casting="unsafe") for c in columns))
    is_sorted = (events.t[1:] >= events.t[:-1]).all()
    return events if is_sorted else events.select(np.argsort(events.t, kind="stable"))


@dataclass(frozen=True)
class Recording:
    name: str
    read: Callable[[], Iterator[Events]]
    size: tuple[int, int] | None = None  # width and height, if the file declares them
    time_unit: str = "us"  # the unit in the file; events are always in µs
    notes: list[str] = field(default_factory=list)  # the assumptions made while reading
    columns_are_named: bool = False  # whether the file's own column names were used

    def __post_init__(self) -> None:
        if self.size and not all(0 < side <= MAX_SIDE for side in self.size):
            raise DataError(
                f"{self.name}: states a sensor of {self.size[0]}×{self.size[1]}, and the limit "
                f"is {MAX_SIDE} a side."
            )

    def on_sensor(self, size: tuple[int, int] | None) -> "Recording":
        """Override the sensor size that the file declares, unless `size` is None."""
        return replace(self, size=size or self.size)

    def __iter__(self) -> Iterator[Events]:
        return (events for events in self.read() if len(events.t))


@dataclass(frozen=True)
class Summary:
    events: int
    on_events: int
    width: int  # as the file declares it, or else the largest coordinate plus 1
    height: int
    size_is_stated: bool
    t_first_us: int
    t_last_us: int
    time_unit: str
    notes: list[str]  # the assumptions made while reading, and warnings about the content
    columns_are_named: bool = False


def summarise(recording: Recording) -> Summary:
    on, statistics = 0, _Statistics()
    for events in recording:
        statistics.add(*events[:3], *check_coordinates(recording.name, events, recording.size))
        on += int(np.count_nonzero(events.on))
    width, height = recording.size or (statistics.right + 1, statistics.bottom + 1)
    return Summary(
        events=statistics.count,
        on_events=on,
        width=width,
        height=height,
        size_is_stated=recording.size is not None,
        t_first_us=statistics.first,
        t_last_us=statistics.last,
        time_unit=recording.time_unit,
        notes=recording.notes + statistics.warnings(recording.size),
        columns_are_named=recording.columns_are_named,
    )


def check_coordinates(name: str, events: Events, size: tuple[int, int] | None) -> tuple[int, int]:
    """Refuse events that lie outside the sensor, and return the largest x and y."""
    largest = []
    for axis, values, side in zip("xy", events[1:3], size or (MAX_SIDE, MAX_SIDE), strict=True):
        low, high = 0 if values.dtype.kind == "u" else values.min(), int(values.max())
        if low < 0 or high >= side:
            place = f"the sensor of {size[0]}×{size[1]}" if size else f"0 to {MAX_SIDE - 1}"
            raise DataError(
                f"{name}: has an event at {axis} = {low if low < 0 else high}, outside {place}. "
                "Check the file and its `columns`, or train with a larger `sensor_size`."
            )
        largest.append(high)
    return largest[0], largest[1]


class Clock:
    """Unwraps the timestamps of a µs counter that overflows after `bits` bits."""

    def __init__(self, bits: int) -> None:
        self._period, self._turns = 1 << bits, 0
        self._last: int | None = None

    def unwrap(self, t: np.ndarray) -> np.ndarray:
        if not len(t):
            return t
        jumps = np.diff(t, prepend=t[0] if self._last is None else self._last)
        self._last, period = int(t[-1]), self._period
        # Only a fall by most of the period is an overflow; a smaller one is a late event or a
        # reset. A late event from just before an overflow appears as a jump forward.
        wraps = jumps <= min(period // 2, _LONGEST_GAP_AT_A_WRAP) - period
        late = jumps > period - period // 64
        if not (wraps.any() or late.any()):
            return t + period * self._turns
        turns = np.cumsum(np.r_[self._turns, wraps.astype(np.int64) - late])[1:]
        self._turns = int(turns[-1])
        return t + period * turns


def unwrapped(chunks: Iterator[Events], bits: int, start_us: int = 0) -> Iterator[Events]:
    clock = Clock(bits)
    return (events._replace(t=clock.unwrap(events.t) + start_us) for events in chunks)


class _Statistics:
    """The range of a recording's times and coordinates, and an even sample of its times.

    They reveal a recording that is damaged or was read with the wrong settings. The warnings quote
    no numbers, so that files with the same problem can share one line.
    """

    def __init__(self) -> None:
        self.count = self.first = self.last = 0
        self.left = self.top = self.right = self.bottom = -1
        self._times, self._every = np.zeros(0, np.int64), 1

    def add(self, t: np.ndarray, x: np.ndarray, y: np.ndarray, right: int, bottom: int) -> None:
        first, last, left, top = int(t.min()), int(t.max()), int(x.min()), int(y.min())
        if self.count:
            first, last = min(first, self.first), max(last, self.last)
            left, top = min(left, self.left), min(top, self.top)
        self.first, self.last, self.left, self.top = first, last, left, top
        self.right, self.bottom = max(right, self.right), max(bottom, self.bottom)
        self._times = np.concatenate([self._times, t[-self.count % self._every :: self._every]])
        while len(self._times) > _SAMPLED_TIMES:
            self._times, self._every = self._times[::2], 2 * self._every
        self.count += len(t)

    def warnings(self, declared_size: tuple[int, int] | None) -> list[str]:
        if self.count < MIN_EVENTS_TO_CHECK:
            return []
        width, height = declared_size or (None, None)
        found = [
            f"all events lie in one {line} of pixels. Check the file, and the settings that read it"
            for line, is_one, side in (
                ("row", self.top == self.bottom, height),
                ("column", self.left == self.right, width),
            )
            if is_one and side != 1
        ]
        length, steps = self.last - self.first, np.diff(self._times)
        ordered, spare = np.sort(self._times), len(self._times) // 20
        if (ordered[len(ordered) - 1 - spare :] - ordered[: spare + 1]).min() <= length / 10:
            found.append(
                "nearly all events come within a tenth of the time, and crowd into one bin. "
                "Check for stray times"
            )
        # A reset shows as a few large falls. Unsorted times fall often, and do no harm.
        elif np.count_nonzero(steps < 0) <= 3 and -steps.min() > length / 4:
            found.append(
                "the clock falls back, so later events are laid over earlier ones. If it was "
                "reset, split the file there"
            )
        return found

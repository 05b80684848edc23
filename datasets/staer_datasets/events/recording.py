"""A recording is read in chunks, so that its length costs no memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..errors import DataError
from ..limits import MAX_SIDE
from ..settings import ReadingSettings
from .doubts import Survey

CHUNK = 1 << 18  # events
MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
_LONGEST_GAP_AT_A_WRAP = 1 << 26  # µs: about a minute


class Events(NamedTuple):
    t: np.ndarray  # int64 microseconds, in any order
    x: np.ndarray
    y: np.ndarray
    on: np.ndarray  # bool

    def select(self, which: np.ndarray) -> "Events":
        return Events(*(column[which] for column in self))


class Reading(NamedTuple):
    """What is known of a file from outside it."""

    asked: ReadingSettings  # for this file: it overrides what the file says
    trained: ReadingSettings = ReadingSettings()  # of a model's data: it only fills the gaps


@dataclass(frozen=True)
class Recording:
    name: str
    read: Callable[[], Iterator[Events]]
    size: tuple[int, int] | None = None  # width and height, where the file states them
    time_unit: str = "us"  # of the file's own numbers
    notes: list[str] = field(default_factory=list)  # what had to be assumed
    columns_are_named: bool = False  # by the file, in the order in which they are read

    def __post_init__(self) -> None:
        if self.size and not all(0 < side <= MAX_SIDE for side in self.size):
            raise DataError(
                f"{self.name}: states a sensor of {self.size[0]}×{self.size[1]}, and the limit "
                f"is {MAX_SIDE} a side."
            )

    def on_sensor(self, size: tuple[int, int] | None) -> "Recording":
        """A size that is set overrides the file's own."""
        return replace(self, size=size or self.size)

    def __iter__(self) -> Iterator[Events]:
        return (events for events in self.read() if len(events.t))


@dataclass(frozen=True)
class Summary:
    events: int
    on_events: int
    width: int  # as stated, or else the largest coordinate plus 1
    height: int
    size_is_stated: bool
    t_first_us: int
    t_last_us: int
    time_unit: str
    notes: list[str]  # what had to be assumed, and what looks wrong
    columns_are_named: bool = False


def summarise(recording: Recording) -> Summary:
    on, survey = 0, Survey()
    for events in recording:
        survey.add(*events[:3], *check_coordinates(recording.name, events, recording.size))
        on += int(np.count_nonzero(events.on))
    width, height = recording.size or (survey.right + 1, survey.bottom + 1)
    return Summary(
        events=survey.count,
        on_events=on,
        width=width,
        height=height,
        size_is_stated=recording.size is not None,
        t_first_us=survey.first,
        t_last_us=survey.last,
        time_unit=recording.time_unit,
        notes=recording.notes + survey.doubts(recording.size),
        columns_are_named=recording.columns_are_named,
    )


def check_coordinates(name: str, events: Events, size: tuple[int, int] | None) -> tuple[int, int]:
    """The largest x and y, if every event is on the sensor."""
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
    """A counter of `bits` bits of µs, carried on past its end."""

    def __init__(self, bits: int) -> None:
        self._period, self._turns = 1 << bits, 0
        self._last: int | None = None

    def unwrap(self, t: np.ndarray) -> np.ndarray:
        if not len(t):
            return t
        jumps = np.diff(t, prepend=t[0] if self._last is None else self._last)
        self._last, period = int(t[-1]), self._period
        # A smaller fall is a late event or a reset. An event that is a little late may also
        # straddle the wrap, and jumps forward again.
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

"""A recording is read in chunks, so that its length costs no memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..errors import DataError
from ..limits import MAX_SIDE

CHUNK = 1 << 18  # events
MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}


class Events(NamedTuple):
    t: np.ndarray  # int64 microseconds, in any order
    x: np.ndarray
    y: np.ndarray
    on: np.ndarray  # bool

    def select(self, which: np.ndarray) -> "Events":
        return Events(*(column[which] for column in self))


@dataclass(frozen=True)
class Recording:
    name: str
    read: Callable[[], Iterator[Events]]
    size: tuple[int, int] | None = None  # width and height, where the file states them
    time_unit: str = "us"  # of the file's own numbers
    notes: list[str] = field(default_factory=list)  # what had to be assumed

    def __post_init__(self) -> None:
        if self.size and not all(0 < side <= MAX_SIDE for side in self.size):
            raise DataError(
                f"{self.name}: states a sensor of {self.size[0]}×{self.size[1]}, and the limit "
                f"is {MAX_SIDE} a side."
            )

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
    notes: list[str]


def summarise(recording: Recording) -> Summary:
    count = on = 0
    extremes = []
    for events in recording:
        right, bottom = check_coordinates(recording.name, events, recording.size)
        count, on = count + len(events.t), on + int(np.count_nonzero(events.on))
        extremes.append((right, bottom, int(events.t.max()), -int(events.t.min())))
    right, bottom, last, negated_first = map(max, zip(*extremes or [(-1, -1, 0, 0)], strict=True))
    width, height = recording.size or (right + 1, bottom + 1)
    stated, unit, notes = recording.size is not None, recording.time_unit, recording.notes
    return Summary(count, on, width, height, stated, -negated_first, last, unit, notes)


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


def unwrapped(chunks: Iterator[Events], bits: int) -> Iterator[Events]:
    """Times from a counter of `bits` bits, carried on past its end."""
    period, turns, last = 1 << bits, 0, None
    for events in chunks:
        if not len(events.t):
            continue
        jumps = np.diff(events.t, prepend=events.t[0] if last is None else last)
        last = events.t[-1]
        # An event that is a little late may straddle the wrap, and jumps forward again.
        changes = (jumps < -period // 2).astype(np.int64) - (jumps > period - period // 64)
        counted = turns + np.cumsum(changes)
        turns = int(counted[-1])
        yield events._replace(t=events.t + period * counted)

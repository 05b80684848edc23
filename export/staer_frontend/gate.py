"""The gate, which finds where an event starts and ends, so that the network can sleep in between.

It takes one level for each tick: a signal's hop, or a short span of a camera's time. It follows the
background's level while it is closed, and opens at a level well above that. All of it is integers.
"""

from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

MAX_LEVEL = 2**25 - 1
MAX_TICKS = 8192  # in an event, so that `moment` fits 64 bits
FLOOR_BITS = 4  # the floor has this many fraction bits, and follows the last 2^4 ticks
WEIGHT_SHIFT = 6
PROMINENCE = 6


class GateState(NamedTuple):
    floor: int = 0  # the background's level
    # The rest describes the open event.
    age: int = 0  # its ticks so far; 0 while the gate is closed
    quiet: int = 0  # the ticks since the last active one
    active: int = 0
    peak: int = 0
    lowest: int = 0
    total: int = 0
    weight: int = 0  # the active ticks' energy
    moment: int = 0  # the same, with each tick's energy multiplied by its place in the event

    @property
    def centre(self) -> int:
        """The tick at the centre of the event's energy, counted from its first."""
        return self.moment // self.weight


class Gate(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    least: int = Field(ge=1, le=MAX_LEVEL)  # no level up to this one opens the gate
    # In eighths of the background's level: the gate opens above this, and stays open above 1 less.
    ratio: int = Field(12, ge=10, le=63)
    fall: int = Field(ge=1, le=24)  # a tick is quiet from this many halvings below the event's peak
    hangover: int = Field(ge=1, le=MAX_TICKS)  # this many quiet ticks end an event
    shortest: int = Field(ge=1, le=MAX_TICKS)  # an event with fewer active ticks is ignored
    longest: int = Field(ge=2, le=MAX_TICKS)  # an event is cut off after this many ticks

    def after(self, state: GateState, level: int) -> GateState:
        """Take one tick's level. If `is_over` holds for the result, go on from `closed`."""
        floor, age, quiet, active, peak, lowest, total, weight, moment = state
        background = floor >> FLOOR_BITS
        if not age and level <= max(self.least, background * self.ratio >> 3):
            return GateState(floor + level - background)
        peak, lowest, quiet = max(peak, level), min(lowest, level) if age else level, quiet + 1
        if level > max(self.least >> 1, background * (self.ratio - 1) >> 3, peak >> self.fall):
            energy = 1 + (level >> WEIGHT_SHIFT) ** 2
            quiet, active, weight, moment = 0, active + 1, weight + energy, moment + age * energy
        return GateState(floor, age + 1, quiet, active, peak, lowest, total + level, weight, moment)

    def is_over(self, state: GateState) -> bool:
        patience = self.hangover if self.is_event(state) else self.shortest
        return state.quiet >= patience or state.age >= self.longest

    def is_event(self, state: GateState) -> bool:
        return state.active >= self.shortest

    def stands_out(self, state: GateState) -> bool:
        """Whether an event of no class is worth an "unknown", and not a stir of the background."""
        background = max(state.floor >> FLOOR_BITS, state.lowest)
        is_strong = state.peak > max(2 * self.least, PROMINENCE * background)
        return is_strong and state.active >= 2 * self.shortest

    def closed(self, state: GateState) -> GateState:
        """What lasts too long for an event, such as a machine, becomes the new background."""
        if state.age >= self.longest:
            return GateState(state.total // state.age << FLOOR_BITS)
        return GateState(state.floor)


def sound_levels(hops: np.ndarray, group: int) -> np.ndarray:
    """The level of each row of `[ticks, hop]` samples, in a band around a rate/(2.7·group).

    It is the sum of the absolute differences between the sums of consecutive groups of samples,
    which costs a few instructions a sample, and ignores a microphone's offset.
    """
    groups = hops[:, : hops.shape[1] // group * group].reshape(len(hops), -1, group)
    return np.abs(np.diff(groups.sum(axis=2, dtype=np.int64), axis=1)).sum(axis=1)


def sensor_levels(frames: np.ndarray, are_counts: bool) -> np.ndarray:
    """The levels of all but the first of `[..., ticks, channels]`: the change, or the spikes."""
    wide = frames.astype(np.int64)
    return (wide[..., 1:, :] if are_counts else np.abs(np.diff(wide, axis=-2))).sum(axis=-1)

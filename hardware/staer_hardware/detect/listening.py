"""Cutting a stream into events, each of which becomes one sample, laid out as in training.

This is the definition, which the C library follows. The caller holds the immutable state, and the
result doesn't depend on how the stream is cut into blocks.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from staer_datasets import DataError
from staer_datasets.events.binning import add_counts, locate
from staer_datasets.events.recording import Events, check_coordinates
from staer_datasets.preprocessing import EventInput, SignalInput
from staer_export.bundle.detector import Detector, lead_of
from staer_frontend.activity_filter import cell_size, no_activity, supported
from staer_frontend.gate import FLOOR_BITS, MAX_LEVEL, Gate, GateState, sensor_levels, sound_levels
from staer_frontend.mel import WINDOW


class Heard(NamedTuple):
    """An event. Its times count a signal's samples from the start, or are a camera's, in µs."""

    start: int
    end: int  # exclusive
    answered: int  # when the gate closed
    stands_out: bool
    sample: np.ndarray  # uint8 [T, C, H, W]


def _heard(gate: Gate, state: GateState, now: int, tick: int, sample: np.ndarray) -> Heard:
    start, end = now - state.age * tick, now - state.quiet * tick
    return Heard(start, end, now, gate.stands_out(state), sample)


@dataclass(frozen=True)
class SignalState:
    gate: GateState
    ticks: int  # the hops that the gate has taken
    # The raw samples from shortly before the open event, or else before now, up to the latest one.
    held: np.ndarray
    taken: int  # how many hops of `held` the gate has taken


class SignalListener:
    def __init__(self, how: SignalInput, detector: Detector) -> None:
        self._how, self._detector, self._hop = how, detector, how.front_end.hop
        self._lead, self._is_sound = lead_of(how.source, how.steps), how.source == "sound"
        # The first frame of a sound also needs the samples that its window reaches back to.
        self._kept = self._lead + self._is_sound * -(-WINDOW // self._hop)

    def start(self) -> SignalState:
        front_end = self._how.front_end
        return SignalState(GateState(), 0, np.zeros((0, front_end.channels), front_end.dtype), 0)

    def feed(self, state: SignalState, samples: np.ndarray) -> tuple[list[Heard], SignalState]:
        gate, hop, held = self._detector.gate, self._hop, np.concatenate([state.held, samples])
        if len(held) < (state.taken + 1) * hop:
            return [], replace(state, held=held)
        taken = state.taken
        if not state.ticks:  # silence came before a sound, and a sensor had its first reading
            before = np.tile(held[:hop] * self._how.front_end.holds_last, (self._kept, 1))
            held, taken = np.concatenate([before, held]), self._kept
        found, now, ticks = [], state.gate, state.ticks
        for level in self._levels(held[(taken - 1) * hop : len(held) // hop * hop]).tolist():
            now, ticks, taken = gate.after(now, level), ticks + 1, taken + 1
            if now.age and gate.is_over(now):
                found += self._event(now, ticks, held[: taken * hop])
                now = gate.closed(now)
        needed = now.age + self._kept
        return found, SignalState(now, ticks, held[(taken - needed) * hop :].copy(), needed)

    def finish(self, state: SignalState) -> tuple[list[Heard], SignalState]:
        """End the open event, if there is one."""
        found = self._event(state.gate, state.ticks, state.held[: state.taken * self._hop])
        return found, replace(state, gate=self._detector.gate.closed(state.gate))

    def _levels(self, samples: np.ndarray) -> np.ndarray:
        """The levels of all hops but the first."""
        if self._is_sound:
            return sound_levels(samples.reshape(-1, self._hop)[1:], self._detector.group)
        front_end = self._how.front_end
        return sensor_levels(front_end.frames(samples), are_counts=not front_end.holds_last)

    def _event(self, state: GateState, ticks: int, held: np.ndarray) -> list[Heard]:
        how, gate, hop = self._how, self._detector.gate, self._hop
        if not gate.is_event(state):
            return []
        frames = how.front_end.frames(held[-(state.age + self._kept) * hop :])
        frames = frames[-(state.age + self._lead) :]
        # A movement starts its sample, as a cut-out clip does. A sound lies near the middle, and is
        # placed by its energy, because noise makes its start uncertain.
        first = self._lead + state.centre - how.steps * 7 // 16 if self._is_sound else 0
        rows = first + np.arange(how.steps)
        sample = frames[rows.clip(0, len(frames) - 1)]
        if how.source == "spikes":
            sample[rows >= len(frames)] = 0
        return [_heard(gate, state, ticks * hop, hop, sample.reshape(how.sample_shape))]


@dataclass(frozen=True)
class CameraState:
    gate: GateState
    start_us: int | None  # when the first tick began; None until a time is known
    ticks: int  # those that are over
    level: int  # the events that have passed the filter in the open tick
    latest: np.ndarray  # the filter's state
    # For the open tick and the open event's earlier ones, the events' places in a flat sample.
    places: tuple[np.ndarray, ...] = ()


class CameraListener:
    def __init__(self, how: EventInput, detector: Detector) -> None:
        assert detector.clock
        self._how, self._gate, self._clock = how, detector.gate, detector.clock

    def start(self, t_us: int | None = None) -> CameraState:
        return CameraState(GateState(), t_us, 0, 0, no_activity(*self._how.area[2:]))

    def feed(self, state: CameraState, events: Events) -> tuple[list[Heard], CameraState]:
        """Take events that are sorted by time, and end the ticks before the last one's."""
        how, clock, last_us = self._how, self._clock, int(events.t[-1])
        found, state = self.advance(state, int(events.t[0]))
        assert state.start_us is not None
        start_us = state.start_us
        if events.t[0] < start_us + state.ticks * clock.tick_us:
            raise DataError(
                f"An event at {events.t[0]} µs belongs to a time that is over. Feed events in "
                "order of time, or `start` again if the clock has restarted."
            )
        check_coordinates("the stream", events, how.sensor)
        events = events.select(how.kept_pixels[events.y, events.x])
        left, top, columns, rows = how.area
        size, periods = cell_size(columns, rows), (events.t - start_us) // clock.period_us
        x, y = (events.x - left) // size, (events.y - top) // size
        passes, latest = supported(state.latest, periods, x, y)
        state = replace(state, latest=latest)
        cells = locate("", events.select(passes), how)[1] if passes.any() else periods[:0]
        ticks, starts = np.unique(periods[passes] // clock.periods_a_tick, return_index=True)
        for tick, its_cells in zip(ticks.tolist(), np.split(cells, starts)[1:], strict=True):
            state = self._counted(self._up_to(tick, state, found), its_cells)
        return found, self._up_to((last_us - start_us) // clock.tick_us, state, found)

    def advance(self, state: CameraState, t_us: int) -> tuple[list[Heard], CameraState]:
        """End the ticks that are over at `t_us`."""
        found: list[Heard] = []
        if state.start_us is None:
            return found, replace(state, start_us=t_us)
        return found, self._up_to((t_us - state.start_us) // self._clock.tick_us, state, found)

    def finish(self, state: CameraState) -> tuple[list[Heard], CameraState]:
        """Let the scene be still for long enough to end any open event."""
        found: list[Heard] = []
        patience = max(self._gate.hangover, self._gate.shortest)
        return found, self._up_to(state.ticks + 1 + patience, state, found)

    def _counted(self, state: CameraState, cells: np.ndarray) -> CameraState:
        how, places = self._how, state.places
        step = state.gate.age // self._clock.ticks_a_share * how.steps // how.shares
        if step < how.steps:  # of a longer event, the network sees the start
            places += (cells + step * 2 * how.height * how.width,)
        return replace(state, level=min(state.level + len(cells), MAX_LEVEL), places=places)

    def _up_to(self, tick: int, state: CameraState, found: list[Heard]) -> CameraState:
        """End the ticks before `tick`, and add their events to `found`."""
        if tick <= state.ticks:
            return state
        gate, now, level, places = self._gate, state.gate, state.level, state.places
        for ticks in range(state.ticks + 1, tick + 1):
            if not (level or now.age or now.floor >> FLOOR_BITS):
                break  # silence changes nothing more
            now, level = gate.after(now, level), 0
            if now.age and gate.is_over(now):
                if gate.is_event(now):
                    now_us = (state.start_us or 0) + ticks * self._clock.tick_us
                    found.append(_heard(gate, now, now_us, self._clock.tick_us, self._of(places)))
                now = gate.closed(now)
            places = places if now.age else ()
        return replace(state, gate=now, ticks=tick, level=0, places=places)

    def _of(self, places: tuple[np.ndarray, ...]) -> np.ndarray:
        sample = np.zeros((self._how.steps, *self._how.sample_shape[1:]), np.uint8)
        add_counts(sample.reshape(-1), np.concatenate(places))
        return sample

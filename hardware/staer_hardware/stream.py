"""Prediction on a live stream of events or frames. The caller holds the immutable state."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from staer_datasets import DataError
from staer_datasets.events.binning import add_counts, locate
from staer_datasets.events.columns import Table, from_table
from staer_datasets.events.recording import Recording
from staer_datasets.preprocessing import EventInput, ReadOptions, SignalInput, parse_preprocessing
from staer_datasets.settings import ReadingSettings
from staer_export import Bundle

from .predict import most_likely, softmax
from .runtime import NOTHING, Runtime, RuntimeFailure, State, StreamingRuntime, require_finite

_EVENT_READING = ReadOptions(ReadingSettings(time_unit="us", one_based=False))
_MAX_STEPS_AT_ONCE = 100_000


@dataclass(frozen=True)
class StreamState:
    start_us: int | None  # when step 0 began; None until the first event arrives
    step: int  # steps taken so far
    pending: np.ndarray  # the counts of the step that is still open
    neurons: State
    logit_sum: np.ndarray  # over this window's steps
    has_input: bool = False  # whether this window has had an event


@dataclass(frozen=True)
class Step:
    index: int
    end_us: int
    logits: np.ndarray  # of this step alone, not summed over the window
    label: str  # from the window's steps so far; "nothing" while they have had no event
    confidence: float
    ends_window: bool


def windowed_input(bundle: Bundle) -> EventInput | SignalInput:
    preprocessing = parse_preprocessing(bundle.manifest.input)
    if not isinstance(preprocessing, EventInput | SignalInput) or preprocessing.window is None:
        raise DataError(
            f"{bundle.path}: was not trained with a fixed window, so its steps have no length in "
            "time. Train on recordings with --window MS to label them over time or to stream."
        )
    return preprocessing


def events_in(t_us: ArrayLike, x: ArrayLike, y: ArrayLike, p: ArrayLike) -> Recording:
    """Check the columns that a caller feeds to a stream."""
    columns = tuple(np.atleast_1d(column) for column in (t_us, x, y, p))
    if len({len(column) for column in columns}) > 1:
        raise DataError("The stream's t, x, y and p have different lengths.")
    table = Table("the stream", 4, lambda order, unit: iter([columns]), names=list("txyp"))
    return from_table(table, _EVENT_READING)


class Stream:
    """A live stream. Its windows don't overlap, and the neurons are reset after each window."""

    def __init__(self, runtime: Runtime, bundle: Bundle) -> None:
        preprocessing = windowed_input(bundle)
        assert isinstance(preprocessing, EventInput)
        self._input, self._classes = preprocessing, bundle.manifest.classes
        if not isinstance(runtime, StreamingRuntime):
            raise RuntimeFailure(f"`{runtime.name}` can't stream. Use onnx or integer.")
        self._runtime, self._window = runtime, self._input.window_us or 0

    def start(self, t_us: int | None = None) -> StreamState:
        """The state before any input. The first window opens at `t_us`, or at the first event."""
        pending = np.zeros(self._runtime.input_shape, np.uint8)
        logits = np.zeros(len(self._classes), np.float32)
        return StreamState(t_us, 0, pending, self._runtime.initial_state(), logits)

    def feed_frame(self, state: StreamState, frame: np.ndarray) -> tuple[Step, StreamState]:
        """Take one step on counts of shape `[2, H, W]`."""
        steps = self._runtime.steps
        logits, neurons = self._runtime.step(np.asarray(frame)[None], state.neurons)
        total, taken = state.logit_sum + require_finite(logits[0], self._runtime), state.step + 1
        end_us = (state.start_us or 0) - (-taken * self._window // steps)
        has_input, verdict = state.has_input or bool(np.any(frame)), (NOTHING, 0.0)
        if has_input:
            verdict = most_likely(softmax(total / (state.step % steps + 1)), self._classes)
        step = Step(state.step, end_us, logits[0], *verdict, ends_window=taken % steps == 0)
        if step.ends_window:
            return step, replace(self.start(state.start_us), step=taken)
        return step, StreamState(
            state.start_us, taken, 0 * state.pending, neurons, total, has_input
        )

    def feed_events(
        self, state: StreamState, t_us: ArrayLike, x: ArrayLike, y: ArrayLike, p: ArrayLike
    ) -> tuple[list[Step], StreamState]:
        """Add events, in sensor coordinates, and run the steps that end before the last event."""
        taken: list[Step] = []
        for events in events_in(t_us, x, y, p):
            if state.start_us is None:
                state = replace(state, start_us=int(events.t.min()))
            if self._step_at(state, events.t.min()) < state.step:
                raise DataError(
                    f"An event at {events.t.min()} µs belongs to a step that has been taken. "
                    "Feed events in order of time, or `start` again if the clock has restarted."
                )
            t, cells = locate("the stream", events, self._input)
            order = np.argsort(t, kind="stable")
            steps, starts = np.unique(self._step_at(state, t[order]), return_index=True)
            for step, its_cells in zip(steps, np.split(cells[order], starts)[1:], strict=True):
                state = self._up_to(int(step), state, taken)
                state = replace(state, pending=state.pending.copy())
                add_counts(state.pending.reshape(-1), its_cells)
            state = self._up_to(int(self._step_at(state, events.t.max())), state, taken)
        return taken, state

    def advance(self, state: StreamState, t_us: int) -> tuple[list[Step], StreamState]:
        """Run every step that is over at `t_us`. A still scene sends no events to end a step."""
        taken: list[Step] = []
        if state.start_us is None:
            return taken, replace(state, start_us=t_us)
        return taken, self._up_to(int(self._step_at(state, t_us)), state, taken)

    def _up_to(self, step: int, state: StreamState, taken: list[Step]) -> StreamState:
        """Run the steps before `step` into `taken`. A long silence's empty windows are skipped."""
        steps, is_long = self._runtime.steps, step - state.step > _MAX_STEPS_AT_ONCE
        while state.step < step:
            result, state = self.feed_frame(state, state.pending)
            taken.append(result)
            if is_long and result.ends_window:
                state = replace(state, step=step - step % steps)
        return state

    def _step_at(self, state: StreamState, t_us: ArrayLike) -> np.ndarray:
        return (np.asarray(t_us) - (state.start_us or 0)) * self._runtime.steps // self._window

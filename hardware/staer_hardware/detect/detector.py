"""Answering each event of a recording or of a live stream, with a class, "unknown" or nothing."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from staer_datasets import DataError
from staer_datasets.events.recording import Events
from staer_datasets.preprocessing import EventInput, SignalInput, parse_preprocessing
from staer_datasets.progress import log
from staer_datasets.streams import LongRecording
from staer_export import Bundle, BundleError
from staer_export.bundle.detector import Detector, logits_per_sum

from ..backends.integer.runtime import IntegerRuntime
from ..predict import softmax
from ..runtime import Runtime, require_finite
from ..stream import events_in
from ..teach.unknown import UNKNOWN
from .listening import CameraListener, CameraState, Heard, SignalListener, SignalState

IS_NOTHING, IS_UNKNOWN = -1, -2  # in place of a class's index, as in the C library
ListenerState = SignalState | CameraState


class Found(NamedTuple):
    """An event that the network has judged, in integers. Its times are like those of `Heard`."""

    start: int
    end: int
    answered: int
    answer: int  # a class's index, IS_UNKNOWN or IS_NOTHING
    sums: tuple[int, ...]  # the head's, by class


@dataclass(frozen=True)
class Detection:
    file: str
    label: str  # a class, or "unknown"
    start_s: float  # on the recording's own clock
    end_s: float
    confidence: float  # the softmax of the event's logits, for the nearest class
    nearest: str
    answered_s: float  # when the detector knew that the event was over


class DetectingRuntime(Runtime):
    """A runtime with a detector of its own, which takes a stream from the sensor to the answer."""

    bundle: Bundle  # `verify` makes the reference's detector from it

    @abstractmethod
    def found_in(self, recording: LongRecording, threshold: int | None = None) -> list[Found]:
        """Every event that the network judged, also those that were answered with nothing."""


def detector_of(bundle: Bundle, false_alarms_per_hour: float | None = None) -> Detector:
    if bundle.manifest.detector is None:
        raise BundleError(
            f"{bundle.path}: has no detector. `staer train` and `staer learn` give one to a "
            "network for sound, sensors or an event camera that runs on `integer`, unless `detect` "
            "is false. For frames of events, they need a sample's length in ms, as `event_ms`."
        )
    return bundle.manifest.detector.allowing(false_alarms_per_hour)


def stream_input(bundle: Bundle) -> SignalInput | EventInput:
    detector_of(bundle)
    how = parse_preprocessing(bundle.manifest.input)
    assert isinstance(how, SignalInput | EventInput)
    return how


class StreamDetector:
    """A bundle's detector on a live stream. Each call returns its detections and the next state."""

    def __init__(self, runtime: Runtime, bundle: Bundle, detector: Detector | None = None) -> None:
        self.runtime, self.classes = runtime, bundle.manifest.classes
        self.how, self.detector = stream_input(bundle), detector or detector_of(bundle)
        if len(self.classes) == 1:
            log.warning(
                f"The bundle has only the class {self.classes[0]!r}, so its detector can't tell it "
                f'from other events, and answers "{UNKNOWN}". Add a class of other events.'
            )
        self.unit = logits_per_sum(bundle.integer_graph)
        self._listener: Any = (
            SignalListener(self.how, self.detector)
            if isinstance(self.how, SignalInput)
            else CameraListener(self.how, self.detector)
        )

    def start(self, t_us: int | None = None) -> ListenerState:
        """The state before any input. A camera's clock starts at `t_us`, or at its first event."""
        if t_us is None or isinstance(self.how, SignalInput):
            return self._listener.start()
        return self._listener.start(int(t_us))

    def feed_samples(
        self, state: ListenerState, samples: ArrayLike
    ) -> tuple[list[Detection], ListenerState]:
        """Add a signal's next samples, `[length, channels]`, as the firmware's whole numbers."""
        if not isinstance(self.how, SignalInput):
            raise DataError("This model takes a camera's events. Call `feed_events`.")
        front_end, given = self.how.front_end, np.asarray(samples)
        if given.ndim == 1 and (front_end.channels == 1 or not len(given)):
            given = given.reshape(-1, front_end.channels)
        is_shaped = given.dtype.kind in "iuf" and given.shape[1:] == (front_end.channels,)
        with np.errstate(invalid="ignore"):  # a NaN is refused below
            typed: np.ndarray = given.astype(front_end.dtype) if is_shaped else given
        if not (is_shaped and np.array_equal(given, typed)):
            raise DataError(
                f"Give samples of shape (length, {front_end.channels}), as whole numbers that fit "
                f"{np.dtype(front_end.dtype)}. Divide a sensor's readings by the front end's "
                "`units`, and read bytes with `np.frombuffer`."
            )
        return self._answered(*self._listener.feed(state, typed))

    def feed_events(
        self, state: ListenerState, t_us: ArrayLike, x: ArrayLike, y: ArrayLike, p: ArrayLike
    ) -> tuple[list[Detection], ListenerState]:
        """Add a camera's next events, in sensor coordinates."""
        self._check_has_camera()
        heard = []
        for events in events_in(t_us, x, y, p):
            more, state = self._listener.feed(state, events.select(events.t.argsort(kind="stable")))
            heard += more
        return self._answered(heard, state)

    def advance(self, state: ListenerState, t_us: int) -> tuple[list[Detection], ListenerState]:
        """Tell a camera's detector the time. A still scene sends no events to end a detection."""
        self._check_has_camera()
        return self._answered(*self._listener.advance(state, int(t_us)))

    def finish(self, state: ListenerState) -> tuple[list[Detection], ListenerState]:
        """Answer the event that is still open when a stream ends."""
        return self._answered(*self._listener.finish(state))

    def found_in(self, recording: LongRecording) -> list[Found]:
        if isinstance(self.runtime, DetectingRuntime):
            return self.runtime.found_in(recording, self.detector.threshold)
        return [each for heard in self.heard_in(recording) for each in self._judged(heard)]

    def detections_in(self, recording: LongRecording) -> list[Detection]:
        start_us = recording.start_us
        return self._detections(self.found_in(recording), recording.name, recording.rate, start_us)

    def heard_in(self, recording: LongRecording) -> Iterator[list[Heard]]:
        state = self.start(recording.start_us)
        block: np.ndarray | Events
        for block in recording.blocks():
            heard, state = self._listener.feed(state, block)
            yield heard
        if isinstance(self.how, EventInput):
            heard, state = self._listener.advance(state, recording.end_us)
            yield heard
        yield self._listener.finish(state)[0]

    def _check_has_camera(self) -> None:
        if not isinstance(self.how, EventInput):
            raise DataError("This model takes a signal. Call `feed_samples`.")

    def _answered(
        self, heard: list[Heard], state: ListenerState
    ) -> tuple[list[Detection], ListenerState]:
        rate = self.how.front_end.rate or 1 if isinstance(self.how, SignalInput) else None
        return self._detections(self._judged(heard), "the stream", rate, 0), state

    def _judged(self, heard: list[Heard]) -> list[Found]:
        found, size = [], self.runtime.batch_size
        for part in (heard[start : start + size] for start in range(0, len(heard), size)):
            sums = sums_of(self.runtime, np.stack([each.sample for each in part]), self.unit)
            is_known = self.detector.margins(sums) >= self.detector.threshold
            for each, own, knows in zip(part, sums, is_known, strict=True):
                otherwise = IS_UNKNOWN if each.stands_out else IS_NOTHING
                answer = int(own.argmax()) if knows else otherwise
                found.append(Found(*each[:3], answer, tuple(own.tolist())))
        return found

    def _detections(
        self, found: list[Found], name: str, rate: float | None, start_us: int
    ) -> list[Detection]:
        detections = []
        for each in (each for each in found if each.answer != IS_NOTHING):
            start, end, answered = (at / 1e6 for at in times_of(each, rate, start_us))
            chances = softmax(np.array(each.sums) * self.unit)
            nearest = self.classes[int(np.argmax(each.sums))]
            label = UNKNOWN if each.answer == IS_UNKNOWN else nearest
            detections.append(
                Detection(name, label, start, end, float(chances.max()), nearest, answered)
            )
        return detections


def times_of(found: Found, rate: float | None, start_us: int) -> tuple[int, int, int]:
    """An event's start, end and answer in µs. A signal has a `rate`, and starts at `start_us`."""
    start, end, answered = (start_us + round(at * 1e6 / rate) if rate else at for at in found[:3])
    return start, end, answered


def sums_of(runtime: Runtime, samples: np.ndarray, unit: float) -> np.ndarray:
    """The head's sums, `[N, classes]`. Another runtime's logits are rounded to the same unit."""
    if isinstance(runtime, IntegerRuntime):
        return runtime.sums(samples)
    logits = require_finite(runtime.run(samples).logits, runtime)
    return np.rint(logits.mean(axis=1, dtype=np.float64) / unit).astype(np.int64)

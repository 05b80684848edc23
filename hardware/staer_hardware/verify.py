"""Verifies that a runtime runs the same network as its reference, spike by spike."""

import math
from dataclasses import replace
from itertools import islice, zip_longest
from typing import NamedTuple

import numpy as np

from staer_datasets import Split
from staer_datasets.events.recording import Events, in_time_order
from staer_datasets.preprocessing import EventInput, SignalInput
from staer_datasets.progress import log
from staer_datasets.streams import LongRecording, play_clips
from staer_export.bundle.detector import Detector

from .detect.detector import DetectingRuntime, StreamDetector
from .evaluate import batches, percent
from .runtime import CHUNK_STEPS, FirmwareRuntime, Output, Runtime, RuntimeFailure, SignalRuntime
from .signals import expected_frames, synthetic_clips
from .target import Mismatch, Verification
from .targets import target_named

FRONT_END = "front end"  # stands for a layer's name where a feature differs
TRAIN_AGAIN = (
    "Look at the samples with `staer inspect DATA --plot FILE.png`; if they are sound, train with "
    "more `epochs` or, in a built-in network, a lower `threshold`. For a NIR file, check `dt`."
)
_PLAYED_CLIPS = 24
_BURSTS = 6  # in a camera's synthetic stream
_MAX_BURST_EVENTS = 200_000


class Comparison:
    """Differences between two runtimes, gathered batch by batch."""

    def __init__(self) -> None:
        self.max_logit_difference = 0.0
        self.wrong_classes = 0
        self.missing: dict[str, None] = {}  # layers whose spikes the runtime doesn't give
        self._differing: dict[str, np.ndarray] = {}  # by layer, in order: a count for each step
        self._features: np.ndarray | None = None  # the same for a signal's front end

    def add_features(self, frames: np.ndarray, expected: np.ndarray) -> None:
        counts = np.count_nonzero(frames != expected, axis=(0, 2, 3, 4))
        self._features = counts if self._features is None else self._features + counts

    def add(self, output: Output, expected: Output) -> None:
        difference = math.inf  # NaN would lose every comparison, and so count as no difference
        if np.isfinite([output.logits, expected.logits]).all():
            difference = float(np.abs(output.logits - expected.logits).max())
        self.max_logit_difference = max(self.max_logit_difference, difference)
        self.wrong_classes += output.wrong_classes
        for layer, spikes in expected.spikes.items():
            if layer not in output.spikes:
                self.missing[layer] = None
                continue
            differing = output.spikes[layer] != spikes
            counts = [np.count_nonzero(step) for step in differing.swapaxes(0, 1)]
            self._differing[layer] = self._differing.get(layer, 0) + np.array(counts)

    @property
    def feature_mismatches(self) -> int | None:
        return None if self._features is None else int(self._features.sum())

    @property
    def spike_mismatches(self) -> int:
        return sum(int(counts.sum()) for counts in self._differing.values())

    @property
    def first_mismatch(self) -> Mismatch | None:
        """The earliest layer that differs, since later ones only inherit its differences."""
        for layer, counts in [(FRONT_END, self._features), *self._differing.items()]:
            if counts is not None and counts.any():
                return Mismatch(layer, int(np.flatnonzero(counts)[0]))
        return None


def compare(
    runtime: Runtime, reference: Runtime, split: Split, classes: list[str]
) -> tuple[Verification, np.ndarray]:
    """Judge the runtime by its target's criterion. Return the verdict and the time-mean logits."""
    criterion = target_named(runtime.name).criterion
    if isinstance(runtime, FirmwareRuntime):
        runtime.check_is_shipped()
    comparison, response = Comparison(), ReferenceResponse(reference)
    logits, expected_predictions = [], []
    # Every step's spikes are held, so long samples go in smaller batches.
    size = max(1, runtime.batch_size * CHUNK_STEPS // max(runtime.steps, CHUNK_STEPS))
    clips = split.raw_signals() if split.signals else None
    for batch in batches(split, size, f"Verifying {runtime.name}"):
        if isinstance(runtime, SignalRuntime) and clips is not None:
            frames, output = runtime.run_signals(islice(clips, len(batch)), spikes=True)
            comparison.add_features(frames, batch)
        else:
            output = runtime.run(batch, spikes=True)
        expected = reference.run(batch, spikes=True)
        comparison.add(output, expected)
        response.add(batch, expected)
        if isinstance(runtime, FirmwareRuntime) and (sensed := runtime.run_from_sensor(batch)):
            binned, output = sensed  # so the accuracy covers the sensor's input path too
            expected = reference.run(binned, spikes=True)
            comparison.add(output, expected)
        logits.append(output.logits.mean(axis=1))
        expected_predictions.append(expected.logits.mean(axis=1).argmax(axis=1))
    if isinstance(runtime, SignalRuntime):
        _compare_synthetic(runtime, reference, comparison)
    scores, wanted = np.concatenate(logits), np.concatenate(expected_predictions)
    predicted, targets = scores.argmax(axis=1), split.targets(classes)
    found = Verification(
        runtime=runtime.name,
        reference=reference.name,
        samples=len(split),
        agreement=percent(predicted == wanted),
        spike_mismatches=comparison.spike_mismatches,
        first_mismatch=comparison.first_mismatch,
        max_logit_difference=comparison.max_logit_difference,
        accuracy=percent(predicted == targets),
        reference_accuracy=percent(wanted == targets),
        criterion=criterion.words,
        passed=False,
        feature_mismatches=comparison.feature_mismatches,
        detection_mismatches=_compare_detections(runtime, reference, split),
    )
    if found.feature_mismatches:
        return replace(found, criterion="every feature of the front end is equal"), scores
    if comparison.missing:
        silence = f"{runtime.name} gives no spikes for {', '.join(comparison.missing)}"
        if criterion.by_spikes:
            raise RuntimeFailure(
                f"{silence}, so it can't be held to every spike. Its runtime must return them, "
                "or its target name another criterion."
            )
        log.warning(f"{silence}, so they are not compared.")
    if math.isinf(found.max_logit_difference):
        return replace(found, criterion="every logit is finite"), scores
    if doubt := response.inconclusive():
        log.warning(
            f"{runtime.name} is not verified, since equalling {reference.name} would prove "
            f"nothing here. {doubt.cause}"
        )
        return replace(found, criterion=doubt.criterion), scores

    found = replace(found, passed=criterion.holds(found))
    if found.passed and comparison.wrong_classes:
        words = "the class has the largest logit, and a blank sample has none"
        return replace(found, criterion=words, passed=False), scores
    if found.passed and found.detection_mismatches:
        words = "every detection in a stream is equal"
        return replace(found, criterion=words, passed=False), scores
    if caveat := criterion.caveat(found):
        log.warning(caveat)
    has_one_answer = len(set(wanted)) == 1 and (len(classes) == 1 or len(set(targets)) > 1)
    if found.passed and has_one_answer and not criterion.by_spikes:
        cause = "knows only one class" if len(classes) == 1 else "gives every sample one label"
        log.warning(
            f"The network {cause}, {classes[wanted[0]]!r}, so equal predictions prove little. "
            "Go by the spikes and logits, or verify it once it tells two classes apart."
        )
    return found, scores


def _compare_synthetic(runtime: SignalRuntime, reference: Runtime, comparison: Comparison) -> None:
    """Try the extremes that recordings seldom reach. A split may also have no raw clips at all."""
    clips = synthetic_clips(runtime.signal_input)
    frames, output = runtime.run_signals(clips, spikes=True)
    comparison.add_features(frames, expected := expected_frames(runtime.signal_input, clips))
    if isinstance(runtime, FirmwareRuntime):  # which hands the frames to its network by itself
        comparison.add(output, reference.run(expected, spikes=True))


def _compare_detections(runtime: Runtime, reference: Runtime, split: Split) -> int | None:
    """Count the events of a short stream whose times, answer or sums differ."""
    if not isinstance(runtime, DetectingRuntime):
        return None
    expected = StreamDetector(reference, runtime.bundle)
    how = expected.how
    if split.is_playable:
        stream = play_clips(split.spread(_PLAYED_CLIPS), how)
    elif isinstance(how, SignalInput):
        stream = _synthetic_signal(how)
    else:
        stream = _synthetic_events(how, expected.detector)
    return sum(a != b for a, b in zip_longest(runtime.found_in(stream), expected.found_in(stream)))


def _synthetic_signal(how: SignalInput) -> LongRecording:
    clips = [clip for clip in synthetic_clips(how) if len(clip)]
    pause: np.ndarray = np.zeros((2 * how.length, how.front_end.channels), how.front_end.dtype)
    blocks = [block for clip in clips for block in (pause, clip)]
    rate = how.front_end.rate or 1
    end_us = round(sum(map(len, blocks)) * 1e6 / rate)
    return LongRecording("a synthetic stream", 0, end_us, lambda: iter(blocks), None, rate)


def _synthetic_events(how: EventInput, detector: Detector) -> LongRecording:
    """Bursts of rising length, each in a patch so small that its events pass the filter."""
    assert detector.clock
    rng, gate, tick_us = np.random.default_rng(0), detector.gate, detector.clock.tick_us
    left, top, columns, rows = how.area
    bursts, apart = [], (gate.longest + 2 * gate.hangover) * tick_us
    for n in range(_BURSTS):
        ticks = 1 + gate.longest * n // _BURSTS
        count = min(8 * (gate.least + detector.clock.periods_a_tick) * ticks, _MAX_BURST_EVENTS)
        x, y = (
            start + (rng.integers(side) + rng.integers(0, 4 + side // 16, count)) % side
            for start, side in ((left, columns), (top, rows))
        )
        t = n * apart + rng.integers(0, ticks * tick_us, count)
        bursts.append(in_time_order([Events(np.sort(t), x, y, rng.random(count) < 0.5)]))
    return LongRecording("a synthetic stream", 0, _BURSTS * apart, lambda: iter(bursts), None, None)


class Inconclusive(NamedTuple):
    criterion: str  # the condition that the samples or the network fail to meet
    cause: str  # the explanation for the user, with the remedy


class ReferenceResponse:
    """Tracks whether the reference responds to its input. If not, matching it proves nothing."""

    def __init__(self, reference: Runtime) -> None:
        self._reference = reference
        self._fired: dict[str, bool] = {}  # by layer, in order; an ANN has none
        self._first: tuple[np.ndarray, np.ndarray] | None = None  # a sample, and its logits
        self._count = 0
        self._samples_vary = self._logits_vary = False

    def add(self, samples: np.ndarray, output: Output) -> None:
        self._first = sample, logits = self._first or (samples[0].copy(), output.logits[0].copy())
        self._count += len(samples)
        self._samples_vary |= bool((samples != sample).any())
        self._logits_vary |= _differ(output.logits, logits)
        for layer, spikes in output.spikes.items():
            self._fired[layer] = self._fired.get(layer) or bool(spikes.any())

    def inconclusive(self) -> Inconclusive | None:
        """Return the reason why agreement on these samples proves nothing, or None if it counts."""
        assert self._first is not None
        sample, logits = self._first
        if self._logits_vary:
            return None
        if not self._samples_vary and (self._count > 1 or not sample.any()):
            what = "the same" if sample.any() else "blank"
            cause = f"Every sample is {what}. Give data whose samples differ."
            return Inconclusive("the samples differ", cause)
        if self._fired and not any(self._fired.values()):
            cause = f"No layer fires a single spike. {TRAIN_AGAIN}"
            return Inconclusive("the network fires", cause)
        if self._count == 1:
            blank = self._reference.run(np.zeros_like(sample)[None])
            if _differ(blank.logits, logits):
                return None
        silent = [layer for layer, fired in self._fired.items() if not fired]
        where = f": no spike comes from {', '.join(silent)}" if silent else ""
        cause = f"The logits don't depend on the input{where}. {TRAIN_AGAIN}"
        return Inconclusive("the logits depend on the input", cause)


def _differ(logits: np.ndarray, others: np.ndarray) -> bool:
    """Whether logits differ by more than the float error from a sample's position in a batch."""
    return not np.allclose(logits, others, rtol=1e-5, atol=1e-6)

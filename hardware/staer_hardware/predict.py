"""Predicts the labels of a user's files and arrays."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from staer_datasets import Split
from staer_datasets.preprocessing import EventInput, ImageInput, parse_preprocessing
from staer_datasets.samples import Samples, read_in_groups
from staer_datasets.settings import ReadingSettings
from staer_export import Bundle

from .evaluate import mean_logits
from .runtime import NOTHING, Runtime, are_blank
from .teach.unknown import UNKNOWN, UnknownDetector


@dataclass(frozen=True)
class Window:
    start_us: int
    end_us: int
    label: str
    confidence: float
    novelty: float | None = None
    nearest: str | None = None


@dataclass(frozen=True)
class Prediction:
    file: str  # the path, or for an array its position, as in "array 0"
    label: str  # a class, "unknown" if that was asked for, or "nothing" with a confidence of 0
    confidence: float  # the softmax of the time-mean logits, from 0 to 1
    timeline: list[Window] | None = None  # each window's answer, if the model has a fixed window
    # These two are set only if unknown samples are being detected.
    novelty: float | None = None  # the out-of-distribution score, from 0 to 1
    nearest: str | None = None  # if the label is "unknown", the most likely class


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def most_likely(probabilities: np.ndarray, classes: list[str]) -> tuple[str, float]:
    return classes[probabilities.argmax()], float(probabilities.max())


def predict_files(
    runtime: Runtime,
    bundle: Bundle,
    files: Any,
    reading: ReadingSettings,
    over_time: bool = False,
    detector: UnknownDetector | None = None,
) -> list[Prediction]:
    """Predict a label for each input. A recording's windows have their probabilities averaged.

    Blank windows are left out of the mean, and a wholly blank input gets the label "nothing".
    """
    preprocessing, counted = parse_preprocessing(bundle.manifest.input), None
    if over_time and isinstance(preprocessing, EventInput) and preprocessing.takes_first_window:
        # The timeline shows every window, but only the first one decides the label.
        preprocessing = preprocessing.model_copy(update={"stride": preprocessing.window})
        counted = 1
    classes, are_images = bundle.manifest.classes, isinstance(preprocessing, ImageInput)
    return [
        prediction
        for inputs in read_in_groups(files, preprocessing, reading)
        for prediction in _predict_group(runtime, inputs, classes, are_images, counted, detector)
    ]


def _predict_group(
    runtime: Runtime,
    inputs: list[tuple[str, Samples]],
    classes: list[str],
    are_images: bool,
    counted: int | None,
    detector: UnknownDetector | None,
) -> Iterator[Prediction]:
    every = Split.joined(Split.of(p.frames, [""] * len(p.frames)) for _, p in inputs)
    probabilities = softmax(mean_logits(runtime, every))
    ood_scores, thresholds = detector.of(every) if detector else np.zeros((2, 0))
    is_blank = np.concatenate([are_blank(samples.frames, are_images) for _, samples in inputs])

    def answer(span: range) -> dict[str, Any]:
        if not (rows := [row for row in span if not is_blank[row]]):
            return {"label": NOTHING, "confidence": 0.0, "novelty": 1.0 if detector else None}
        label, confidence = most_likely(probabilities[rows].mean(axis=0), classes)
        found: dict[str, Any] = {"label": label, "confidence": confidence}
        if detector:
            found["novelty"] = float(ood_scores[rows].mean())
            if ood_scores[rows].mean() > thresholds[rows].mean():
                found |= {"label": UNKNOWN, "nearest": label}
        return found

    rows = range(0)
    for name, samples in inputs:
        rows = range(rows.stop, rows.stop + len(samples.frames))
        windows = enumerate(samples.windows or ())
        timeline = [Window(*span, **answer(rows[i : i + 1])) for i, span in windows]
        yield Prediction(name, timeline=timeline or None, **answer(rows[:counted]))

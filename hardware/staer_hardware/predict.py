"""Labels for a user's files and arrays."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from staer_datasets import Split
from staer_datasets.inputs import read_in_groups
from staer_datasets.preparation import EventInput, ImageInput, parse_preparation
from staer_datasets.samples import Samples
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
    file: str  # or "array 0", by position
    label: str  # a class, "unknown" if that was asked for, or "nothing" with a confidence of 0
    confidence: float  # the softmax of the time-mean logits, from 0 to 1
    timeline: list[Window] | None = None  # from a model with a fixed window
    # Only where "unknown" may be the label: from 0 to 1, and then the class that it would be.
    novelty: float | None = None
    nearest: str | None = None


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
    novelty: UnknownDetector | None = None,
) -> list[Prediction]:
    """A recording of several windows gets the mean of the probabilities of those that count.

    Empty windows never count, and an input with nothing in it gets no class.
    """
    preparation, counted = parse_preparation(bundle.manifest.input), None
    if over_time and isinstance(preparation, EventInput) and preparation.takes_first_window:
        preparation, counted = preparation.model_copy(update={"stride": preparation.window}), 1
    classes, are_images = bundle.manifest.classes, isinstance(preparation, ImageInput)
    return [
        prediction
        for inputs in read_in_groups(files, preparation, reading)
        for prediction in _predicted(runtime, inputs, classes, are_images, counted, novelty)
    ]


def _predicted(
    runtime: Runtime,
    inputs: list[tuple[str, Samples]],
    classes: list[str],
    are_images: bool,
    counted: int | None,
    novelty: UnknownDetector | None,
) -> Iterator[Prediction]:
    every = Split.joined(Split.of(p.frames, [""] * len(p.frames)) for _, p in inputs)
    probabilities = softmax(mean_logits(runtime, every))
    novelties, limits = novelty.of(every) if novelty else np.zeros((2, 0))
    is_blank = np.concatenate([are_blank(samples.frames, are_images) for _, samples in inputs])

    def answer(span: range) -> dict[str, Any]:
        if not (rows := [row for row in span if not is_blank[row]]):
            return {"label": NOTHING, "confidence": 0.0, "novelty": 1.0 if novelty else None}
        label, confidence = most_likely(probabilities[rows].mean(axis=0), classes)
        found: dict[str, Any] = {"label": label, "confidence": confidence}
        if novelty:
            found["novelty"] = float(novelties[rows].mean())
            if novelties[rows].mean() > limits[rows].mean():
                found |= {"label": UNKNOWN, "nearest": label}
        return found

    rows = range(0)
    for name, samples in inputs:
        rows = range(rows.stop, rows.stop + len(samples.frames))
        windows = enumerate(samples.windows or ())
        timeline = [Window(*span, **answer(rows[i : i + 1])) for i, span in windows]
        yield Prediction(name, timeline=timeline or None, **answer(rows[:counted]))

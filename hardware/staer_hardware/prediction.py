"""Labels for a user's files and arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from staer_datasets import Split
from staer_datasets.inputs import read_in_groups
from staer_datasets.preparation import EventInput, parse_preparation
from staer_datasets.samples import Samples
from staer_datasets.settings import ReadingSettings
from staer_export import Bundle

from .runtimes import Runtime
from .scoring import mean_logits


@dataclass(frozen=True)
class Window:
    start_us: int
    end_us: int
    label: str
    confidence: float


@dataclass(frozen=True)
class Prediction:
    file: str  # or "array 0", by position
    label: str
    confidence: float  # the softmax of the time-mean logits, from 0 to 1
    timeline: list[Window] | None = None  # from a model with a fixed window


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def most_likely(probabilities: np.ndarray, classes: list[str]) -> tuple[str, float]:
    return classes[probabilities.argmax()], float(probabilities.max())


def predict_files(
    runtime: Runtime, bundle: Bundle, files: Any, reading: ReadingSettings, over_time: bool = False
) -> list[Prediction]:
    """A recording of several windows gets the mean of the probabilities of those that count."""
    preparation, counted = parse_preparation(bundle.manifest.input), None
    if over_time and isinstance(preparation, EventInput) and preparation.takes_first_window:
        preparation, counted = preparation.model_copy(update={"stride": preparation.window}), 1
    return [
        prediction
        for inputs in read_in_groups(files, preparation, reading)
        for prediction in _predicted(runtime, inputs, bundle.manifest.classes, counted)
    ]


def _predicted(
    runtime: Runtime, inputs: list[tuple[str, Samples]], classes: list[str], counted: int | None
) -> list[Prediction]:
    prepared = [samples for _, samples in inputs]
    every = Split.joined(Split.of(p.frames, [""] * len(p.frames)) for p in prepared)
    ends = np.cumsum([len(samples.frames) for samples in prepared])
    by_file = np.split(softmax(mean_logits(runtime, every)), ends[:-1])
    predictions = []
    for (name, samples), rows in zip(inputs, by_file, strict=True):
        timeline = [
            Window(*window, *most_likely(row, classes))
            for window, row in zip(samples.windows or (), rows, strict=False)
        ]
        overall = most_likely(rows[:counted].mean(axis=0), classes)
        predictions.append(Prediction(name, *overall, timeline or None))
    return predictions

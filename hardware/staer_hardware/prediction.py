"""Labels for a user's files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from staer_datasets import Split
from staer_datasets.preparation import parse_preparation
from staer_datasets.samples import read_samples
from staer_export import Bundle

from .runtimes import Runtime
from .scoring import mean_logits


@dataclass(frozen=True)
class Prediction:
    file: str
    label: str
    confidence: float  # the softmax of the time-mean logits, from 0 to 1


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def predict_files(runtime: Runtime, bundle: Bundle, files: list[Path]) -> list[Prediction]:
    if not files:
        return []
    preparation = parse_preparation(bundle.manifest.input)
    samples = np.concatenate([read_samples(file, preparation) for file in files])
    probabilities = softmax(mean_logits(runtime, Split.of(samples, [""] * len(samples))))
    return [
        Prediction(str(file), bundle.manifest.classes[row.argmax()], float(row.max()))
        for file, row in zip(files, probabilities, strict=True)
    ]

"""Extracts the head's features from samples, and sums them into each class's statistics."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from staer_datasets import Split
from staer_export.bundle.statistics import Statistics, Sums
from staer_export.integer import IntegerGraph
from staer_export.passes.feature_layer import FeatureLayer, features_graph

from ..backends.integer.runtime import IntegerRuntime
from ..evaluate import batches
from .head import SHIFTS, Discriminant, augmentation_count, covariance_of
from .leave_one_out import Fold, LeftOut, folds_of


@dataclass(frozen=True)
class ClassFeatures:
    """The features of one class's samples, as sums and as folds for leave-one-out validation."""

    sums: Sums
    folds: list[Fold]


def shift_for(training_shift: int) -> int:
    """Return the augmentations' shift in pixels: half of the largest shift in training."""
    return (training_shift + 1) // 2


class Features:
    """Extracts features: the feature layer's spikes in each grid cell, summed over the steps."""

    def __init__(self, graph: IntegerGraph, layer: FeatureLayer, shift: int = 0) -> None:
        self._runtime = IntegerRuntime(features_graph(graph, layer), threads=1)
        # The augmentations are fixed, not random, so the order of teaching can't affect them.
        self._shifts = [(shift * y, shift * x) for y, x in SHIFTS[: augmentation_count(shift)]]

    def of(self, split: Split) -> np.ndarray:
        """Return `[N, augmentations, features]`. The first augmentation is the plain sample."""
        parts = [
            np.stack([self._counts(_shifted(batch, *move)) for move in self._shifts], axis=1)
            for batch in batches(split, self._runtime.batch_size, "Reading spikes")
        ]
        return np.concatenate(parts)

    def of_class(self, split: Split) -> ClassFeatures:
        features = self.of(split)
        rows = features.reshape(-1, features.shape[2]).astype(np.float64)  # exact, and fast
        total, products = rows.sum(axis=0).astype(np.int64), (rows.T @ rows).astype(np.int64)
        sums = Sums(len(split), total, products, np.empty(0, np.float32))
        return ClassFeatures(sums, folds_of(split, features))

    def _counts(self, samples: np.ndarray) -> np.ndarray:
        output, chunks = self._runtime.graph.output, self._runtime.activity_in_chunks(samples)
        return np.sum([each[output].sum(axis=(1, 3, 4), dtype=np.int32) for _, each in chunks], 0)


def _shifted(samples: np.ndarray, down: int, right: int) -> np.ndarray:
    """Shift samples. An image is padded with its edge, as in training; a recording with zeros."""
    (height, width), y, x = samples.shape[3:], abs(down), abs(right)
    beyond: Literal["edge", "constant"] = "edge" if samples.shape[1] == 1 else "constant"
    padded = np.pad(samples, [(0, 0)] * 3 + [(y, y), (x, x)], beyond)
    return padded[..., y - down : y - down + height, x - right : x - right + width]


def no_statistics(graph: IntegerGraph, layer: FeatureLayer, shift: int) -> Statistics:
    return Statistics(layer, shift, {}, np.zeros((layer.features(graph),) * 2, np.float32), {})


def trained_statistics(
    graph: IntegerGraph, layer: FeatureLayer, shift: int, split: Split
) -> Statistics:
    """Compute the statistics of the classes that the network was trained on."""
    features, by_class = Features(graph, layer, shift), {}
    covariance = np.zeros((layer.features(graph),) * 2)
    for label in split.classes:
        each = features.of_class(split.of_classes([label]))
        covariance += covariance_of(each.sums, augmentation_count(shift))
        by_class[label] = replace(each, sums=replace(each.sums, products=None))
    trained = {label: each.sums for label, each in by_class.items()}
    pooled = (covariance / len(by_class)).astype(np.float32)
    statistics = Statistics(layer, shift, trained, pooled, {})
    head = Discriminant(statistics)
    scored = {
        label: _with_ood_scores(head, each, _left_out(head, label, each.sums, each))
        for label, each in by_class.items()
    }
    return replace(statistics, trained=scored)


def taught_statistics(
    graph: IntegerGraph, before: Statistics, split: Split
) -> tuple[Statistics, LeftOut]:
    """Add the samples to the statistics, and also return their leave-one-out distances."""
    features = Features(graph, before.feature_layer, before.shift)
    by_class = {label: features.of_class(split.of_classes([label])) for label in split.classes}
    after = before.with_taught({label: each.sums for label, each in by_class.items()})
    head, distances, scored = Discriminant(after), {}, {}
    for label, each in by_class.items():
        part = after.taught[label]
        distances[label] = _left_out(head, label, part, each)
        # Compare only with the trained classes, if there are enough of them, so that the
        # order of teaching can't affect the scores.
        if after.calibrates_alone and len(after.taught) > 1:
            alone = Discriminant(replace(after, taught={label: part}))
            scored[label] = _with_ood_scores(alone, each, _left_out(alone, label, part, each))
        else:
            scored[label] = _with_ood_scores(head, each, distances[label])
    alike = [c for c, each in by_class.items() if any(f.has_copies_left for f in each.folds)]
    return before.with_taught(scored), LeftOut(head, distances, alike)


def _left_out(head: Discriminant, label: str, part: Sums, features: ClassFeatures) -> np.ndarray:
    """Return the leave-one-out distances. A class's only recording can't be left out."""
    samples = head.statistics.of(label).samples
    folds = (fold for fold in features.folds if len(fold.features) < samples)
    rows = [head.left_out(label, part, fold.features)[: fold.scored] for fold in folds]
    return np.concatenate([np.empty((0, len(head.classes))), *rows])


def _with_ood_scores(head: Discriminant, features: ClassFeatures, distances: np.ndarray) -> Sums:
    return replace(features.sums, ood_scores=np.sort(head.ood_score(distances)))

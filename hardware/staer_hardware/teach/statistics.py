"""Extracts the head's features from samples, and sums them into each class's statistics."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from staer_datasets import Split
from staer_export.bundle.statistics import (
    SHIFTS,
    Statistics,
    Sums,
    augmentation_count,
    trained_examples,
)
from staer_export.integer import IntegerGraph
from staer_export.learning_rule import Examples, Rule
from staer_export.passes.feature_layer import FeatureLayer, features_graph

from ..backends.integer.runtime import IntegerRuntime
from ..evaluate import batches
from .discriminant import Discriminant
from .leave_one_out import Fold, folds_of

# Training's own augmentation gives this many copies of this many samples of each class.
_VARIED_COPIES, _VARIED_SAMPLES = 4, 40
_HELD_FEATURES = 1 << 20  # samples times features, each about 70 bytes with its augmentations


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

    def __init__(
        self, graph: IntegerGraph, layer: FeatureLayer, shift: int = 0, threads: int | None = 1
    ) -> None:
        self._runtime = IntegerRuntime(features_graph(graph, layer), threads)
        # The augmentations are fixed, not random, so the order of teaching can't affect them.
        self._shifts = [(shift * y, shift * x) for y, x in SHIFTS[: augmentation_count(shift)]]

    def of(self, split: Split) -> np.ndarray:
        """Return `[N, augmentations, features]`. The first augmentation is the plain sample."""
        parts = batches(split, self._runtime.batch_size, "Reading spikes")
        return np.concatenate([self._of_batch(batch) for batch in parts])

    def plain(self, samples: np.ndarray) -> np.ndarray:
        """Return `[N, features]`, without augmentations."""
        size = self._runtime.batch_size
        starts = range(0, len(samples), size)
        return np.concatenate([self._runtime.counts(samples[at : at + size]) for at in starts])

    def _of_batch(self, batch: np.ndarray) -> np.ndarray:
        return np.stack([self.plain(_shifted(batch, *move)) for move in self._shifts], axis=1)


def _shifted(samples: np.ndarray, down: int, right: int) -> np.ndarray:
    """Shift samples. An image is padded with its edge, as in training; a recording with zeros."""
    (height, width), y, x = samples.shape[3:], abs(down), abs(right)
    beyond: Literal["edge", "constant"] = "edge" if samples.shape[1] == 1 else "constant"
    padded = np.pad(samples, [(0, 0)] * 3 + [(y, y), (x, x)], beyond)
    return padded[..., y - down : y - down + height, x - right : x - right + width]


def trained_statistics(
    graph: IntegerGraph,
    layer: FeatureLayer,
    shift: int,
    split: Split,
    augment: Callable[[np.ndarray], np.ndarray] | None = None,
    threads: int | None = 1,
) -> Statistics:
    """Compute the statistics of the classes that the network knows, and fit the rule to them.

    `augment` varies samples as training did, which shows the rule more of what to ignore.
    """
    extract, by_class = Features(graph, layer, shift, threads), {}
    covariance, varied_covariance = np.zeros((2, *[layer.features(graph)] * 2))
    scatters: list[float] = []

    def features_of(label: str) -> tuple[str, Split, np.ndarray, list[np.ndarray]]:
        samples, copies = split.of_classes([label]), []
        if augment:
            some = samples.spread(_VARIED_SAMPLES).read()
            copies = [extract.plain(augment(some)) for _ in range(_VARIED_COPIES)]
        return label, samples, extract.of(samples), copies

    # After a product, numpy's threads spin and hold up the runtime's. So all features come first,
    # if they take little memory.
    extracted: Iterable[tuple[str, Split, np.ndarray, list[np.ndarray]]]
    extracted = map(features_of, split.classes)
    if len(split) * len(covariance) <= _HELD_FEATURES:
        extracted = list(extracted)
    for label, samples, features, copies in extracted:
        sums = Sums(len(samples), features.sum(axis=(0, 1), dtype=np.int64))
        by_class[label] = ClassFeatures(sums, folds_of(samples, features))
        scatters += [features[:, 0].var(axis=0, ddof=1).sum()] if len(samples) > 1 else []
        rows = features.reshape(-1, features.shape[2])
        covariance += _covariance(rows) / len(split.classes)
        varied_covariance += _covariance(np.concatenate([rows, *copies])) / len(split.classes)
    trained = {label: each.sums for label, each in by_class.items()}
    means = [trained_examples(sums, shift) for sums in trained.values()]
    rule = Rule.fitted(varied_covariance, means, float(np.mean(scatters or 0)), layer.peak(graph))
    statistics = Statistics(layer, shift, trained, covariance.astype(np.float32), rule, {})
    head = Discriminant(statistics)
    scored = {c: _with_ood_scores(head, c, each, True) for c, each in by_class.items()}
    return replace(statistics, trained=scored)


def taught_statistics(
    graph: IntegerGraph,
    before: Statistics,
    split: Split,
    learn: Callable[[Split], Examples] | None = None,
) -> tuple[Statistics, dict[str, list[Fold]]]:
    """Add the samples to the statistics, and also return each class's folds.

    `learn` sums one class's samples in firmware, in place of the `integer` runtime.
    """
    features, by_class = Features(graph, before.feature_layer), {}
    for label in split.classes:
        samples = split.of_classes([label])
        own = features.of(samples)
        learnt = learn(samples) if learn else Examples.of(own[:, 0])
        seen = (one.tobytes() for batch in samples.batches(64) for one in batch)
        by_class[label] = ClassFeatures(Sums.taught(learnt, seen), folds_of(samples, own))
    after, scored = before.with_taught({c: each.sums for c, each in by_class.items()}), {}
    whole = Discriminant(after)
    for label, each in by_class.items():
        # Compare only with the trained classes, if there are enough of them, so that the
        # order of teaching can't affect the scores.
        head = whole.with_only({label: after.taught[label]}) if after.calibrates_alone else whole
        scored[label] = _with_ood_scores(head, label, each, False)
    return before.with_taught(scored), {label: each.folds for label, each in by_class.items()}


def _covariance(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(axis=0)
    return centred.T @ centred / len(rows)


def _with_ood_scores(
    head: Discriminant, label: str, features: ClassFeatures, in_covariance: bool
) -> Sums:
    """Score each fold without itself. A class's only recording can't be left out."""
    parts = head.statistics.trained, head.statistics.taught
    samples = sum(part[label].samples for part in parts if label in part)
    folds = (fold for fold in features.folds if len(fold.features) < samples)
    rows = [head.left_out(label, f.features, in_covariance)[: f.scored] for f in folds]
    distances = np.concatenate([np.empty((0, len(head.classes))), *rows])
    return replace(features.sums, ood_scores=np.sort(head.ood_score(distances)))

"""Samples to what the head reads, and those to a class's sums."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from staer_datasets import Split
from staer_export.bundle.statistics import Statistics, Sums
from staer_export.integer import IntegerGraph
from staer_export.passes.feature_layer import FeatureLayer, features_graph

from ..backends.integer.runtime import IntegerRuntime
from ..evaluate import batches
from .checks import Fold, LeftOut, folds_of
from .head import SHIFTS, Discriminant, covariance_of, view_count


@dataclass(frozen=True)
class Seen:
    """One class's samples, as the head sees them."""

    sums: Sums
    folds: list[Fold]


def shift_for(training_shift: int) -> int:
    """Half as far as training moves a sample at most."""
    return (training_shift + 1) // 2


class Features:
    """A tap's spikes in each cell, summed over a sample's steps."""

    def __init__(self, graph: IntegerGraph, tap: FeatureLayer, shift: int = 0) -> None:
        self._runtime = IntegerRuntime(features_graph(graph, tap), threads=1)
        # The same views every time: nothing random can then depend on the order of teaching.
        self._moves = [(shift * y, shift * x) for y, x in SHIFTS[: view_count(shift)]]

    def of(self, split: Split) -> np.ndarray:
        """`[N, views, features]`. The first view is the sample as it is."""
        parts = [
            np.stack([self._counts(_moved(batch, *move)) for move in self._moves], axis=1)
            for batch in batches(split, self._runtime.batch_size, "Reading spikes")
        ]
        return np.concatenate(parts)

    def seen(self, split: Split) -> Seen:
        features = self.of(split)
        rows = features.reshape(-1, features.shape[2]).astype(np.float64)  # exact, and fast
        total, products = rows.sum(axis=0).astype(np.int64), (rows.T @ rows).astype(np.int64)
        sums = Sums(len(split), total, products, np.empty(0, np.float32))
        return Seen(sums, folds_of(split, features))

    def _counts(self, samples: np.ndarray) -> np.ndarray:
        output, chunks = self._runtime.graph.output, self._runtime.activity_in_chunks(samples)
        return np.sum([sent[output].sum(axis=(1, 3, 4), dtype=np.int32) for _, sent in chunks], 0)


def _moved(samples: np.ndarray, down: int, right: int) -> np.ndarray:
    """An image's edge goes on outward, as in training, and a recording has no events there."""
    (height, width), y, x = samples.shape[3:], abs(down), abs(right)
    beyond: Literal["edge", "constant"] = "edge" if samples.shape[1] == 1 else "constant"
    padded = np.pad(samples, [(0, 0)] * 3 + [(y, y), (x, x)], beyond)
    return padded[..., y - down : y - down + height, x - right : x - right + width]


def no_statistics(graph: IntegerGraph, tap: FeatureLayer, shift: int) -> Statistics:
    return Statistics(tap, shift, {}, np.zeros((tap.features(graph),) * 2, np.float32), {})


def trained_statistics(
    graph: IntegerGraph, tap: FeatureLayer, shift: int, split: Split
) -> Statistics:
    features, seen = Features(graph, tap, shift), {}
    covariance = np.zeros((tap.features(graph),) * 2)
    for label in split.classes:
        each = features.seen(split.of_classes([label]))
        covariance += covariance_of(each.sums, view_count(shift))
        seen[label] = replace(each, sums=replace(each.sums, products=None))
    trained = {label: each.sums for label, each in seen.items()}
    statistics = Statistics(tap, shift, trained, (covariance / len(seen)).astype(np.float32), {})
    head = Discriminant(statistics)
    scored = {
        label: _scored(head, each, _left_out(head, label, each.sums, each))
        for label, each in seen.items()
    }
    return replace(statistics, trained=scored)


def taught_statistics(
    graph: IntegerGraph, before: Statistics, split: Split
) -> tuple[Statistics, LeftOut]:
    """With the samples added; and how each of them fares when it is left out."""
    features = Features(graph, before.tap, before.shift)
    seen = {label: features.seen(split.of_classes([label])) for label in split.classes}
    after = before.with_taught({label: each.sums for label, each in seen.items()})
    head, distances, scored = Discriminant(after), {}, {}
    for label, each in seen.items():
        part = after.taught[label]
        distances[label] = _left_out(head, label, part, each)
        # Among the trained classes alone, where they will do, so that no order of teaching shows.
        if after.calibrates_alone and len(after.taught) > 1:
            alone = Discriminant(replace(after, taught={label: part}))
            scored[label] = _scored(alone, each, _left_out(alone, label, part, each))
        else:
            scored[label] = _scored(head, each, distances[label])
    alike = [label for label, each in seen.items() if any(f.has_copies_left for f in each.folds)]
    return before.with_taught(scored), LeftOut(head, distances, alike)


def _left_out(head: Discriminant, label: str, part: Sums, seen: Seen) -> np.ndarray:
    """A class's only recording can't be left out."""
    samples = head.statistics.of(label).samples
    folds = (fold for fold in seen.folds if len(fold.features) < samples)
    rows = [head.left_out(label, part, fold.features)[: fold.scored] for fold in folds]
    return np.concatenate([np.empty((0, len(head.classes))), *rows])


def _scored(head: Discriminant, seen: Seen, distances: np.ndarray) -> Sums:
    return replace(seen.sums, novelties=np.sort(head.novelty(distances)))

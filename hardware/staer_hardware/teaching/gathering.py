"""Labelled samples into statistics: those that a network was trained on, and those taught to it."""

from dataclasses import replace

import numpy as np

from staer_datasets import Split
from staer_export.integer import IntegerGraph
from staer_export.passes.tapping import Tap
from staer_export.statistics import Statistics, Sums

from .discriminant import Discriminant, covariance_of, novelty
from .features import Features, Seen, view_count


def no_statistics(graph: IntegerGraph, tap: Tap, shift: int) -> Statistics:
    return Statistics(tap, shift, {}, np.zeros((tap.features(graph),) * 2, np.float32), {})


def trained_statistics(graph: IntegerGraph, tap: Tap, shift: int, split: Split) -> Statistics:
    features, seen = Features(graph, tap, shift), {}
    covariance = np.zeros((tap.features(graph),) * 2)
    for label in split.classes:
        each = features.seen(split.of_classes([label]))
        covariance += covariance_of(each.sums, view_count(shift))
        seen[label] = replace(each, sums=replace(each.sums, products=None))
    trained = {label: each.sums for label, each in seen.items()}
    statistics = Statistics(tap, shift, trained, (covariance / len(seen)).astype(np.float32), {})
    distances = _left_out(Discriminant(statistics), trained, seen)
    return replace(statistics, trained=_with_novelties(seen, distances))


def taught_statistics(
    graph: IntegerGraph, before: Statistics, split: Split
) -> tuple[Statistics, dict[str, np.ndarray]]:
    """With the samples added; and by class, the `distances` of each sample when it is left out."""
    features = Features(graph, before.tap, before.shift)
    seen = {label: features.seen(split.of_classes([label])) for label in split.classes}
    after = before.with_taught({label: each.sums for label, each in seen.items()})
    distances = _left_out(Discriminant(after), after.taught, seen)
    return before.with_taught(_with_novelties(seen, distances)), distances


def _left_out(
    discriminant: Discriminant, parts: dict[str, Sums], seen: dict[str, Seen]
) -> dict[str, np.ndarray]:
    """A class's only recording can't be left out."""
    distances = {}
    for label, each in seen.items():
        samples = discriminant.statistics.of(label).samples
        rows = [
            discriminant.left_out(label, parts[label], r)
            for r in each.recordings
            if len(r) < samples
        ]
        distances[label] = np.concatenate([np.empty((0, len(discriminant.classes))), *rows])
    return distances


def _with_novelties(seen: dict[str, Seen], distances: dict[str, np.ndarray]) -> dict[str, Sums]:
    return {
        label: replace(each.sums, novelties=np.sort(novelty(distances[label])))
        for label, each in seen.items()
    }

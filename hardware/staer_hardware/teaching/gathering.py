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
    head = Discriminant(statistics)
    scored = {c: _scored(each, _left_out(head, c, each.sums, each)) for c, each in seen.items()}
    return replace(statistics, trained=scored)


def taught_statistics(
    graph: IntegerGraph, before: Statistics, split: Split
) -> tuple[Statistics, dict[str, np.ndarray]]:
    """With the samples added; and by class, the `distances` of each sample when it is left out."""
    features = Features(graph, before.tap, before.shift)
    seen = {label: features.seen(split.of_classes([label])) for label in split.classes}
    after = before.with_taught({label: each.sums for label, each in seen.items()})
    head, distances, scored = Discriminant(after), {}, {}
    for label, each in seen.items():
        part = after.taught[label]
        distances[label] = for_novelty = _left_out(head, label, part, each)
        # Among the trained classes alone, where they will do, so that no order of teaching shows.
        if after.calibrates_alone and len(after.taught) > 1:
            alone = Discriminant(replace(after, taught={label: part}))
            for_novelty = _left_out(alone, label, part, each)
        scored[label] = _scored(each, for_novelty)
    return before.with_taught(scored), distances


def _left_out(head: Discriminant, label: str, part: Sums, seen: Seen) -> np.ndarray:
    """A class's only recording can't be left out."""
    samples = head.statistics.of(label).samples
    rows = [head.left_out(label, part, each) for each in seen.recordings if len(each) < samples]
    return np.concatenate([np.empty((0, len(head.classes))), *rows])


def _scored(seen: Seen, distances: np.ndarray) -> Sums:
    return replace(seen.sums, novelties=np.sort(novelty(distances)))

"""Leave-one-out validation of taught classes: their accuracy, and which ones are confused."""

from dataclasses import dataclass

import numpy as np

from staer_datasets import Split
from staer_datasets.progress import first_few, log
from staer_export.bundle.statistics import Statistics
from staer_export.learning_rule import Examples

from ..evaluate import percent

_MAX_FOLDS = 100  # for each class
_MAX_SAMPLES = 200  # in a fold: leaving it out inverts a matrix with a row for each augmentation
# Samples that correlate above this are copies that differ in compression, noise or exposure.
_COPY = 0.97
_SKETCH = 1024  # the length of the vector that stands for a sample in the search for copies


@dataclass(frozen=True)
class ClassScore:
    samples: int
    is_new: bool
    left_out: int  # the number of samples that were left out and scored
    accuracy: float | None  # percent, among all classes; None where no figure could be trusted


@dataclass(frozen=True)
class Confusion:
    label: str
    other: str  # the class that `label` can't be told from


@dataclass(frozen=True)
class Fold:
    """The samples left out together: an image or a recording's windows, and any copies of them."""

    features: np.ndarray  # [samples, augmentations, features]
    scored: int  # this many samples at the start are the recording's own, and are scored
    # If the copies are the whole class, or too many, only the recording is left out. That still
    # calibrates "unknown" for such uniform samples, but it doesn't test the class.
    has_copies_left: bool


def confusions(statistics: Statistics, labels: list[str]) -> list[Confusion]:
    """Find and warn of the class that each of `labels` is too like, as firmware does."""
    classes, rule, confused = statistics.classes, statistics.rule, []
    rows = rule.rows(list(map(statistics.examples, classes)))
    for label in labels:
        others = [other for other in classes if other != label]
        found = rule.too_like(statistics.examples(label), np.delete(rows, classes.index(label), 0))
        if found is not None and Confusion(others[found], label) not in confused:
            confused.append(Confusion(label, others[found]))
            log.warning(
                f"{label!r} can't be told from {others[found]!r}. If they are the same, give them "
                "one label. If not, add samples, or train on them with `staer learn`."
            )
    return confused


def score_left_out(
    statistics: Statistics,
    folds: dict[str, list[Fold]],
    split: Split,
    known: list[str],
    trained: list[str],
) -> dict[str, ClassScore]:
    """Score the taught classes, and warn of those that are untested.

    `known` are the classes that the bundle had, and `trained` those that the network was trained
    on.
    """
    classes, rule, hits = statistics.classes, statistics.rule, {}
    rows = rule.rows(list(map(statistics.examples, classes)))
    for label, its in folds.items():
        count, total, squares, uncounted = statistics.examples(label)
        own, without = classes.index(label), rows.copy()
        hits[label] = np.zeros(0, bool)
        for fold in (fold for fold in its if len(fold.features) < count):
            gone = Examples.of(fold.features[:, 0])
            fewer = squares and squares - (gone.squares or 0)
            without[own] = rule.row(
                Examples(count - gone.samples, total - gone.total, fewer, uncounted)
            )
            answers = (fold.features[: fold.scored, 0] @ without.T.astype(np.int64)).argmax(axis=1)
            hits[label] = np.append(hits[label], answers == own)
    untested, scores = _untested(statistics, folds, hits, known, trained), {}
    for label, its_hits in hits.items():
        scored = 0 if label in untested else len(its_hits)
        count, accuracy = int((split.labels == label).sum()), percent(its_hits) if scored else None
        scores[label] = ClassScore(count, label not in known, scored, accuracy)
    return scores


def _untested(
    statistics: Statistics,
    folds: dict[str, list[Fold]],
    hits: dict[str, np.ndarray],
    known: list[str],
    trained: list[str],
) -> set[str]:
    """Find the classes that get no accuracy, since leaving a sample out wouldn't test them."""
    labels, score_it = list(folds), "Score it on other samples with `staer eval`."
    # A trained class's samples under a new label are exposed only while that class remains.
    gone = [label for label in trained if label not in statistics.classes]
    seen = {*known, *trained, *statistics.trained}
    reasons = {
        "No recording of {} could be left out, so it is untested. Add more.": [
            label for label in labels if not len(hits[label])
        ],
        "The samples of {} are nearly copies of one another, so they can't test each other. "
        "Add others.": [c for c in labels if any(fold.has_copies_left for fold in folds[c])],
        "The bundle may have learnt these samples of {} before, so they can't test it. "
        + score_it: labels if gone else [c for c in labels if c in seen],
    }
    untested: set[str] = set()
    for message, affected in reasons.items():
        if fresh := [label for label in affected if label not in untested]:
            log.warning(message.format(first_few(map(repr, fresh))))
            untested.update(fresh)
    return untested


def folds_of(split: Split, features: np.ndarray) -> list[Fold]:
    """Make a fold of each of the first `_MAX_FOLDS` images or recordings of one class."""
    sketches, folds = np.concatenate([_sketched(batch) for batch in split.batches(64)]), []
    for origin in list(dict.fromkeys(split.origins))[:_MAX_FOLDS]:
        is_own = split.origins == origin
        if (scored := int(is_own.sum())) > _MAX_SAMPLES:
            continue
        is_copy = (sketches @ sketches[is_own].T > _COPY).any(axis=1)
        copies = np.flatnonzero(np.isin(split.origins, split.origins[is_copy]) & ~is_own)
        stay = len(copies) > 0 and scored + len(copies) > min(_MAX_SAMPLES, len(split) - 1)
        leaving = [*np.flatnonzero(is_own), *(() if stay else copies)]
        folds.append(Fold(features[leaving], scored, stay))
    return folds


def _sketched(samples: np.ndarray) -> np.ndarray:
    """Short unit vectors whose dot products are about the samples' correlations (count sketch)."""
    flat = samples.reshape(len(samples), -1).astype(np.float32)
    flat -= 0.9999 * flat.mean(axis=1, keepdims=True)  # the remainder makes uniform images match
    flat *= np.random.default_rng(0).choice(np.array([-1, 1], np.float32), flat.shape[1])
    padded = np.pad(flat, [(0, 0), (0, -flat.shape[1] % _SKETCH)])
    sums = padded.reshape(len(flat), -1, _SKETCH).sum(axis=1)
    return sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-12)

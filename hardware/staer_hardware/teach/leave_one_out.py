"""Leave-one-out validation of taught classes: their accuracy, and which ones are confused."""

from dataclasses import dataclass

import numpy as np

from staer_datasets import Split
from staer_datasets.progress import first_few, log

from ..evaluate import percent
from .head import Discriminant

# Two classes are confused if their mean distances from one's samples nearly tie, and those samples
# are often misclassified. With five samples, the wrong answers alone are too few to tell.
_LEAST_GAP = 0.15  # as a share of the distance to the sample's own class
_OFTEN = 0.2  # the share of a class's samples that are mistaken

_MAX_FOLDS = 100  # for each class
_MAX_SAMPLES = 200  # in a fold: leaving it out inverts a matrix with a row for each augmentation
# Samples that correlate above this are copies that differ in compression, noise or exposure.
_COPY = 0.97
_SKETCH = 1024  # the length of the vector that stands for a sample in the search for copies


@dataclass(frozen=True)
class LeftOut:
    head: Discriminant
    distances: dict[str, np.ndarray]  # by label: each left-out sample's distance to each class
    alike: list[str]  # the classes whose samples are copies of one another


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


def check_left_out(
    left_out: LeftOut, split: Split, known: list[str], trained: list[str]
) -> tuple[dict[str, ClassScore], list[Confusion]]:
    """Score the taught classes, and warn of those that are untested or confused.

    `known` are the classes that the bundle had, and `trained` those that the network was trained
    on.
    """
    classes, scores, confused = left_out.head.classes, {}, []
    untested = _untested(left_out, known, trained)
    for label, rows in left_out.distances.items():
        own, count = classes.index(label), int((split.labels == label).sum())
        costs = rows + left_out.head.margins
        scored = 0 if label in untested else len(rows)
        accuracy = percent(costs.argmin(axis=1) == own) if scored else None
        scores[label] = ClassScore(count, label not in known, scored, accuracy)
        if not len(rows):
            continue
        is_near = rows.mean(axis=0) <= (1 + _LEAST_GAP) * rows[:, own].mean()
        is_mistaken = (costs <= costs[:, own, None]).mean(axis=0) >= _OFTEN
        alike = (classes[index] for index in np.flatnonzero(is_near & is_mistaken) if index != own)
        if others := [other for other in alike if Confusion(other, label) not in confused]:
            confused += [Confusion(label, other) for other in others]
            log.warning(
                f"{label!r} can't be told from {first_few(map(repr, others))}. "
                "If they are the same, give them one label. If not, add samples, or train on them "
                "with `staer learn`."
            )
    return scores, confused


def _untested(left_out: LeftOut, known: list[str], trained: list[str]) -> set[str]:
    """Find the classes that get no accuracy, since leaving a sample out wouldn't test them."""
    labels, score_it = list(left_out.distances), "Score it on other samples with `staer eval`."
    # A trained class's samples under a new label are exposed only while that class remains.
    gone = [label for label in trained if label not in left_out.head.classes]
    reasons = {
        "No recording of {} could be left out, so it is untested. Add more.": [
            label for label in labels if not len(left_out.distances[label])
        ],
        "The samples of {} are nearly copies of one another, so they can't test each other. "
        "Add others.": left_out.alike,
        "The bundle may have learnt these samples of {} before, so they can't test it. "
        + score_it: labels if gone else [c for c in labels if c in known or c in trained],
    }
    untested: set[str] = set()
    for message, affected in reasons.items():
        if fresh := [label for label in affected if label not in untested]:
            log.warning(message.format(first_few(map(repr, fresh))))
            untested.update(fresh)
    return untested


@dataclass(frozen=True)
class Fold:
    """The samples left out together: an image or a recording's windows, and any copies of them."""

    features: np.ndarray  # [samples, augmentations, features]
    scored: int  # this many samples at the start are the recording's own, and are scored
    # If the copies are the whole class, or too many, only the recording is left out. That still
    # calibrates "unknown" for such uniform samples, but it doesn't test the class.
    has_copies_left: bool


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

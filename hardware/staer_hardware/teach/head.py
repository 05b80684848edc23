"""Streaming LDA (Hayes and Kanan, 2020), with equal priors and a correction for few samples."""

import math

import numpy as np

from staer_export.bundle.statistics import Statistics, Sums
from staer_export.passes.feature_layer import Graphs, with_feature_head

# The directions in which each sample is shifted, to give it augmented copies.
SHIFTS = ((0, 0), (0, 1), (1, 0), (0, -1), (-1, 0))

SHRINKAGE = 0.3  # how far the covariance is moved toward a multiple of the identity
# With one sample per class, the covariance comes only from augmentations, and mostly misleads.
_ONE_SAMPLE_SHRINKAGE = 0.99
# A taught class overlaps the trained ones, and would win their samples. So its squared distance
# is increased by this share of the within-class spread, divided by √(its sample count).
_MARGIN = 0.3
_CONSTANT_RIDGE = 0.01  # regularises `constant_feature`, as a share of the mean variance
# Features are far from Gaussian, and the plain logits would make every confidence 1.
_TEMPERATURE = 12.0


def solve_lda(means: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights and biases of a linear discriminant with equal priors.

    The means are centred, since a part common to all classes only wastes quantization range.
    """
    centre = means.mean(axis=0)
    weight = np.linalg.solve(covariance, (means - centre).T).T
    return weight, -((means + centre) * weight).sum(axis=1) / 2


def constant_feature(moments: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Least-squares weights w with w·features ≈ 1, through which a bias folds into the head.

    A chip's readout has no bias of its own. `moments` are the features' second moments.
    """
    return np.linalg.solve(moments, mean)


def augmentation_count(shift: int) -> int:
    return len(SHIFTS) if shift else 1


def covariance_of(sums: Sums, augmentations: int) -> np.ndarray:
    assert sums.products is not None
    rows = sums.samples * augmentations
    return sums.products / rows - np.outer(sums.total / rows, sums.total / rows)


class Discriminant:
    """The linear discriminant that is fitted to `statistics`. Its classes are in sorted order."""

    def __init__(self, statistics: Statistics, corrected: bool = True) -> None:
        self.statistics, self.classes = statistics, statistics.classes
        self._copies, taught = augmentation_count(statistics.shift), statistics.taught
        sums = [statistics.of(label) for label in self.classes]
        self._counts = np.array([each.samples for each in sums], np.float64)
        self._means = np.array([each.total / (each.samples * self._copies) for each in sums])

        # Classes weigh equally, or thousands of old samples would outweigh twenty new ones.
        self._parts = len(statistics.trained) + len(taught)
        own = (covariance_of(taught[label], self._copies) for label in sorted(taught))
        pooled = len(statistics.trained) * statistics.covariance.astype(np.float64)
        self._covariance = sum(own, pooled) / self._parts
        self._identity = np.eye(len(pooled)) * (np.trace(self._covariance) / len(pooled) or 1)
        self._shrinkage = SHRINKAGE if self._counts.max() > 1 else _ONE_SAMPLE_SHRINKAGE
        self._shrunk = (1 - self._shrinkage) * self._covariance + self._shrinkage * self._identity
        self._whiten = np.linalg.inv(np.linalg.cholesky(self._shrunk)).T
        self._whitened = self._means @ self._whiten
        # The error in a mean of n samples adds `_spread / n` to each squared distance from it.
        self._spread = corrected * np.vdot(self._covariance @ self._whiten, self._whiten)
        is_trained = np.isin(self.classes, list(statistics.trained))
        self.margins = ~is_trained * _MARGIN * self._spread / np.sqrt(self._counts)
        self._landmarks = is_trained | (not statistics.calibrates_alone)

    def distances(self, features: np.ndarray) -> np.ndarray:
        """Squared Mahalanobis distances, `[N, classes]`. The least, with `margins` added, wins."""
        squared = _squared_distances(features @ self._whiten, self._whitened)
        return squared - self._spread / self._counts

    def ood_score(self, distances: np.ndarray) -> np.ndarray:
        """The distance to the nearest class over the mean distance to the others, from 0 to 1.

        The others are the trained classes, if there are enough, so that teaching doesn't shift it.
        """
        lengths = np.sqrt(np.maximum(distances, 1e-12))
        is_other = np.arange(len(self.classes)) != distances.argmin(axis=1)[:, None]
        counted = self._landmarks & is_other | (len(self.classes) == 1)
        return (lengths.min(axis=1) / lengths.mean(axis=1, where=counted)).astype(np.float32)

    def left_out(self, label: str, part: Sums, recording: np.ndarray) -> np.ndarray:
        """Compute `distances` for a recording as if it had not been among the samples of `part`.

        The covariance loses a term of low rank, so Woodbury's identity saves inverting it again.
        The shrinkage target and the other samples' weights in the covariance stay as they are.
        """
        own, gone, rows = self.classes.index(label), len(recording), part.samples * self._copies
        augmented = recording.reshape(-1, recording.shape[2]) @ self._whiten
        counts, means = self._counts.copy(), self._whitened.copy()
        counts[own] -= gone
        means[own] += (means[own] - augmented.mean(axis=0)) * gone / counts[own]

        lost = augmented - part.total / rows @ self._whiten
        if gone < part.samples:  # the remaining samples have a mean of their own
            lost += (math.sqrt(part.samples / (part.samples - gone)) - 1) * lost.mean(axis=0)
        weight = (1 - self._shrinkage) / (self._parts * rows)
        inner = np.linalg.cholesky(np.eye(len(lost)) / weight - lost @ lost.T)
        regained = np.linalg.solve(inner, lost).T
        plain = augmented[:: self._copies]
        squared = _squared_distances(plain, means)
        squared += _squared_distances(plain @ regained, means @ regained)
        return squared - self._spread / counts

    def affine(self) -> tuple[np.ndarray, np.ndarray]:
        """Weights and biases that pick the same class as `distances` with `margins`."""
        weight, bias = solve_lda(self._means, self._shrunk)
        bias += (self._spread / self._counts - self.margins) / 2
        return weight, bias - bias.mean()

    def typical_lead(self) -> float:
        """The median over the classes of how far the best logit of their mean exceeds the mean."""
        weight, bias = self.affine()
        logits = (self._means @ weight.T + bias) / _TEMPERATURE
        return float(np.median(logits.max(axis=1) - logits.mean(axis=1)))

    def deployed(self, trained: Graphs, classes: list[str]) -> Graphs:
        """The network with this head, whose logits are in the order of `classes`."""
        weight, bias = self.affine()
        moments = self._covariance + self._means.T @ self._means / len(self._means)
        centre = self._means.mean(axis=0)
        constant = constant_feature(moments + _CONSTANT_RIDGE * self._identity, centre)
        weight = weight + np.outer(bias, constant / (constant @ centre or 1))
        rows = [self.classes.index(label) for label in classes]
        by_step = weight[rows] * trained.floats.steps / _TEMPERATURE
        return with_feature_head(trained, self.statistics.feature_layer, by_step)


def _squared_distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    lengths = np.square(points).sum(axis=1)[:, None] + np.square(centres).sum(axis=1)
    return lengths - 2 * points @ centres.T

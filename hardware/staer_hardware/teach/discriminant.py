"""A linear discriminant in floating point: the head `lda`, and the distances behind "unknown"."""

import copy
import math
from dataclasses import replace
from typing import Self

import numpy as np

from staer_export.bundle.statistics import Statistics, Sums, augmentation_count
from staer_export.passes.feature_layer import Graphs, with_feature_head

SHRINKAGE = 0.3  # how far the covariance is moved toward a multiple of the identity
# With one sample per class, the covariance comes only from augmentations, and mostly misleads.
_ONE_SAMPLE_SHRINKAGE = 0.99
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


class Discriminant:
    """LDA with equal priors, and a correction for few samples. Its classes are in sorted order.

    Its covariance is that of the trained classes. Taught samples only move the means.
    """

    def __init__(self, statistics: Statistics, corrected: bool = True) -> None:
        self._covariance = statistics.covariance.astype(np.float64)
        features = len(self._covariance)
        self._identity = np.eye(features) * (np.trace(self._covariance) / features or 1)
        are_single = {sums.samples for sums in statistics.trained.values()} == {1}
        self._shrinkage = _ONE_SAMPLE_SHRINKAGE if are_single else SHRINKAGE
        self._shrunk = (1 - self._shrinkage) * self._covariance + self._shrinkage * self._identity
        self._whiten = np.linalg.inv(np.linalg.cholesky(self._shrunk)).T
        # The error in a mean of n samples adds `_spread / n` to each squared distance from it.
        self._spread = corrected * np.vdot(self._covariance @ self._whiten, self._whiten)
        self._take_means(statistics)

    def with_only(self, taught: dict[str, Sums]) -> Self:
        """The discriminant for other taught classes, without factorising the covariance again."""
        other = copy.copy(self)
        other._take_means(replace(self.statistics, taught=taught))
        return other

    def _take_means(self, statistics: Statistics) -> None:
        self.statistics, self.classes = statistics, statistics.classes
        self._counts = np.zeros(len(self.classes))
        totals = np.zeros((len(self.classes), len(self._covariance)))
        parts = (statistics.trained, augmentation_count(statistics.shift)), (statistics.taught, 1)
        for part, copies in parts:
            for label, sums in part.items():
                self._counts[self.classes.index(label)] += sums.samples
                totals[self.classes.index(label)] += sums.total / copies
        self._means = totals / self._counts[:, None]
        self._whitened = self._means @ self._whiten
        is_trained = np.isin(self.classes, list(statistics.trained))
        self._landmarks = is_trained | (not statistics.calibrates_alone)

    def distances(self, features: np.ndarray) -> np.ndarray:
        """Squared Mahalanobis distances, `[N, classes]`."""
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

    def left_out(self, label: str, recording: np.ndarray, in_covariance: bool) -> np.ndarray:
        """Compute `distances` for a recording as if it had not been among its class's samples.

        The covariance loses a term of low rank, so Woodbury's identity saves inverting it again.
        The shrinkage target and the other samples' weights in the covariance stay as they are.
        """
        own, (gone, copies, _) = self.classes.index(label), recording.shape
        augmented = recording.reshape(gone * copies, -1) @ self._whiten
        counts, means, plain = self._counts.copy(), self._whitened.copy(), augmented[::copies]
        counts[own] -= gone
        means[own] += (means[own] - augmented.mean(axis=0)) * gone / counts[own]
        squared = _squared_distances(plain, means) - self._spread / counts
        if not in_covariance:
            return squared

        lost, samples = augmented - self._whitened[own], self._counts[own]
        # The remaining samples have a mean of their own.
        lost += (math.sqrt(samples / counts[own]) - 1) * lost.mean(axis=0)
        weight = (1 - self._shrinkage) / (len(self.statistics.trained) * samples * copies)
        inner = np.linalg.cholesky(np.eye(len(lost)) / weight - lost @ lost.T)
        regained = np.linalg.solve(inner, lost).T
        return squared + _squared_distances(plain @ regained, means @ regained)

    def affine(self) -> tuple[np.ndarray, np.ndarray]:
        """Weights and biases that pick the class with the least of `distances`."""
        weight, bias = solve_lda(self._means, self._shrunk)
        bias += self._spread / self._counts / 2
        return weight, bias - bias.mean()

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

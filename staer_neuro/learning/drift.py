"""Class statistics of all the training data, kept up to date while the network's latents drift.

A head that is fitted on the memory sees few samples, and the network has overfitted them. The mean
of a whole class is a better guide, but it goes stale with the next task. So after each task, an
affine map from the old latents to the new ones is fitted on the samples at hand, and the stored
statistics are passed through it. This is drift compensation (Gomez-Villa et al., 2024).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

_RIDGE = 0.03  # pulls the map toward the identity, in units of the latents' mean variance
# A class's mean also follows this share of what the map misses on its stored samples. They show
# how the class has moved, but replay moves them more than the rest of it.
_TRUST_IN_MEMORY = 1 / 3


@dataclass(frozen=True)
class ClassStatistics:
    counts: np.ndarray  # [classes]; 0 for a class of which nothing is known
    means: np.ndarray  # [classes, latents]
    covariance: np.ndarray  # [latents, latents], about the class means

    @classmethod
    def of(cls, latents: np.ndarray, targets: np.ndarray, classes: int) -> Self:
        means = class_means(latents, targets, classes)
        counts = np.bincount(targets, minlength=classes)
        return cls(counts, means, _moments(latents - means[targets]))

    def drifted(self, before: np.ndarray, after: np.ndarray, stored: np.ndarray) -> Self:
        """Follow the network from the latents `before` a task to those of the same samples `after`.

        The last rows are the memory's samples, and `stored` holds their targets.
        """
        centre, change = before.mean(axis=0), after - before
        centred, shift = before - centre, change.mean(axis=0)
        moments = _moments(centred)
        slope = np.linalg.solve(moments + _RIDGE * ridge(moments), centred.T @ change / len(before))
        missed = change - shift - centred @ slope
        missed_by_class = class_means(missed[len(missed) - len(stored) :], stored, len(self.counts))
        means = self.means + shift + (self.means - centre) @ slope
        whole = np.eye(len(slope)) + slope
        covariance = whole.T @ self.covariance @ whole + _moments(missed)
        return type(self)(self.counts, means + _TRUST_IN_MEMORY * missed_by_class, covariance)

    def joined(self, later: Self) -> Self:
        """Add the statistics of a later task, which may have more classes and repeat old ones."""
        new = len(later.counts) - len(self.counts)
        counts, means = np.pad(self.counts, (0, new)), np.pad(self.means, ((0, new), (0, 0)))
        total, apart = counts + later.counts, later.means - means
        shares = later.counts / np.maximum(total, 1)
        scatter = counts.sum() * self.covariance + later.counts.sum() * later.covariance
        scatter += (apart.T * counts * shares) @ apart
        return type(self)(total, means + shares[:, None] * apart, scatter / total.sum())

    def compact(self) -> Self:
        """Return the statistics in single precision, in which they are kept."""
        return type(self)(self.counts, self.means.astype("f4"), self.covariance.astype("f4"))


def class_means(latents: np.ndarray, targets: np.ndarray, classes: int) -> np.ndarray:
    members = np.eye(classes)[targets].T
    return members @ latents / np.maximum(members.sum(axis=1, keepdims=True), 1)


def ridge(covariance: np.ndarray) -> np.ndarray:
    """Return the identity matrix, times the mean variance."""
    return (np.trace(covariance) / len(covariance) + 1e-8) * np.eye(len(covariance))


def _moments(rows: np.ndarray) -> np.ndarray:
    return rows.T @ rows / max(1, len(rows))

"""`statistics.safetensors`: sums of each class's features, from which `teach` fits a head."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from .. import formats
from ..errors import BundleError
from ..formats import read_tensors, write_tensors
from ..passes.feature_layer import FeatureLayer


@dataclass(frozen=True)
class Sums:
    """One class's sums. They are integers, so the order of adding samples can't change them."""

    samples: int
    total: np.ndarray  # int64 [features], over every augmentation of every sample
    products: np.ndarray | None  # int64 [features, features]; None once they are pooled
    ood_scores: np.ndarray  # out-of-distribution scores of samples, each left out of the head

    def __add__(self, other: "Sums") -> "Sums":
        pooled = self.products is None or other.products is None
        return Sums(
            self.samples + other.samples,
            self.total + other.total,
            None if pooled else self.products + other.products,  # type: ignore[operator]
            np.sort(np.concatenate([self.ood_scores, other.ood_scores])),
        )

    def within(self, other: "Sums") -> bool:
        """Whether `other` could be the sums of these same samples, and perhaps of more.

        If so, the difference is a sum of outer products, which has no negative eigenvalue.
        """
        assert self.products is not None and other.products is not None
        if other.samples < self.samples or other.products.shape != self.products.shape:
            return False
        rest = other.products - self.products
        return not rest.any() or bool(np.linalg.eigvalsh(rest)[0] >= -1e-12 * np.trace(rest))


@dataclass(frozen=True)
class Statistics:
    """The sums of all classes. A taught class keeps its own products, so it can be forgotten.

    The trained classes share one covariance instead, or a bundle would grow with each of them.
    """

    feature_layer: FeatureLayer
    shift: int  # the distance in pixels by which a sample's augmentations are shifted
    trained: dict[str, Sums]
    covariance: np.ndarray  # float32: the mean of the trained classes' covariances
    taught: dict[str, Sums]

    @property
    def classes(self) -> list[str]:
        return sorted({*self.trained, *self.taught})

    @property
    def calibrates_alone(self) -> bool:
        """Whether the trained classes have enough scores to set the threshold for "unknown"."""
        return sum(len(sums.ood_scores) > 0 for sums in self.trained.values()) > 1

    def of(self, label: str) -> Sums:
        first, *more = (part[label] for part in (self.trained, self.taught) if label in part)
        return sum(more, first)

    def with_taught(self, added: dict[str, Sums]) -> Self:
        grown = {
            c: self.taught[c] + sums if c in self.taught else sums for c, sums in added.items()
        }
        return replace(self, taught=self.taught | grown)

    def without(self, labels: Collection[str]) -> Self:
        trained, taught = (
            {label: sums for label, sums in part.items() if label not in labels}
            for part in (self.trained, self.taught)
        )
        return replace(self, trained=trained, taught=taught)


def save_statistics(statistics: Statistics, path: Path) -> None:
    tensors, samples = {"covariance": _upper(statistics.covariance)}, {}
    for name, part in (("trained", statistics.trained), ("taught", statistics.taught)):
        samples[name] = {label: part[label].samples for label in sorted(part)}
        for index, sums in enumerate(part[label] for label in samples[name]):
            tensors[f"{name}.{index}.total"] = sums.total
            tensors[f"{name}.{index}.novelties"] = sums.ood_scores
            if sums.products is not None:
                narrow = np.min_scalar_type(sums.products.max())
                tensors[f"{name}.{index}.products"] = _upper(sums.products).astype(narrow)
    details = {**asdict(statistics.feature_layer), "shift": statistics.shift, **samples}
    write_tensors(path, formats.STATISTICS, tensors, **details)


def load_statistics(path: Path) -> Statistics:
    tensors, details = read_tensors(path, formats.STATISTICS)

    def sums(name: str, index: int, samples: int) -> Sums:
        total, ood_scores = (tensors[f"{name}.{index}.{key}"] for key in ("total", "novelties"))
        upper = tensors[f"{name}.{index}.products"] if name == "taught" else None
        products = None if upper is None else _symmetric(upper.astype(np.int64))
        return Sums(samples, total, products, ood_scores)

    try:
        trained, taught = (
            {label: sums(name, i, n) for i, (label, n) in enumerate(details[name].items())}
            for name in ("trained", "taught")
        )
        feature_layer = FeatureLayer(details["layer"], details["grid"])
        covariance = _symmetric(tensors["covariance"])
        return Statistics(feature_layer, details["shift"], trained, covariance, taught)
    except (AttributeError, KeyError, ValueError) as error:
        raise BundleError(f"{path}: is damaged ({error}). Restore it from a copy.") from error


def _upper(matrix: np.ndarray) -> np.ndarray:
    return matrix[np.triu_indices(len(matrix))]


def _symmetric(upper: np.ndarray) -> np.ndarray:
    side = int(np.sqrt(2 * len(upper)))
    matrix, places = np.empty((side, side), upper.dtype), np.triu_indices(side)
    matrix[places] = matrix.T[places] = upper
    return matrix

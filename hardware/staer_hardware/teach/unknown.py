"""Out-of-distribution detection: a sample is "unknown" if it is far from every class."""

from statistics import NormalDist

import numpy as np

from staer_datasets import DataError, Split
from staer_datasets.progress import first_few, log
from staer_export import Bundle, BundleError
from staer_export.bundle.statistics import Statistics

from .discriminant import Discriminant
from .statistics import Features

UNKNOWN = "unknown"
_DEFAULT_FALSE_ALARMS = 5.0  # percent


class UnknownDetector:
    """Scores samples on the `integer` network, whichever runtime predicts their labels."""

    def __init__(self, bundle: Bundle, false_alarms: float | None = None) -> None:
        false_alarms = _DEFAULT_FALSE_ALARMS if false_alarms is None else false_alarms
        if not 0 < false_alarms < 100:
            raise DataError(
                f"`false_alarms` can't be {false_alarms}. Give a percentage, such as 5."
            )
        graph, statistics = bundle.trained.integer, bundle.statistics
        held = statistics.classes if statistics else []
        if missing := [label for label in bundle.manifest.classes if label not in held]:
            raise BundleError(
                f"{bundle.path}: holds no statistics of {first_few(map(repr, missing))}, "
                "so it can't tell what is unknown. Give it samples of every class with "
                "`staer teach`."
            )
        assert statistics is not None
        self._features = Features(graph, statistics.feature_layer)
        self._thresholds = _thresholds(bundle, statistics, false_alarms / 100)
        self._heads = [Discriminant(statistics)]
        # A head of the trained classes alone is asked too, so that a sample which they recognised
        # before never becomes unknown.
        if statistics.taught and statistics.calibrates_alone:
            self._heads.append(self._heads[0].with_only({}))

    def of(self, split: Split) -> np.ndarray:
        """Return `[2, N]`: each sample's OOD score, and the threshold of its nearest class."""
        features = self._features.of(split)[:, 0]
        first, *others = (self._score_with(head, features) for head in self._heads)
        for other in others:
            first = np.where(other[0] / other[1] < first[0] / first[1], other, first)
        return first

    def _score_with(self, head: Discriminant, features: np.ndarray) -> np.ndarray:
        """Compute the result of `of` with one head."""
        distances = head.distances(features)
        limits = np.array([self._thresholds[label] for label in head.classes])
        return np.stack([head.ood_score(distances), limits[distances.argmin(axis=1)]])


def _thresholds(bundle: Bundle, statistics: Statistics, rate: float) -> dict[str, float]:
    """Find each class's OOD threshold. All share one, but a taught class may need a higher one."""
    classes, taught = statistics.classes, statistics.taught
    sums = [*statistics.trained.values(), *(() if statistics.calibrates_alone else taught.values())]
    stored = [each.ood_scores for each in sums if len(each.ood_scores)]
    if len(classes) < 2 or not stored:
        raise BundleError(
            f"{bundle.path}: needs two classes, and two samples of one, to tell what is unknown. "
            "Give it more with `staer teach`."
        )
    if (count := sum(map(len, stored))) * rate < 1:
        log.warning(
            f"{bundle.path} was calibrated on {count} samples, too few for false alarms as rare as "
            f"{100 * rate:g}%. Expect about {100 / (count + 1):.1f}%."
        )
    shared = _threshold(stored, rate)
    own = {c: _threshold_of_few(s.ood_scores, rate) for c, s in taught.items() if len(s.ood_scores)}
    return {label: max(shared, own.get(label, 0)) for label in classes}


def _threshold_of_few(scores: np.ndarray, rate: float) -> float:
    """The largest of five scores is exceeded by one sample in six, so extrapolate beyond it."""
    seen, count = _threshold([scores], rate), len(scores)
    if count < 2 or count * rate >= 1:
        return seen
    reach = NormalDist().inv_cdf(1 - rate) * np.sqrt(1 + 1 / count)
    return max(seen, float(scores.mean() + reach * scores.std(ddof=1)))


def _threshold(by_class: list[np.ndarray], rate: float) -> float:
    """Return the OOD score that about a share `rate` of the known samples exceed."""
    # Each class counts once, however many of its samples were scored.
    weights = np.concatenate([np.full(len(each), 1 / len(each)) for each in by_class])
    # Add a standard error: the samples are few, and the network may have been trained on them.
    error = np.sqrt(rate * (1 - rate) * (weights @ weights)) / weights.sum()
    level, scores = min(1, 1 - rate + error), np.concatenate(by_class)
    return float(np.quantile(scores, level, weights=weights, method="inverted_cdf"))

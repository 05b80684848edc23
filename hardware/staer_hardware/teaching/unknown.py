"""Whether a sample is far from every class."""

import numpy as np

from staer_datasets import DataError, Split
from staer_datasets.notes import some
from staer_datasets.progress import log
from staer_export import Bundle, BundleError

from .discriminant import Discriminant, novelty
from .features import Features

UNKNOWN = "unknown"
_USUAL_FALSE_ALARMS = 5.0  # percent


class Novelty:
    """It reads the `integer` network, which the statistics are of, whatever runtime labels."""

    def __init__(self, bundle: Bundle, false_alarms: float | None = None) -> None:
        false_alarms = _USUAL_FALSE_ALARMS if false_alarms is None else false_alarms
        if not 0 < false_alarms < 100:
            raise DataError(
                f"`false_alarms` can't be {false_alarms}. Give a percentage, such as 5."
            )
        graph, statistics = bundle.trained.integer, bundle.statistics
        held = statistics.classes if statistics else []
        if missing := [label for label in bundle.manifest.classes if label not in held]:
            raise BundleError(
                f"{bundle.path}: holds no statistics of {some(map(repr, missing))}, so it can't "
                "tell what is unknown. Give it samples of every class with `staer teach`."
            )
        assert statistics is not None
        stored = [each for label in held if len(each := statistics.of(label).novelties)]
        if len(held) < 2 or not stored:
            raise BundleError(
                f"{bundle.path}: needs two classes, and two samples of one, to tell what is "
                "unknown. Give it more with `staer teach`."
            )
        # Each class counts once, however many of its samples were scored.
        weights = np.concatenate([np.full(len(each), 1 / len(each)) for each in stored])
        if len(weights) * false_alarms < 100:
            log.warning(
                f"{bundle.path} was calibrated on {len(weights)} samples, too few for false alarms "
                f"as rare as {false_alarms:g}%. Expect about {100 / len(weights):.1f}%."
            )
        self.threshold = float(
            np.percentile(
                np.concatenate(stored), 100 - false_alarms, weights=weights, method="inverted_cdf"
            )
        )
        self._features, self._head = Features(graph, statistics.tap), Discriminant(statistics)

    def of(self, split: Split) -> np.ndarray:
        return novelty(self._head.distances(self._features.of(split)[:, 0]))

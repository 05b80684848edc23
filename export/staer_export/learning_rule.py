"""The rule by which `teach` and firmware learn a class, in integers. staer_rule.h is its copy.

A class is its number of examples, the sum of their features, and the sum of the squares. Its row of
the head is its mean after whitening, at unit length, so a sample goes to the class with the largest
cosine. Sums commute, so the order of teaching can't matter, and several devices' sums can be added.

Whitening takes from a mean most of its part along each of a few directions: those in which the
samples of one trained class vary most. They are fixed at export.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from .integer import MAX_STATE, MAX_WEIGHT, IntegerHead, largest_sum

MAX_DIRECTIONS = 64
MEAN_BITS, DIRECTION_BITS = 8, 14  # binary places
MAX_MEAN = 2**14  # a feature's mean is clipped to this many spikes, so that nothing overflows
MAX_GAIN, MAX_SPREAD, MAX_SCATTER = 2**15, 2**54, 2**40
MAX_ROW = MAX_WEIGHT // 2
MARGIN = 205  # in 256ths; see `_margin`
LIKENESS = 12  # in 16ths; see `too_like`

# These were tuned on validation classes of words, gestures and digits.
_SHRINKAGE = 0.3  # how far the covariance is moved toward a multiple of the identity
_LEVEL = 0.1  # the variance of the overall level of activity, as a share of its square
_CORRECTION = 0.75  # the share of a mean's expected error that is taken from its length
_HEADROOM = 1.5  # a taught class's weights may be this much larger than any trained class's
_TEMPERATURE = 12.0  # features are far from Gaussian, and plain logits make every confidence 1


class Examples(NamedTuple):
    samples: int
    total: np.ndarray  # int64 [features]
    squares: int | None = None  # the sum of the squared features; a trained class has none
    uncounted: int = 0  # a trained class's mean rests on this many more samples than it counts as

    @classmethod
    def of(cls, features: np.ndarray) -> Self:
        """Sum `[examples, features]`."""
        whole = features.astype(np.int64)
        return cls(len(whole), whole.sum(axis=0), sum(np.square(whole).sum(axis=1).tolist()))


@dataclass(frozen=True)
class Rule:
    directions: np.ndarray  # int16 [directions, features], orthogonal and of less than unit length
    spread: int  # what one sample's error is taken to add to a whitened mean's squared length
    scatter: int  # a trained class's variance, summed over the features
    gain: int  # the length of a row
    scale: float  # converts the head's sums over a sample to its logits

    def __post_init__(self) -> None:
        """Check the ranges that keep the C library's arithmetic within 64 bits."""
        rows = self.directions.astype(np.int64)
        stretch = np.abs(rows @ rows.T).sum(axis=1).max(initial=0) >> 2 * DIRECTION_BITS
        is_shaped = self.directions.dtype == np.int16 and len(rows) <= MAX_DIRECTIONS
        is_whole = all(isinstance(each, int) for each in (self.spread, self.scatter, self.gain))
        fits = 0 < self.gain <= MAX_GAIN and 0 <= self.spread <= MAX_SPREAD
        fits = fits and 0 <= self.scatter <= MAX_SCATTER
        if not (is_shaped and is_whole and fits and stretch <= 1 and math.isfinite(self.scale)):
            raise ValueError("the learning rule is outside its integer ranges")

    @classmethod
    def fitted(
        cls, covariance: np.ndarray, classes: list[Examples], scatter: float, peak: int = 1
    ) -> Self:
        """Fit the rule to some classes and their shared covariance, in floating point.

        `peak` is a feature's largest value in one step. A step's sums must fit Loihi's 24 bits.
        """
        features, level = len(covariance), np.mean([c.total / c.samples for c in classes], axis=0)
        floor = _SHRINKAGE * (np.trace(covariance) / features or 1)
        varying = (1 - _SHRINKAGE) * (covariance + _LEVEL * np.outer(level, level))
        variances, axes = np.linalg.eigh(varying)
        variances, rest = variances.clip(0) + floor, features - min(MAX_DIRECTIONS, features // 4)
        usual = variances[:rest].mean()
        directions = (axes[:, rest:] * np.sqrt((1 - usual / variances[rest:]).clip(0))).T
        spread = max(0, np.trace(covariance) - np.vdot(directions @ covariance, directions))
        whole = np.rint(directions * 2**DIRECTION_BITS).astype(np.int16)
        spread = min(round(_CORRECTION * spread * 4**MEAN_BITS), MAX_SPREAD)
        rule = cls(whole, spread, min(round(scatter), MAX_SCATTER), 1, 1.0)

        whitened = [rule._whitened(each) for each in classes]
        rows = _HEADROOM * np.array([weights / length for weights, length in whitened])
        by_sum = (MAX_STATE / peak - features) / (2 * largest_sum(rows) or 1)
        gain = int(np.clip(min(MAX_ROW / (np.abs(rows).max() or 1), by_sum), 1, MAX_GAIN))
        length = float(np.median([length for _, length in whitened])) / 2**MEAN_BITS
        return replace(rule, gain=gain, scale=float(length / (2 * gain * usual * _TEMPERATURE)))

    def row(self, examples: Examples) -> np.ndarray:
        """A class's weights, int8 `[features]`."""
        weights, length = self._whitened(examples)
        row = _shifted(weights.clip(-2 * length, 2 * length) * ((self.gain << 32) // length), 32)
        return row.clip(-MAX_ROW, MAX_ROW).astype(np.int8)

    def rows(self, classes: list[Examples]) -> np.ndarray:
        return np.stack([self.row(each) for each in classes])

    def head(self, classes: list[Examples], steps: int) -> IntegerHead:
        """The head that every target runs. Its weights are doubled, since Loihi's are even."""
        return IntegerHead(2 * self.rows(classes).astype(np.int16), self.scale * steps)

    def too_like(self, examples: Examples, others: np.ndarray) -> int | None:
        """The index of the row of `others` that can't be told from the class, if there is one.

        Such a row gives the class's mean nearly as much of a lead over the rest as its own would.
        """
        if not len(others):
            return None
        scores = others.astype(np.int64) @ mean_of(examples)
        best, own = int(scores.argmax()), self.gain * self._whitened(examples)[1]
        count, rest = max(1, len(scores) - 1), int(scores.sum() - scores[best])
        leads = count * int(scores[best]) - rest, count * own - rest
        return best if 16 * leads[0] >= LIKENESS * leads[1] else None

    def typical_lead(self, classes: list[Examples]) -> int:
        """The median over the classes of how far their mean's own sum exceeds the mean of all."""
        sums = 2 * np.stack(list(map(mean_of, classes))) @ self.rows(classes).T.astype(np.int64)
        usual = sums.sum(axis=1) // max(2, len(classes))  # a lone class is set against a blank one
        return max(0, int(np.median(sums.diagonal() - usual)) >> MEAN_BITS)

    def _whitened(self, examples: Examples) -> tuple[np.ndarray, int]:
        """The inverse covariance times the class's mean, and the whitened mean's length."""
        mean, directions = mean_of(examples), self.directions.astype(np.int64)
        along = _shifted(directions @ mean, DIRECTION_BITS)
        squared = int(mean @ mean - along @ along)
        seen = examples.samples + examples.uncounted
        # The error in a mean of few examples lengthens it, which would shorten its cosines.
        corrected = squared - self.spread // seen + self._margin(examples, mean)
        length = math.isqrt(max(corrected, squared >> 2, 1))
        return mean - _shifted(along @ directions, DIRECTION_BITS), length

    def _margin(self, examples: Examples, mean: np.ndarray) -> int:
        """What is added to the squared length of a class whose examples vary less than usual.

        Such examples are mostly one person's, and the class would draw all that this person says.
        """
        if examples.squares is None or examples.samples < 2 or not self.scatter:
            return 0
        variance = examples.squares // examples.samples - (int(mean @ mean) >> 2 * MEAN_BITS)
        variance = min(max(variance, 0), self.scatter)
        lacking = self.scatter - variance - variance // (examples.samples - 1)
        return (self.spread >> 8) * (
            MARGIN * min(max(lacking, 0), self.scatter // 2) // self.scatter
        )


def mean_of(examples: Examples) -> np.ndarray:
    """The mean with `MEAN_BITS` binary places. It takes one division, which firmware is slow at."""
    count, total = examples[:2]
    return _shifted(np.minimum(total, count * MAX_MEAN) * ((1 << 32 + MEAN_BITS) // count), 32)


def _shifted(values: np.ndarray, bits: int) -> np.ndarray:
    """Divide by a power of two, and round to the nearest. A half rounds up."""
    return values + (1 << bits - 1) >> bits

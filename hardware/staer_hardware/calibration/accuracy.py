"""Measures the accuracy that quantization loses on real samples, before a bundle is written."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from staer_datasets import Split
from staer_datasets.progress import log
from staer_export import CheckFailed, ExportError
from staer_export.backends import number_formats
from staer_export.graph import Graph
from staer_export.integer import IntegerGraph
from staer_export.quantize import QuantizationOptions

from ..backends.integer.runtime import IntegerRuntime
from ..runtime import Runtime
from . import Quantized, quantize_on_samples, spaced_indices

_TO_CHECK = 256, 1 << 29  # the most samples to run, and the most neuron updates in all
_NOTICED = 0.5  # points of accuracy; a larger loss makes the export try better options
_DEVIATIONS = 2  # standard deviations of a sign test: borderline answers flip by chance
_SWAPPED = 1 / 8  # the share of a sample's values that `_varied` replaces

LogitsOf = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class AccuracyLoss:
    samples: int
    lost: int  # samples that are right in floats, and wrong in integers
    gained: int
    varied: "AccuracyLoss | None" = None  # the loss on altered samples, which must confirm it

    @classmethod
    def between(cls, before: np.ndarray, after: np.ndarray) -> Self:
        """Compare two masks of the samples that were classified correctly."""
        return cls(len(before), int((before & ~after).sum()), int((after & ~before).sum()))

    @property
    def points(self) -> float:
        return 100 * (self.lost - self.gained) / self.samples

    def exceeds(self, points: float) -> bool:
        """Whether the loss is above `points` by more than chance explains."""
        chance = 100 * _DEVIATIONS * math.sqrt(self.lost + self.gained) / self.samples
        # Altered samples understate a loss, so their loss gets no allowance for chance.
        return self.points - chance > points and (not self.varied or self.varied.points > points)


@dataclass(frozen=True)
class AccuracyCheck:
    """Compares a quantized network's answers with the float network's, on fixed samples."""

    reference: Runtime  # the network in floats
    samples: np.ndarray
    targets: np.ndarray  # class indices; with −1 (unknown), the reference's answer counts as right
    max_loss: float  # in points of accuracy
    threads: int = 1  # for the `integer` runtime

    @classmethod
    def on(
        cls,
        split: Split,
        classes: list[str],
        reference: Runtime,
        graph: Graph,
        max_loss: float,
        threads: int = 1,
    ) -> Self:
        """Make a check from as many of the split's samples as are quick to run."""
        split = split.select(spaced_indices(len(split), graph, *_TO_CHECK))
        rows = {label: row for row, label in enumerate(classes)}
        targets = np.array([rows.get(label, -1) for label in split.labels])
        return cls(reference, split.read(), targets, max_loss, threads)

    @cached_property
    def _varied(self) -> np.ndarray:
        """The samples, each with a few values replaced by those of another sample of its class.

        A head that was fitted on the samples themselves has learnt their exact float spikes, and
        would make a harmless quantization look costly.
        """
        partners = np.arange(len(self.samples))
        for target in np.unique(self.targets):
            members = np.flatnonzero(self.targets == target)
            partners[members] = np.roll(members, 1)
        rng, varied = np.random.default_rng(0), self.samples.copy()
        for sample, partner in zip(varied, partners, strict=True):
            np.copyto(sample, self.samples[partner], where=rng.random(sample.shape) < _SWAPPED)
        return varied

    def _answers(self, logits_of: LogitsOf, samples: np.ndarray) -> np.ndarray:
        size = self.reference.batch_size
        batches = (samples[i : i + size] for i in range(0, len(samples), size))
        return np.concatenate([logits_of(batch).mean(axis=1).argmax(axis=1) for batch in batches])

    def _float_answers(self, samples: np.ndarray) -> np.ndarray:
        return self._answers(lambda batch: self.reference.run(batch).logits, samples)

    @cached_property
    def _expected(self) -> np.ndarray:
        return self._float_answers(self.samples)

    def _loss_on(
        self, samples: np.ndarray, expected: np.ndarray, logits_of: LogitsOf
    ) -> AccuracyLoss:
        right = np.where(self.targets < 0, expected, self.targets)
        return AccuracyLoss.between(expected == right, self._answers(logits_of, samples) == right)

    def loss(self, logits_of: LogitsOf) -> AccuracyLoss:
        loss = self._loss_on(self.samples, self._expected, logits_of)
        if not loss.exceeds(0):
            return loss
        varied = self._loss_on(self._varied, self._float_answers(self._varied), logits_of)
        return replace(loss, varied=varied)

    def integer_loss(self, graph: IntegerGraph) -> AccuracyLoss:
        runtime = IntegerRuntime(graph, self.threads)
        return self.loss(lambda samples: runtime.run(samples).logits)

    def require(self, loss: AccuracyLoss, target: str, cause: str) -> None:
        """Raise CheckFailed above `max_loss`, and warn of a smaller loss that is significant."""
        found = (
            f"Quantization for `{target}` costs {loss.points:.1f} points of accuracy on "
            f"{loss.samples} calibration samples"
        )
        if loss.exceeds(self.max_loss):
            raise CheckFailed(
                f"{found}, so no bundle was written. {cause} To accept the loss, "
                f"--set max_quantization_loss={math.ceil(loss.points)}."
            )
        if loss.exceeds(_NOTICED):
            log.warning(f"{found}. {cause}")


def quantize_and_check(
    graph: Graph,
    options: QuantizationOptions,
    check: AccuracyCheck,
    is_supported: Callable[[Quantized], bool],
    stored: Quantized | None = None,
) -> Quantized:
    """Return the first quantization with no noticeable loss, or else the one that loses least.

    `is_supported` says whether the export's targets accept a quantization. `stored` comes from an
    earlier export and has been scored already. It is kept unless it fails the check, or it loses
    noticeably and another doesn't.
    """

    def candidates() -> Iterator[Quantized]:
        if stored:
            yield stored
        yield quantize_on_samples(graph, options, check.samples, check.reference)
        if options.by is None and number_formats(graph, options)[0].by == "layer":
            with suppress(ExportError):
                finer = replace(options, by="channel")
                quantized = quantize_on_samples(graph, finer, check.samples, check.reference)
                if is_supported(quantized):
                    yield quantized

    tried: list[tuple[AccuracyLoss, Quantized]] = []
    for quantized in candidates():
        tried.append((check.integer_loss(quantized.graph), quantized))
        if not tried[-1][0].exceeds(_NOTICED):
            return quantized
    if stored and not tried.pop(0)[0].exceeds(check.max_loss):
        return stored
    loss, best = min(tried, key=lambda each: each[0].points)
    check.require(loss, "integer", _cause(best.costs, options, len(tried) > 1))
    return best


def _cause(costs: list[dict[str, Any]], options: QuantizationOptions, tried_more: bool) -> str:
    """Name the layer whose weights changed most, and the settings that would help."""
    remedies = {
        "raise `weight_bits`": options.bits < 8,
        'set `round_by = "channel"`, which not every chip takes': options.by != "channel"
        and not tried_more,
        "train with `train_rounded`": True,
    }
    remedy = ", or ".join(each for each, helps in remedies.items() if helps)
    if not costs:  # the network has no layer
        return ""
    worst = max(costs, key=lambda row: row["weight_error"])
    return (
        f"The weights of layer {worst['layer']} change most, by {worst['weight_error']:.0%}. "
        f"For finer weights, {remedy}."
    )

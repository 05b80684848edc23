"""The integer network against the float one, on real samples, before it is exported."""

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
from . import Quantized, quantize_on_samples, spread

_TO_CHECK = 256, 1 << 29  # at most so many samples, and so many updates of a neuron
_NOTICED = 0.5  # points, past which better options are tried
_DEVIATIONS = 2  # of a sign test: answers near a class boundary change either way by chance
_SWAPPED = 1 / 8  # of a sample's values

LogitsOf = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Loss:
    samples: int
    lost: int  # right in floats, and wrong in integers
    gained: int
    varied: "Loss | None" = None  # on altered samples, which must confirm a loss

    @property
    def points(self) -> float:
        return 100 * (self.lost - self.gained) / self.samples

    def exceeds(self, points: float) -> bool:
        """By more than chance explains."""
        chance = 100 * _DEVIATIONS * math.sqrt(self.lost + self.gained) / self.samples
        # Altered samples understate a loss, so nothing is taken off theirs for chance.
        return self.points - chance > points and (not self.varied or self.varied.points > points)


@dataclass(frozen=True)
class Check:
    reference: Runtime  # the network in floats
    samples: np.ndarray
    targets: np.ndarray  # −1 for no known class, where the reference's answer counts as right
    max_loss: float  # in points of accuracy

    @classmethod
    def on(
        cls, split: Split, classes: list[str], reference: Runtime, graph: Graph, max_loss: float
    ) -> Self:
        """On as many of the samples as are quick to run."""
        split = split.select(spread(len(split), graph, *_TO_CHECK))
        rows = {label: row for row, label in enumerate(classes)}
        targets = np.array([rows.get(label, -1) for label in split.labels])
        return cls(reference, split.read(), targets, max_loss)

    @cached_property
    def _varied(self) -> np.ndarray:
        """The samples, each with a few values from another of its class.

        A head that was fitted on the samples themselves has learnt their exact spikes in floats,
        and would make a harmless rounding look costly.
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

    def _loss_on(self, samples: np.ndarray, expected: np.ndarray, logits_of: LogitsOf) -> Loss:
        right = np.where(self.targets < 0, expected, self.targets)
        before, after = expected == right, self._answers(logits_of, samples) == right
        return Loss(len(before), int((before & ~after).sum()), int((after & ~before).sum()))

    def loss(self, logits_of: LogitsOf) -> Loss:
        loss = self._loss_on(self.samples, self._expected, logits_of)
        if not loss.exceeds(0):
            return loss
        varied = self._loss_on(self._varied, self._float_answers(self._varied), logits_of)
        return replace(loss, varied=varied)

    def require(self, loss: Loss, target: str, cause: str) -> None:
        """It raises CheckFailed past `max_loss`, and warns of a smaller loss that is no chance."""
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


def checked(
    graph: Graph,
    options: QuantizationOptions,
    check: Check,
    is_taken: Callable[[Quantized], bool],
    stored: Quantized | None = None,
) -> Quantized:
    """The first quantization that loses nothing noticeable, or else the one that loses least.

    `is_taken` says whether the export's targets take one. `stored` is an earlier export's. It has
    been scored, so it stays unless it fails the check, or loses noticeably where another doesn't.
    """

    def candidates() -> Iterator[Quantized]:
        if stored:
            yield stored
        yield quantize_on_samples(graph, options, check.samples, check.reference)
        if options.by is None and number_formats(graph, options)[0].by == "layer":
            with suppress(ExportError):
                finer = replace(options, by="channel")
                if is_taken(
                    rounded := quantize_on_samples(graph, finer, check.samples, check.reference)
                ):
                    yield rounded

    tried: list[tuple[Loss, Quantized]] = []
    for rounded in candidates():
        tried.append((check.loss(integer_logits(rounded.graph)), rounded))
        if not tried[-1][0].exceeds(_NOTICED):
            return rounded
    if stored and not tried.pop(0)[0].exceeds(check.max_loss):
        return stored
    loss, best = min(tried, key=lambda each: each[0].points)
    check.require(loss, "integer", _cause(best.costs, options, len(tried) > 1))
    return best


def integer_logits(graph: IntegerGraph) -> LogitsOf:
    runtime = IntegerRuntime(graph, threads=1)
    return lambda samples: runtime.run(samples).logits


def _cause(costs: list[dict[str, Any]], options: QuantizationOptions, tried_more: bool) -> str:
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

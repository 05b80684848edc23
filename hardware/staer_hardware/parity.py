"""Whether a runtime runs the same network as its reference, spike by spike."""

import math
from dataclasses import dataclass

import numpy as np

from staer_datasets import Split
from staer_datasets.progress import log

from .evidence import Evidence
from .runtimes import Output, Runtime
from .scoring import batches, percent

MIN_ONNX_AGREEMENT = 99.5
MAX_INTEGER_LOSS = 1.0  # points of accuracy
_LOW_AGREEMENT = 95.0  # percent: rounding leaves a well-trained network above it


@dataclass(frozen=True)
class Mismatch:
    layer: str
    step: int  # counted from 0


@dataclass(frozen=True)
class Verification:
    runtime: str
    reference: str
    samples: int
    agreement: float  # percent of predictions
    spike_mismatches: int
    first_mismatch: Mismatch | None
    max_logit_difference: float  # infinite where a logit of either runtime is not finite
    accuracy: float
    reference_accuracy: float
    criterion: str
    passed: bool


class Comparison:
    """Differences between two runtimes, gathered batch by batch."""

    def __init__(self) -> None:
        self.max_logit_difference = 0.0
        self._differing: dict[str, np.ndarray] = {}  # by layer, in order: a count for each step

    def add(self, output: Output, expected: Output) -> None:
        difference = math.inf  # NaN would lose every comparison, and so count as no difference
        if np.isfinite([output.logits, expected.logits]).all():
            difference = float(np.abs(output.logits - expected.logits).max())
        self.max_logit_difference = max(self.max_logit_difference, difference)
        for layer, spikes in expected.spikes.items():
            differing = output.spikes[layer] != spikes
            counts = [np.count_nonzero(step) for step in differing.swapaxes(0, 1)]
            self._differing[layer] = self._differing.get(layer, 0) + np.array(counts)

    @property
    def spike_mismatches(self) -> int:
        return sum(int(counts.sum()) for counts in self._differing.values())

    @property
    def first_mismatch(self) -> Mismatch | None:
        """The earliest layer that differs, since later ones only inherit its differences."""
        for layer, counts in self._differing.items():
            if counts.any():
                return Mismatch(layer, int(np.flatnonzero(counts)[0]))
        return None


def compare(
    runtime: Runtime, reference: Runtime, split: Split, classes: list[str]
) -> tuple[Verification, np.ndarray]:
    """The verdict, and the runtime's time-mean logits."""
    comparison, evidence = Comparison(), Evidence(reference)
    logits, expected_predictions = [], []
    for batch in batches(split, runtime.batch_size, f"Verifying {runtime.name}"):
        output, expected = runtime.run(batch, spikes=True), reference.run(batch, spikes=True)
        comparison.add(output, expected)
        evidence.add(batch, expected)
        logits.append(output.logits.mean(axis=1))
        expected_predictions.append(expected.logits.mean(axis=1).argmax(axis=1))
    scores, wanted = np.concatenate(logits), np.concatenate(expected_predictions)
    predicted, targets = scores.argmax(axis=1), split.targets(classes)
    agreement = percent(predicted == wanted)
    accuracy, reference_accuracy = percent(predicted == targets), percent(wanted == targets)
    if math.isinf(comparison.max_logit_difference):
        criterion, passed = "every logit is finite", False
    elif gap := evidence.gap():
        criterion, passed = gap.criterion, False
        log.warning(
            f"{runtime.name} is not verified, since equalling {reference.name} would prove "
            f"nothing here. {gap.cause}"
        )
    elif reference.name == "integer":
        criterion = "every spike and logit is equal"
        passed = not comparison.spike_mismatches and not comparison.max_logit_difference
    elif runtime.name == "integer":
        criterion = f"accuracy is within {MAX_INTEGER_LOSS:g} point"
        passed = round(abs(accuracy - reference_accuracy), 9) <= MAX_INTEGER_LOSS
        if agreement < _LOW_AGREEMENT:
            log.warning(
                f"Low agreement: only {agreement:.1f}% of integer's predictions equal "
                f"{reference.name}'s, however near their accuracies are. Rounding to 8 bits "
                "changes a weakly trained network's answers. Train it with more `epochs` or a "
                "larger `width`, and judge this one by `staer eval --runtime integer`."
            )
    else:
        criterion = f"{MIN_ONNX_AGREEMENT}% of predictions are equal"
        passed = agreement >= MIN_ONNX_AGREEMENT
    has_one_answer = len(set(wanted)) == 1 and (len(classes) == 1 or len(set(targets)) > 1)
    if passed and has_one_answer and reference.name != "integer":
        cause = "knows only one class" if len(classes) == 1 else "gives every sample one label"
        log.warning(
            f"The network {cause}, {classes[wanted[0]]!r}, so equal predictions prove little. "
            "Go by the spikes and logits, or verify it once it tells two classes apart."
        )
    verification = Verification(
        runtime=runtime.name,
        reference=reference.name,
        samples=len(split),
        agreement=agreement,
        spike_mismatches=comparison.spike_mismatches,
        first_mismatch=comparison.first_mismatch,
        max_logit_difference=comparison.max_logit_difference,
        accuracy=accuracy,
        reference_accuracy=reference_accuracy,
        criterion=criterion,
        passed=passed,
    )
    return verification, scores
